"""`bertune check`. It loads no model, and so no torch."""

import argparse
import json
from collections import defaultdict
from dataclasses import replace

import numpy as np

from bertune.cli.options import file_options
from bertune.config.schema import TaskOptions
from bertune.core import terminal
from bertune.core.records import Record
from bertune.data.files import read_table
from bertune.data.labels import label_key
from bertune.data.rows import Rows, iter_texts, list_rows
from bertune.errors import UserError, counted
from bertune.tasks import TASK_TYPES, Task
from bertune.tasks.notes import table_notes, training_notes

SHOWN_CLASSES = 20


def command(args: argparse.Namespace) -> None:
    options, task_class = file_options(args), TASK_TYPES[args.task]
    report = describe(task_class, task_class.reader.read(read_table(args.file, options), options, "optional"))
    if args.json:
        print(json.dumps(report))
    else:
        _show(report, str(args.file), labelled=task_class.NEEDS_LABELS)


def describe(task_class: type[Task], rows: Rows) -> Record:
    table, notes = rows.table, _notes(task_class, rows)
    if slice(None) != task_class.reader.GROUP_BY:  # rows are duplicates only if all their texts are equal
        rows = replace(rows, keys=Rows.of(table, rows.columns, task_class.reader.read_label, slice(None)).keys)
    words = np.array([sum(len(part.split()) for part in text) for text in iter_texts(rows.texts)])[rows.has_text]

    _, groups, sizes = np.unique(rows.keys, return_inverse=True, return_counts=True)
    duplicates = defaultdict(list)
    for index in np.flatnonzero((sizes[groups] > 1) & rows.has_text):
        duplicates[groups[index]].append(int(index))
    conflicts = [indices for indices in duplicates.values() if _labels_differ(rows, indices)]
    return {
        "form": table.form,
        "columns": table.cells.column_names,
        "rows": len(rows.keys),
        **vars(rows.columns),
        "labels": {} if rows.labels is None else task_class.count_labels(rows),
        "left_out": {reason: numbers.tolist() for reason, numbers in rows.left_out().items()},
        "words": {
            name: int(np.percentile(words, rank)) if len(words) else 0
            for name, rank in {"min": 0, "median": 50, "p95": 95, "max": 100}.items()
        },
        "duplicates": sum(len(indices) - 1 for indices in duplicates.values()),
        "conflicts": [table.numbers[indices].tolist() for indices in conflicts],
        "notes": notes,
    }


def _notes(task_class: type[Task], rows: Rows) -> list[str]:
    """The notes that training on these rows would print."""
    if rows.labels is None and task_class.NEEDS_LABELS:
        return table_notes(rows, None)
    try:
        return training_notes(rows, task_class.fit(rows, TaskOptions()))
    except UserError as error:  # the file may still serve for evaluation
        return [*table_notes(rows, None), f"Training on this file would stop: {error}"]


def _labels_differ(rows: Rows, indices: list[int]) -> bool:
    if rows.labels is None:
        return False
    labels = rows.labels[indices]
    return len({label_key(label) for label in labels if isinstance(label, str | float)} - {""}) > 1


def _show(report: Record, origin: str, labelled: bool) -> None:
    terminal.say("File", f"{origin}: {counted(report['rows'], 'row')}; {report['form']}")
    terminal.say("Columns", ", ".join(report["columns"]))
    terminal.say("Text", " and ".join(repr(report[role]) for role in ("text", "text_pair") if report[role]))
    if report["choices"]:
        terminal.say("Choices", ", ".join(map(repr, report["choices"])))
    terminal.say("Words", "{min} to {max:,} a row; median {median}, 95% have at most {p95}".format(**report["words"]))
    kept = "; all are kept, and a hold-out never separates them" if report["duplicates"] else ""
    terminal.say("Repeats", counted(report["duplicates"], "row repeats", "rows repeat") + " an earlier text" + kept)
    if conflicts := report["conflicts"]:
        texts = counted(len(conflicts), "text has", "texts have")
        terminal.say("Conflicts", f"{texts} several labels (first: {list_rows(conflicts[0])})")
    for note in report["notes"]:
        terminal.say("Note", note)
    if not labelled:
        return
    if report["label"] is None:
        terminal.say("Label", "none found: the file can be predicted on. To train on it, name one with --label.")
        return
    counts, total = report["labels"], sum(report["labels"].values())
    classes = f", with {counted(len(counts), 'class', 'classes')}" if counts else ""
    terminal.say("Label", repr(report["label"]) + classes)
    if not counts:
        return
    shown = sorted(counts, key=counts.__getitem__, reverse=True)[:SHOWN_CLASSES]
    lines = [[name[:60], f"{counts[name]:,}", f"{counts[name] / total:.1%}"] for name in shown]
    if len(counts) > len(shown):
        lines.append([f"and {len(counts) - len(shown):,} more", "", ""])
    terminal.say()
    terminal.table([["class", "count", "share"], *lines])
