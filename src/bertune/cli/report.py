"""`bertune report`."""

import argparse

from bertune import terminal
from bertune.report import write_report


def command(args: argparse.Namespace) -> None:
    terminal.say("Saved", str(write_report(args.folder, texts=not args.no_texts)))
