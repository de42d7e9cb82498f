"""Reading the table that a command is given."""

import argparse
import atexit
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from bertune.config.schema import FileOptions
from bertune.core import terminal
from bertune.data.encoding import Text
from bertune.data.files import Table, read_table
from bertune.data.rows import iter_texts, like_training
from bertune.errors import UserError
from bertune.inference.manifest import Manifest

STANDARD_INPUT = (None, Path("-"), Path("/dev/stdin"))


def file_options(args: argparse.Namespace) -> FileOptions:
    return FileOptions(**{field.name: getattr(args, field.name) for field in fields(FileOptions)})


def refuse_file_options(args: argparse.Namespace) -> None:
    """For a command that has been given no file."""
    if given := [name for name, value in vars(file_options(args)).items() if value is not None]:
        raise UserError(f"--{given[0].replace('_', '-')} is for reading a file. Add --input FILE, or leave it out.")


def read_input(args: argparse.Namespace, manifest: Manifest) -> tuple[Table, FileOptions]:
    """The `--input` table, and how to choose its columns for this model."""
    options, trained = file_options(args), manifest.columns
    table = _read_standard_input(options) if args.input in STANDARD_INPUT else read_table(args.input, options)
    for note in table.notes:
        terminal.note(note)
    if table.cells.column_names == ["0"]:  # bare lines
        table = replace(table, cells=table.cells.rename_columns(["text"]))
    if trained is None:
        return table, options
    options = like_training(options, trained, table)
    if not manifest.fitted_task.PER_TOKEN and (trained.text_pair is None) != (options.text_pair is None):
        if options.text_pair is None:
            raise UserError("This model was trained on pairs of texts: give --text and --text-pair.")
        raise UserError("This model was trained on single texts: leave out --text-pair.")
    return table, options


def read_labelled(args: argparse.Namespace, manifest: Manifest) -> tuple[Iterator[Text], list[Any]]:
    """The texts and labels of the usable rows of `--input`."""
    task = manifest.fitted_task
    rows = task.reader.read(*read_input(args, manifest), "required")
    labels = task.labels_of(rows)
    terminal.note(rows.column_note(), "Reading", style="")
    for note in [*rows.blank_notes(), *task.label_notes(rows)]:
        terminal.note(note)
    return iter_texts(rows.texts, rows.usable), labels


def _read_standard_input(options: FileOptions) -> Table:
    """A table's file is read more than once, so it gets a copy, which lasts until the command ends."""
    with tempfile.NamedTemporaryFile(suffix=".txt", delete=False) as copy:
        atexit.register(Path(copy.name).unlink, missing_ok=True)
        shutil.copyfileobj(sys.stdin.buffer, copy)
    return read_table(copy.name, options, origin="standard input")
