"""Reading the table that a command is given."""

import argparse
import atexit
import shutil
import sys
import tempfile
from dataclasses import fields, replace
from pathlib import Path

from bertune.config.schema import FileOptions
from bertune.core import terminal
from bertune.data.files import Table, read_table
from bertune.errors import UserError

STANDARD_INPUT = (None, Path("-"), Path("/dev/stdin"))


def file_options(args: argparse.Namespace) -> FileOptions:
    return FileOptions(**{field.name: getattr(args, field.name) for field in fields(FileOptions)})


def refuse_file_options(args: argparse.Namespace) -> None:
    """Call this if the command was given no file."""
    if given := [name for name, value in vars(file_options(args)).items() if value is not None]:
        raise UserError(f"--{given[0].replace('_', '-')} is for reading a file. Add --input FILE, or leave it out.")


def read_input(args: argparse.Namespace) -> Table:
    options = file_options(args)
    table = _read_standard_input(options) if args.input in STANDARD_INPUT else read_table(args.input, options)
    for note in table.notes:
        terminal.note(note)
    if table.cells.column_names == ["0"]:  # one text a line, with no header
        table = replace(table, cells=table.cells.rename_columns(["text"]))
    return table


def _read_standard_input(options: FileOptions) -> Table:
    """A table's file is read more than once, so the input is copied to one that lasts until the command ends."""
    with tempfile.NamedTemporaryFile(suffix=".txt", delete=False) as copy:
        atexit.register(Path(copy.name).unlink, missing_ok=True)
        shutil.copyfileobj(sys.stdin.buffer, copy)
    return read_table(copy.name, options, origin="standard input")
