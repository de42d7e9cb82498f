"""`bertune evaluate`."""

import argparse
import json

from bertune.cli.options import read_labelled
from bertune.core import terminal
from bertune.errors import counted
from bertune.inference.predictor import load
from bertune.inference.score_table import score_rows


def command(args: argparse.Namespace) -> None:
    predictor = load(args.run, args.head, args.precision, args.windows)
    evaluation = predictor.evaluation(*read_labelled(args, predictor.manifest))
    task, scores, rows = predictor.task, evaluation.scores, evaluation.outcomes.rows
    if args.json:
        print(json.dumps(scores | {"rows": rows}))
    else:
        heading, intervals = counted(rows, "row"), evaluation.intervals(evaluation.resample(task.scorer.HEADLINES))
        terminal.table(score_rows(task, {heading: scores}, {heading: intervals}))
