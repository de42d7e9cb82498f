"""Any number of labels for each text or pair."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import Self

import numpy as np

from bertune.config.schema import FileOptions, TaskOptions
from bertune.core.head_spec import HeadSpec
from bertune.core.records import Record
from bertune.core.sequences import Encoded
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.files import Column, Need, Table
from bertune.data.files.flags import FLAG_COLUMNS, find_flags, read_flags, unlabelled_rows, unused_column_notes
from bertune.data.files.heuristics import LABEL_NAMES, name_rank
from bertune.data.labels import class_names, class_notes, label_key, label_matcher, tidy
from bertune.data.rows import Rows, list_rows, objects
from bertune.errors import UserError
from bertune.tasks.base import Example, SequenceOutput, Task, mean_over_windows
from bertune.tasks.labels.label_sets import (
    RARE_SEPARATORS,
    SEPARATORS,
    find_errors_among_labels,
    find_separators,
    no_label_notes,
    separator_notes,
    split_cell,
)
from bertune.tasks.metrics.multilabel import MultilabelScorer
from bertune.tasks.probabilities import Probabilities, as_array, multi_hot, safe_log
from bertune.tasks.reader import ColumnRank, Reader


def _blank_notes(rows: Rows) -> list[str]:
    """A blank cell may also be a row that nobody has labelled yet, which would teach the model to miss labels."""
    blank = np.array([cell == "" for cell in rows.usable_labels])
    if not blank.any():
        return []
    return [
        f"{rows.table.origin}: {blank.sum():,} of {len(blank):,} label cells are blank "
        f"({list_rows(rows.usable_numbers[blank])}), and are read as rows to which no label applies. "
        "Remove any that are just not labelled yet."
    ]


class MultilabelReader(Reader):
    def label_rank(self, column: Column) -> ColumnRank:
        """Sets of labels seldom repeat, so a column qualifies just by holding lists or having a label's name."""
        named = name_rank(column.name, LABEL_NAMES[:2])
        return (named, 3) if column.is_list or named else column.label_rank()

    def read(self, table: Table, options: FileOptions, need: Need) -> Rows:
        """A table may have a yes/no column (a flag) for each label. `labels_of` reads those, as it knows the labels."""
        flags_in_training = options.label == FLAG_COLUMNS
        options = replace(options, label=None) if flags_in_training else options
        flags = find_flags(table) if options.label is None and need != "ignored" else []
        if len(flags) < (1 if flags_in_training else 2):
            rows = super().read(table, options, need)
            if rows.labels is None:
                return rows
            return rows.without(find_errors_among_labels(rows.labels), "spreadsheet_error")
        rows = super().read(replace(table, classes={FLAG_COLUMNS: flags}), options, "ignored")
        labels = objects(None if unlabelled else [] for unlabelled in unlabelled_rows(table, flags))
        rows = replace(rows, columns=replace(rows.columns, label=FLAG_COLUMNS), labels=labels)
        for name in flags:
            rows = rows.without_non_labels(table.cells[name].to_pylist())
        return rows

    def read_label(self, cell: object) -> list | str:
        """A blank cell is a row that has none of the labels."""
        if isinstance(cell, list | tuple | set | np.ndarray):
            return list(cell)
        return "\n".join(str(cell).strip().splitlines()) if tidy(cell) else ""


@dataclass(frozen=True)
class Multilabel(Task[list[str]]):
    separator: str | None = None  # the characters that separated labels in the training file
    shares: list[float] = field(default_factory=list)  # for each label, the share of the training rows that have it

    NAME = "multilabel"
    SCORER = MultilabelScorer
    reader = MultilabelReader()

    @classmethod
    def fit(cls, rows: Rows, options: TaskOptions) -> Self:
        separators = find_separators(rows.usable_labels)
        labels = options.labels or rows.table.classes.get(rows.columns.label)
        if not labels:
            mentions = chain.from_iterable(rows.convert_labels(lambda cell: split_cell(cell, separators)))
            labels = class_names(mentions, rows.table.origin)
        counts = Counter(chain.from_iterable(cls(labels, separators).labels_of(rows)))
        if rows.columns.label == FLAG_COLUMNS and not options.labels:  # a column that never varies is no label
            labels = [label for label in labels if 0 < counts[label] < len(rows.usable)]
            if not labels:
                raise UserError(f"Each column of flags in {rows.table.origin} says the same in every row.")
        if not counts:
            raise UserError(f"No row of {rows.table.origin} has a label in {rows.columns.label!r}.")
        return cls(labels, separators or None, [round(counts[label] / len(rows.usable), 6) for label in labels])

    def _split_cells(self, rows: Rows) -> list[list[str]]:
        """Each row's labels, as written. Known labels are never split, so any usual separator is safe to use."""
        separators, known = SEPARATORS + (self.separator or ""), set(map(label_key, self.labels))
        return rows.convert_labels(lambda cell: split_cell(cell, separators, known))

    def labels_of(self, rows: Rows) -> list[list[str]]:
        if rows.columns.label == FLAG_COLUMNS:
            return [list(compress(self.labels, row)) for row in read_flags(rows.table, self.labels, rows.usable)]
        cells = self._split_cells(rows)
        name_of = label_matcher(list(chain.from_iterable(cells)), self.labels)
        return rows.convert(lambda labels: sorted({*map(name_of, labels)}, key=self.label_index.__getitem__), cells)

    def label_notes(self, rows: Rows, declared: bool = False) -> list[str]:
        origin = rows.table.origin
        if rows.columns.label == FLAG_COLUMNS:
            return [] if declared else unused_column_notes(rows.table, [*self.labels, *rows.columns.texts], rows.usable)
        cells = self._split_cells(rows)
        mentions = list(chain.from_iterable(cells))
        notes = class_notes(mentions, self.labels, origin, declared)
        notes += [] if declared else no_label_notes(mentions, origin)
        return notes + separator_notes(rows, cells, declared) + _blank_notes(rows)

    def check_training(self, labels: np.ndarray, numbers: np.ndarray, origin: str) -> list[str]:
        label_sets = set(map(tuple, labels))
        keys = {frozenset(map(label_key, row)) for row in label_sets if row}
        if len(label_sets) == 1 or keys in ({frozenset("01")}, {frozenset(["false", "true"])}):  # even beside blanks
            raise UserError(
                f"Every labelled training row of {origin} has the same labels ({self.show(list(max(label_sets)))}), "
                "so there is nothing to learn. A cell such as [0,1] is read as the labels 0 and 1. If each row has "
                "one of two classes, write that class in the cell and use task=classification. Otherwise list "
                "only the labels that apply to each row, or name another column with data.label."
            )
        joined = [name for name in self.labels if any(mark in name for mark in RARE_SEPARATORS)]
        if not joined or any(len(row) > 1 for row in labels):
            return []
        return [f"{origin}: no row has more than one label. If {joined[0]!r} is several, put | between them."]

    def head_spec(self) -> HeadSpec:
        return HeadSpec("SequenceClassification", "multilabel", len(self.labels), {"shares": self.shares})

    def encode(self, example: Example[list[str]]) -> list[Encoded]:
        return [example.as_sequence(lambda label: multi_hot(label, self.label_index))]

    def answer(self, text: Text, tokens: list[Tokens], results: list[SequenceOutput], encoder: TextEncoder) -> Record:
        probabilities = mean_over_windows(results)
        prediction = [self.labels[place] for place in np.flatnonzero(probabilities > 0.5)]
        return {"prediction": prediction, "probabilities": Probabilities(self.label_index, probabilities)}

    def example_output(self) -> Record:
        return {"prediction": self.labels, "probabilities": dict.fromkeys(self.labels, 1.0)}

    def logit_margin(self, answer: Record) -> float:
        probabilities = as_array(answer["probabilities"], self.label_index).astype(float)
        return np.abs(safe_log(probabilities) - safe_log(1 - probabilities)).min()

    def explained_weights(self, answer: Record) -> np.ndarray:
        """The sum of the predicted labels' logits, or the likeliest label's logit if none is predicted."""
        probabilities = answer["probabilities"]
        return multi_hot(answer["prediction"] or [max(probabilities, key=probabilities.get)], self.label_index)

    def show(self, value: list[str]) -> str:
        return ", ".join(value) or "no label"
