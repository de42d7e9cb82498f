"""Command-line options that several commands share."""

import argparse
import shutil
import sys
import tempfile
from dataclasses import fields, replace
from pathlib import Path

from bertune.config import FileOptions
from bertune.data.files import Table, read_table
from bertune.data.rows import like_training
from bertune.errors import UserError
from bertune.inference.manifest import Manifest

STANDARD_INPUT = (None, Path("-"), Path("/dev/stdin"))


def file_options(args: argparse.Namespace) -> FileOptions:
    return FileOptions(**{field.name: getattr(args, field.name) for field in fields(FileOptions)})


def read_input(args: argparse.Namespace, manifest: Manifest) -> tuple[Table, FileOptions]:
    """The `--input` table, and how to choose its columns for this model."""
    options, trained = file_options(args), manifest.columns
    table = _read_standard_input(options) if args.input in STANDARD_INPUT else read_table(args.input, options)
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


def _read_standard_input(options: FileOptions) -> Table:
    """The reader looks at a file more than once, so it gets a copy."""
    with tempfile.TemporaryDirectory() as folder:
        with (copy := Path(folder, "input.txt")).open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        return read_table(copy, options, origin="standard input")
