"""Command-line options that several commands share."""

import argparse
from dataclasses import fields

from bertune.config import FileOptions
from bertune.errors import UserError


def file_options(args: argparse.Namespace) -> FileOptions:
    return FileOptions(**{field.name: getattr(args, field.name) for field in fields(FileOptions)})


def check_pairing(args: argparse.Namespace, model_takes_pairs: bool) -> None:
    if model_takes_pairs and args.text_pair is None:
        raise UserError("This model was trained on pairs of texts: give --input, --text and --text-pair.")
    if not model_takes_pairs and args.text_pair is not None:
        raise UserError("This model was trained on single texts: leave out --text-pair.")
