"""`bertune evaluate`."""

import argparse
import json

from bertune.cli.options import file_options, read_input
from bertune.core import terminal
from bertune.errors import counted
from bertune.inference.inputs import labelled_table
from bertune.inference.predictor import load
from bertune.inference.score_table import score_rows


def command(args: argparse.Namespace) -> None:
    predictor = load(args.run, args.head, args.precision, args.windows)
    evaluation = predictor.evaluation(*labelled_table(read_input(args), file_options(args), predictor.manifest))
    task, scores, rows = predictor.task, evaluation.scores, evaluation.outcomes.rows
    if args.json:
        print(json.dumps(scores | {"rows": rows}))
    else:
        heading, intervals = counted(rows, "row"), evaluation.intervals(evaluation.resample(task.scorer.HEADLINES))
        terminal.table(score_rows(task, {heading: scores}, {heading: intervals}))
