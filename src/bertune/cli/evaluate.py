"""`bertune evaluate`."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from bertune import terminal
from bertune.cli.options import read_input
from bertune.data.encoding import Text
from bertune.data.rows import iter_texts
from bertune.inference.manifest import Manifest
from bertune.inference.predictor import load
from bertune.inference.score_table import score_rows
from bertune.tasks.intervals import intervals, resample


def command(args: argparse.Namespace) -> None:
    predictor = load(args.run, args.head, args.precision, args.windows)
    task, records = predictor.task, predictor.scored(*read_labelled(args, predictor.manifest))
    scores = task.score(records)
    if args.json:
        print(json.dumps(scores | {"rows": len(records)}))
    else:
        heading, resamples = f"{len(records):,} rows", resample(task, records, task.HEADLINES)
        terminal.table(score_rows(task, {heading: scores}, {heading: intervals(task, scores, len(records), resamples)}))


def read_labelled(args: argparse.Namespace, manifest: Manifest) -> tuple[Iterator[Text], list[Any]]:
    """The texts and labels of the usable rows of `--input`."""
    task = manifest.fitted_task
    rows = task.read(*read_input(args, manifest), "required")
    labels = task.labels_of(rows)
    terminal.note(rows.column_note(), "Reading", style="")
    for note in [*rows.blank_notes(), *task.label_notes(rows)]:
        terminal.note(note)
    return iter_texts(rows.texts, rows.usable), labels
