"""`bertune report`."""

import argparse

from bertune.core import terminal
from bertune.errors import UserError
from bertune.report import claim_report, write_report
from bertune.runs.privacy import page_omits_texts


def command(args: argparse.Namespace) -> None:
    if not any(args.folder.rglob("result.json")):
        raise UserError(f"There is no run in or below {args.folder}.")
    claim_report(args.folder, texts=not args.no_texts, force=args.force)
    terminal.say("Saved", str(write_report(args.folder, texts=not args.no_texts, restore_texts=args.texts)))
    if not args.no_texts and page_omits_texts(args.folder):
        terminal.note("The data's texts are left out, as was chosen earlier. --texts puts them in.")
