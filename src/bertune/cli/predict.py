"""`bertune predict`."""

import argparse
import sys
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from bertune import terminal
from bertune.cli.options import read_input
from bertune.data.files import iter_batches
from bertune.data.rows import describe_columns, iter_texts, text_columns
from bertune.errors import UserError
from bertune.inference.predictor import Predictor, load
from bertune.records import Record, check_output, write_json_lines, write_records
from bertune.tasks import Task

EXPLANATION = {"explanation": [{"word": "", "space": "", "weight": 0.0}]}


def command(args: argparse.Namespace) -> None:
    if (args.texts and args.input) or not (args.texts or args.input or not sys.stdin.isatty()):
        raise UserError("Give texts, or --input FILE, or pipe a file in: one of the three.")
    if args.output:
        check_output(args.output)
        if args.input and args.output.resolve() == args.input.resolve():
            raise UserError("--output is the input file. Choose another name, so that the input is kept.")
    predictor = load(args.run, args.head, args.precision, args.windows)
    added = predictor.task.specimen() | (EXPLANATION if args.explain else {})
    records, schema = _from_arguments(predictor, args) if args.texts else _from_table(predictor, args, added)

    if args.output:
        write_records(records, args.output, lambda: pa.schema([*schema(), *pa.Table.from_pylist([added]).schema]))
        terminal.note(str(args.output), "Saved", style="")
    elif args.texts and sys.stdout.isatty():
        for record in records:
            _show(predictor.task, record)
    else:
        write_json_lines(records, sys.stdout)


def _from_arguments(predictor: Predictor, args: argparse.Namespace) -> tuple[Iterable[Record], Any]:
    count = 2 if args.pairs and 2 in predictor.manifest.text_counts else predictor.manifest.text_counts[0]
    if len(args.texts) % count:
        raise UserError(f"This model reads {count} texts together, so give a multiple of {count}.")
    # Bytes that are not valid in the locale arrive as surrogates, which no tokenizer takes.
    given = [text.encode(errors="replace").decode() for text in args.texts]
    texts = [tuple(given[start : start + count]) for start in range(0, len(given), count)]
    _note_blanks(sum(not all(map(str.strip, text)) for text in texts))
    records = predictor.predict(texts if count > 1 else given, args.explain)
    return records, lambda: pa.Table.from_pylist([predictor.task.fields(texts[0])]).schema


def _from_table(predictor: Predictor, args: argparse.Namespace, added: Record) -> tuple[Iterable[Record], Any]:
    table, options = read_input(args, predictor.manifest)
    columns = predictor.task.columns(table, options, "ignored")
    if len(columns.texts) not in predictor.manifest.text_counts:
        raise UserError(f"This model reads {predictor.manifest.text_counts[0]} texts a row, not {len(columns.texts)}.")
    if taken := added.keys() & set(table.cells.column_names):
        raise UserError(f"{table.origin} already has a column {min(taken)!r}, which would be lost. Rename it.")
    terminal.note(f"{table.origin}: {describe_columns(columns)}.", "Reading", style="")
    texts = text_columns(table, columns)
    _note_blanks(sum(not all(map(str.strip, text)) for text in iter_texts(texts)))
    rows = (row for part in iter_batches(table.cells) for row in part.to_pylist())
    answers = predictor.answers(iter_texts(texts), len(texts), explain=args.explain)
    return (row | answer for row, answer in zip(rows, answers, strict=True)), lambda: table.cells.schema


def _note_blanks(count: int) -> None:
    if count:
        verb = "is" if count == 1 else "are"
        terminal.note(f"{count:,} of the texts {verb} blank. For those, the answer is only the model's habit.")


def _show(task: Task, record: Record) -> None:
    confidence = task.confidence(record)
    sure = "" if confidence is None else f"{confidence:6.1%}  "
    if "explanation" in record:
        words = [(word["space"], word["word"], word["weight"]) for word in record["explanation"]]
        terminal.say_weighted(task.show(record["prediction"]), sure, words)
    else:
        text = " | ".join(task.text_of(record))
        terminal.say(task.show(record["prediction"]), sure + text[:200] + "..." * (len(text) > 200))
