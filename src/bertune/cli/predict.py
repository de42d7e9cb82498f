"""`bertune predict`."""

import argparse
import sys
from collections.abc import Iterable

from bertune import terminal
from bertune.cli.options import read_input
from bertune.data.files import choose_columns, iter_batches
from bertune.data.rows import describe_columns, iter_texts, text_columns
from bertune.errors import UserError
from bertune.inference.output import Record, check_output, write_json_lines, write_records
from bertune.inference.predictor import load


def command(args: argparse.Namespace) -> None:
    if bool(args.texts) == bool(args.input):
        raise UserError("Give either texts or --input FILE.")
    if args.output:
        check_output(args.output)
        if args.input and args.output.resolve() == args.input.resolve():
            raise UserError("--output is the input file. Choose another name, so that the input is kept.")
    records = _from_file(args) if args.input else load(args.run, args.head, args.precision).predict(args.texts)

    if args.output:
        write_records(records, args.output)
        terminal.note(str(args.output), "Saved", style="")
    elif args.texts and sys.stdout.isatty():
        for record in records:
            label = record["prediction"]
            terminal.say(label, f"{record['probabilities'][label]:6.1%}  {record['text']}")
    else:
        write_json_lines(records, sys.stdout)


def _from_file(args: argparse.Namespace) -> Iterable[Record]:
    predictor = load(args.run, args.head, args.precision)
    table, options = read_input(args, predictor.manifest.columns)
    columns = choose_columns(table, options, "ignored")
    if taken := {"prediction", "probabilities"} & set(table.cells.column_names):
        raise UserError(f"{args.input} already has a column {min(taken)!r}, which would be lost. Rename it.")
    terminal.note(f"{table.origin}: {describe_columns(columns)}.", "Reading", style="")
    texts = text_columns(table, columns)
    probabilities = predictor.probabilities(iter_texts(texts), len(texts))
    rows = (row for part in iter_batches(table.cells) for row in part.to_pylist())
    answers = (answer for part in probabilities.split(1000) for answer in predictor.task.decode(part))
    return (row | answer for row, answer in zip(rows, answers, strict=True))
