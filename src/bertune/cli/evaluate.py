"""`bertune evaluate`."""

import argparse
import json

from bertune import terminal
from bertune.cli.options import read_labelled
from bertune.errors import counted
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
        heading, resamples = counted(len(records), "row"), resample(task, records, task.HEADLINES)
        terminal.table(score_rows(task, {heading: scores}, {heading: intervals(task, scores, len(records), resamples)}))
