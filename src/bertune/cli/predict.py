"""`bertune predict`."""

import argparse
import io
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from bertune import terminal
from bertune.cli.options import read_input, refuse_file_options
from bertune.config import FileOptions
from bertune.data.files import Table, iter_batches, read_table
from bertune.data.rows import describe_columns, iter_texts, text_columns
from bertune.errors import UserError, counted
from bertune.inference.predictor import Predictor, load
from bertune.records import Record, check_output, write_json_lines, write_records
from bertune.tasks import Task

EXPLANATION = {"explanation": [{"word": "", "space": "", "weight": 0.0}]}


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
        _check_output(args.output, args.input)
    predictor = load(args.run, args.head, args.precision, args.windows)
    added = predictor.task.specimen() | (EXPLANATION if args.explain else {})
    if rated := _is_workbook(args.output) and predictor.task.confidence(added) is not None:
        added["confidence"] = 1.0
    records, schema = _from_arguments(predictor, args) if args.texts else _from_table(predictor, args, added)

    if rated:  # in a spreadsheet, nobody can sort by nested probabilities
        records = (record | {"confidence": predictor.task.confidence(record)} for record in records)
    if args.output:
        outcome = "Replaced" if args.output.exists() else "Saved"
        write_records(records, args.output, lambda: pa.schema([*schema(), *pa.Table.from_pylist([added]).schema]))
        terminal.note(str(args.output), outcome, style="")
    elif args.texts and sys.stdout.isatty():
        for record in records:
            _show(predictor.task, record)
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # as JSON must be, whatever the locale
        write_json_lines(records)


def _is_workbook(output: Path | None) -> bool:
    return output is not None and output.suffix.lower() == ".xlsx"


def _check_output(output: Path, source: Path | None) -> None:
    """Of existing files, only earlier predictions are replaced."""
    check_output(output)
    if source and output.resolve() == source.resolve():
        raise UserError("--output is the input file. Choose another name, so that the input is kept.")
    if not output.is_file() or not output.stat().st_size:
        return
    with suppress(UserError):
        if "prediction" in read_table(output, FileOptions(label="prediction")).cells.column_names:
            return
    raise UserError(f"{output} exists and holds no predictions, so it would be lost. Choose another name.")


def _from_arguments(predictor: Predictor, args: argparse.Namespace) -> tuple[Iterable[Record], Any]:
    count = 2 if args.pairs else predictor.manifest.text_counts[0]
    if len(args.texts) % count:
        raise UserError(f"This model reads {count} texts together, so give a multiple of {count}.")
    # Bytes that are not valid in the locale arrive as surrogates, which cannot be written out.
    given = [text.encode(errors="replace").decode() for text in args.texts]
    texts = [tuple(given[start : start + count]) for start in range(0, len(given), count)]
    _note_blanks(sum(not all(map(str.strip, text)) for text in texts))
    records = predictor.predict(texts if count > 1 else given, args.explain)
    return records, lambda: pa.Table.from_pylist([predictor.task.fields(texts[0])]).schema


def _from_table(predictor: Predictor, args: argparse.Namespace, added: Record) -> tuple[Iterable[Record], Any]:
    table, options = read_input(args, predictor.manifest)
    if _is_workbook(args.output):
        from bertune.spreadsheet import check_rows

        check_rows(len(table.numbers))
    if not table.headed and not args.text:
        _check_unambiguous(table, args)
    columns = predictor.task.columns(table, options, "ignored")
    if len(columns.texts) not in predictor.manifest.text_counts:
        raise UserError(f"This model reads {predictor.manifest.text_counts[0]} texts a row, not {len(columns.texts)}.")
    if taken := added.keys() & set(table.cells.column_names):
        raise UserError(f"{table.origin} already has a column {min(taken)!r}, which would be lost. Rename it.")
    terminal.note(f"{table.origin}: {describe_columns(columns)}.", "Reading", style="")
    texts = text_columns(table, columns)
    _note_blanks(sum(not all(map(str.strip, text)) for text in iter_texts(texts)))
    rows: Iterable[Record] = (row for part in iter_batches(table.cells) for row in part.to_pylist())
    if table.originals and (args.output is None or args.output.suffix.lower() == ".jsonl"):
        rows = table.originals()
    answers = predictor.answers(iter_texts(texts), len(texts), explain=args.explain)
    return (row | answer for row, answer in zip(rows, answers, strict=True)), lambda: table.cells.schema


def _check_unambiguous(table: Table, args: argparse.Namespace) -> None:
    """With no header and no labels to go by, a comma may as well be part of the text."""
    mark = table.delimiter
    if mark in ("comma", "semicolon", "pipe") and not args.delimiter and ".csv" not in str(args.input).lower():
        raise UserError(
            f"{table.origin} may be one text a line, or columns with a {mark} between them. "
            f"Say which, with --delimiter none or --delimiter {mark}."
        )
    if mark == "none" and (skipped := table.numbers[-1] - len(table.numbers)):
        terminal.note(f"{table.origin} has {counted(skipped, 'more line')} than texts. Empty ones get no row.")


def _note_blanks(count: int) -> None:
    if count:
        texts = counted(count, "of the texts is", "of the texts are")
        terminal.note(f"{texts} blank. For those, the answer is only the model's habit.")


def _show(task: Task, record: Record) -> None:
    confidence = task.confidence(record)
    sure = "" if confidence is None else f"{confidence:6.1%}  "
    if "explanation" in record:
        words = [(word["space"].replace("\n", " | "), word["word"], word["weight"]) for word in record["explanation"]]
        terminal.say_weighted(task.show(record["prediction"]), sure, words)
    else:
        text = " | ".join(task.text_of(record))
        terminal.say(task.show(record["prediction"]), sure + text[:200] + "..." * (len(text) > 200))
