"""Command-line options that several commands share."""

import argparse
from dataclasses import fields

from bertune.config import FileOptions
from bertune.data.files import Columns, Table, read_table
from bertune.data.rows import like_training
from bertune.errors import UserError


def file_options(args: argparse.Namespace) -> FileOptions:
    return FileOptions(**{field.name: getattr(args, field.name) for field in fields(FileOptions)})


def read_input(args: argparse.Namespace, trained: Columns) -> tuple[Table, FileOptions]:
    """The `--input` table, and how to choose its columns for a model that was trained on `trained`."""
    table = read_table(args.input, file_options(args))
    options = like_training(file_options(args), trained, table)
    if trained.text_pair is not None and options.text_pair is None:
        raise UserError("This model was trained on pairs of texts: give --text and --text-pair.")
    if trained.text_pair is None and options.text_pair is not None:
        raise UserError("This model was trained on single texts: leave out --text-pair.")
    return table, options
