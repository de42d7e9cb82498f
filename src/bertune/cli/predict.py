"""`bertune predict`."""

import argparse
import io
import os
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from bertune.cli.options import STANDARD_INPUT, file_options, read_input, refuse_file_options
from bertune.core import terminal
from bertune.core.overwriting import check_replaceable, writing
from bertune.core.records import Record
from bertune.data.files import Table
from bertune.data.files.passthrough import output_rows, with_column_types
from bertune.data.files.table import BlankRows
from bertune.data.files.workbook_writer import check_fits
from bertune.data.files.writers import check_output, write_as, write_json_lines
from bertune.errors import UserError, counted
from bertune.inference.inputs import table_texts
from bertune.inference.predictor import Predictor, load
from bertune.runs.folder import owner_of
from bertune.tasks import Task

EXAMPLE_EXPLANATION = {"explanation": [{"word": "", "space": "", "weight": 0.0}]}


def command(args: argparse.Namespace) -> None:
    if (args.texts and args.input) or not (args.texts or args.input or (sys.stdin and not sys.stdin.isatty())):
        raise UserError("Give texts, or --input FILE, or pipe a file in: one of the three.")
    if args.pairs and not args.texts:
        raise UserError("--pairs is for texts on the command line. For a file, name its --text and --text-pair.")
    if args.texts:
        refuse_file_options(args)
    if len(args.texts) == 1 and os.path.isfile(args.texts[0]):  # noqa: PTH113 - Path.is_file raises for a long text
        terminal.note("That text is also the name of a file. To read the file, put --input before it.")
    if args.output:
        _check_output(args)
    suffix = args.output.suffix.lower() if args.output else ".jsonl"
    predictor = load(args.run, args.head, args.precision, args.windows)
    added = predictor.task.example_output() | (EXAMPLE_EXPLANATION if args.explain else {})
    if add_confidence := suffix == ".xlsx" and predictor.task.confidence(added) is not None:
        added["confidence"] = 1.0
    if args.texts:
        records, schema = _from_arguments(predictor, args, suffix)
    else:
        records, schema = _from_table(predictor, args, added, suffix)

    if add_confidence:  # a spreadsheet cannot sort by the nested probabilities
        records = (record | {"confidence": predictor.task.confidence(record)} for record in records)
    notes = []
    if args.output:
        outcome = "Replaced" if args.output.exists() else "Saved"
        output_schema = pa.schema([*schema, *pa.Table.from_pylist([added]).schema]) if suffix == ".parquet" else None
        with writing(args.output, args.force) as draft:
            notes = write_as(suffix, records, draft, output_schema)
        terminal.note(str(args.output), outcome, style="")
    elif args.texts and sys.stdout.isatty():
        for record in records:
            _show(predictor.task, record)
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # as JSON must be, whatever the locale
        notes = write_json_lines(records)
    for note in notes:
        terminal.note(note)


def _check_output(args: argparse.Namespace) -> None:
    check_output(args.output)
    if not args.texts and _is_input(args.output, args.input):
        raise UserError("--output is the input file. Choose another name, so that the input is kept.")
    if owner := owner_of(args.output):
        raise UserError(f"--output is where the run or sweep in {owner} keeps its own files. Write somewhere else.")
    check_replaceable(args.output, args.force)


def _is_input(output: Path, source: Path | None) -> bool:
    """Whether `output` is the file that will be read, under any name, link or redirection."""
    try:
        read = source.stat() if source and source not in STANDARD_INPUT else os.fstat(sys.stdin.fileno())
        return os.path.samestat(read, output.stat())
    except OSError:  # one of the two is not a file
        return False


def _from_arguments(
    predictor: Predictor, args: argparse.Namespace, suffix: str
) -> tuple[Iterable[Record], Iterable[pa.Field]]:
    count = 2 if args.pairs else predictor.manifest.text_counts[0]
    if len(args.texts) % count:
        raise UserError(f"This model reads {count} texts together, so give a multiple of {count}.")
    # Bytes that are not valid in the locale arrive as surrogates, which cannot be written out.
    given = [text.encode(errors="replace").decode() for text in args.texts]
    texts = [tuple(given[start : start + count]) for start in range(0, len(given), count)]
    records = predictor.predict(texts if count > 1 else given, args.explain)
    if suffix != ".parquet":  # nothing else needs a schema, and inferring one makes Arrow import pandas
        return records, []
    return records, pa.Table.from_pylist([predictor.task.fields(texts[0])]).schema


def _from_table(
    predictor: Predictor, args: argparse.Namespace, added: Record, suffix: str
) -> tuple[Iterable[Record], Iterable[pa.Field]]:
    table = read_input(args)
    if not table.headed and not args.text:
        _check_unambiguous(table, args)
    # In plain text, empty lines only separate paragraphs.
    if not table.headed and table.delimiter == "none" and table.blank_rows:
        terminal.note(f"{table.origin}: skipped {counted(len(table.blank_rows), 'empty line')}.")
        table = replace(table, blank_rows=BlankRows())
    count = len(table.numbers) + len(table.blank_rows)
    if suffix == ".xlsx":
        check_fits(count, table.cells.num_columns + len(added))
    if taken := added.keys() & set(table.cells.column_names):
        raise UserError(f"{table.origin} already has a column {min(taken)!r}, which would be lost. Rename it.")
    answers = predictor.answers(table_texts(table, file_options(args), predictor.manifest), count, args.explain)
    if suffix == ".parquet":
        table = with_column_types(table)
    return (row | answer for row, answer in zip(output_rows(table, suffix), answers, strict=True)), table.cells.schema


def _check_unambiguous(table: Table, args: argparse.Namespace) -> None:
    """Without a header or labels, a comma could be a delimiter or part of the text."""
    delimiter = table.delimiter
    if delimiter in ("comma", "semicolon", "pipe") and not args.delimiter and ".csv" not in str(args.input).lower():
        raise UserError(
            f"{table.origin} may be one text a line, or columns with a {delimiter} between them. "
            f"Say which, with --delimiter none or --delimiter {delimiter}."
        )


def _show(task: Task, record: Record) -> None:
    confidence = task.confidence(record)
    percent = "" if confidence is None else f"{confidence:6.1%}  "
    if "explanation" in record:
        words = [(word["space"].replace("\n", " | "), word["word"], word["weight"]) for word in record["explanation"]]
        terminal.say_weighted(task.show(record["prediction"]), percent, words)
    else:
        text = " | ".join(task.text_from_record(record))
        terminal.say(task.show(record["prediction"]), percent + (text if len(text) <= 200 else text[:200] + "..."))
