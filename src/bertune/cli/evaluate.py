"""`bertune evaluate`."""

import argparse
import json

import torch

from bertune import terminal
from bertune.cli.options import check_pairing, file_options
from bertune.data.files import read_table
from bertune.data.labels import are_indices, class_indices
from bertune.data.rows import Rows, iter_texts
from bertune.inference.predictor import load
from bertune.inference.scores import show_scores


def command(args: argparse.Namespace) -> None:
    options = file_options(args)
    rows = Rows.of(read_table(args.input, options), options, "required")
    assert rows.labels is not None
    places = rows.usable()
    labels = rows.labels[places].tolist()
    predictor = load(args.run, args.head, args.precision)
    check_pairing(args, predictor.manifest.pairs)
    targets = class_indices(labels, predictor.labels, rows.table.origin, rows.table.numbers[places])

    for note in rows.blank_notes():
        terminal.note(note)
    if are_indices(labels, predictor.labels):
        reading = ", ".join(f"{index} as {name}" for index, name in enumerate(predictor.labels[:3]))
        terminal.note(f"The file's labels are integers: reading {reading}{', ...' * (len(predictor.labels) > 3)}.")
    texts = iter_texts(rows.texts, places)
    metrics = predictor.task.score(predictor.probabilities(texts, len(places)), torch.tensor(targets))

    if args.json:
        print(json.dumps(metrics | {"rows": len(places)}))
    else:
        heading = f"{len(places):,} rows"
        show_scores({heading: metrics}, {heading: len(places)})
