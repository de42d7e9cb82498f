"""`bertune evaluate`."""

import argparse
import json

import torch

from bertune import terminal
from bertune.cli.options import read_input
from bertune.data.labels import class_indices
from bertune.data.rows import Rows, iter_texts
from bertune.inference.predictor import load
from bertune.inference.scores import show_scores


def command(args: argparse.Namespace) -> None:
    predictor = load(args.run, args.head, args.precision)
    rows = Rows.of(*read_input(args, predictor.manifest.columns), "required")
    assert rows.labels is not None
    places = rows.usable()
    labels, numbers = rows.labels[places].tolist(), rows.table.numbers[places]
    targets = class_indices(labels, predictor.labels, rows.table.origin, numbers)

    terminal.note(rows.column_note(), "Reading", style="")
    for note in [*rows.blank_notes(), *rows.index_notes(predictor.labels)]:
        terminal.note(note)
    texts = iter_texts(rows.texts, places)
    metrics = predictor.task.score(predictor.probabilities(texts, len(places)), torch.tensor(targets))

    if args.json:
        print(json.dumps(metrics | {"rows": len(places)}))
    else:
        heading = f"{len(places):,} rows"
        show_scores({heading: metrics}, {heading: len(places)})
