"""Any number of labels for each text or pair."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import Any, ClassVar, Self

import numpy as np

from bertune.config.schema import FileOptions, TaskOptions
from bertune.core.head_spec import HeadSpec
from bertune.core.records import Record
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.files import Column, Columns, Need, Table, choose_columns
from bertune.data.files.flags import FLAG_COLUMNS, find_flags, read_flags, unlabelled_rows, unused_column_notes
from bertune.data.files.heuristics import LABEL_NAMES, name_rank
from bertune.data.labels import class_names, class_notes, label_key, namer, tidy
from bertune.data.rows import Rows, list_rows, objects
from bertune.errors import UserError
from bertune.tasks.base import Metric, Piece, Task
from bertune.tasks.label_sets import RARE_SEPARATORS, SEPARATORS, find_separators, separator_notes, split_cell
from bertune.tasks.maths import beats_chance, f1, log, logit, pooled
from bertune.tasks.metrics.inputs import Facts, IndexSets
from bertune.tasks.metrics.outcomes import Outcomes
from bertune.tasks.probabilities import Probabilities, as_array


def _label_rank(column: Column) -> tuple[int, int] | None:
    """Sets of labels repeat less than single ones, so a list or a usual name is enough."""
    named = name_rank(column.name, LABEL_NAMES[:2])
    return (named, 3) if column.is_list or named else column.label_rank()


def _blank_notes(rows: Rows) -> list[str]:
    """A few blank cells are to be expected. Many, or a run of them at the end, may be rows that await their labels."""
    blank = np.array([cell == "" for cell in rows.usable_labels])
    if blank.mean() <= 1 / 4 and not blank[-8:].all():
        return []
    return [
        f"{rows.table.origin}: {blank.sum():,} of {len(blank):,} label cells are blank "
        f"({list_rows(rows.usable_numbers[blank])}), and are read as rows to which no label applies. "
        "Remove any that are just not labelled yet."
    ]


@dataclass(frozen=True)
class Multilabel(Task):
    separator: str | None = None  # the characters that separated labels in the training file
    shares: list[float] = field(default_factory=list)  # of the training rows that have each label

    NAME = "multilabel"
    METRICS: ClassVar = {
        "micro_f1": Metric("micro f1"),
        "macro_f1": Metric("macro f1", macro=True),
        "accuracy": Metric("exactly right"),
        "loss": Metric("loss", -1),
    }
    HEADLINES = ("micro_f1", "macro_f1")
    VIEWS = ("classes",)
    GRADE = "share exactly right"

    @classmethod
    def columns(cls, table: Table, options: FileOptions, need: Need) -> Columns:
        return choose_columns(table, options, need, label_rank=_label_rank)

    @classmethod
    def read(cls, table: Table, options: FileOptions, need: Need) -> Rows:
        """Labels in columns of flags are left for `labels_of`, which knows which of them count."""
        trained_so = options.label == FLAG_COLUMNS
        options = replace(options, label=None) if trained_so else options
        flags = find_flags(table) if options.label is None and need != "ignored" else []
        if len(flags) < (1 if trained_so else 2):
            return super().read(table, options, need)
        rows = super().read(replace(table, classes={FLAG_COLUMNS: flags}), options, "ignored")
        labels = objects(None if unlabelled else [] for unlabelled in unlabelled_rows(table, flags))
        rows = replace(rows, columns=replace(rows.columns, label=FLAG_COLUMNS), labels=labels)
        for name in flags:
            rows = rows.without_non_labels(table.cells[name].to_pylist())
        return rows

    @classmethod
    def read_label(cls, cell: Any) -> Any:
        """A blank cell is a row that has none of the labels."""
        if isinstance(cell, list | tuple | set | np.ndarray):
            return list(cell)
        return "\n".join(str(cell).strip().splitlines()) if tidy(cell) else ""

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
        """Each row's labels as it spells them. The classes are known by now, so any usual separator will do."""
        separators, known = SEPARATORS + (self.separator or ""), set(map(label_key, self.labels))
        return rows.convert_labels(lambda cell: split_cell(cell, separators, known))

    def labels_of(self, rows: Rows) -> list[list[str]]:
        if rows.columns.label == FLAG_COLUMNS:
            return [list(compress(self.labels, row)) for row in read_flags(rows.table, self.labels, rows.usable)]
        cells = self._split_cells(rows)
        name_of = namer(list(chain.from_iterable(cells)), self.labels)
        return rows.convert(lambda labels: sorted({*map(name_of, labels)}, key=self.label_index.__getitem__), cells)

    def label_notes(self, rows: Rows, declared: bool = False) -> list[str]:
        origin = rows.table.origin
        if rows.columns.label == FLAG_COLUMNS:
            return [] if declared else unused_column_notes(rows.table, [*self.labels, *rows.columns.texts], rows.usable)
        cells = self._split_cells(rows)
        notes = class_notes(list(chain.from_iterable(cells)), self.labels, origin, declared)
        return notes + separator_notes(rows, cells) + _blank_notes(rows)

    def check_training(self, labels: np.ndarray, numbers: np.ndarray, origin: str) -> list[str]:
        joined = [name for name in self.labels if any(mark in name for mark in RARE_SEPARATORS)]
        if not joined or any(len(row) > 1 for row in labels):
            return []
        return [f"{origin}: no row has more than one label. If {joined[0]!r} is several, put | between them."]

    def head_spec(self) -> HeadSpec:
        return HeadSpec("SequenceClassification", "multilabel", len(self.labels), {"shares": self.shares})

    def target(self, label: list[str]) -> np.ndarray:
        target = np.zeros(len(self.labels), np.float32)
        target[[self.label_index[name] for name in label]] = 1
        return target

    def answer(self, text: Text, tokens: list[Tokens], pieces: list[Piece], encoder: TextEncoder) -> Record:
        probabilities = pooled(pieces)
        prediction = [self.labels[place] for place in np.flatnonzero(probabilities > 0.5)]
        return {"prediction": prediction, "probabilities": Probabilities(self.label_index, probabilities)}

    def example_output(self) -> Record:
        return {"prediction": self.labels, "probabilities": dict.fromkeys(self.labels, 1.0)}

    def margin(self, answer: Record) -> float:
        return np.abs(logit(as_array(answer["probabilities"], self.label_index).astype(float))).min()

    def focus(self, answer: Record) -> np.ndarray:
        """The predicted labels' logits, or else the likeliest's."""
        probabilities = answer["probabilities"]
        return self.target(answer["prediction"] or [max(probabilities, key=probabilities.get)])

    def facts(self, records: Sequence[Record]) -> Facts:
        """Each row's rightly found, found and true labels, and its loss."""
        probabilities = np.array([as_array(record["probabilities"], self.label_index) for record in records], float)
        found, true = probabilities > 0.5, np.array([self.target(record["label"]) for record in records], bool)
        losses = -log(np.where(true, probabilities, 1 - probabilities)).mean(1)
        return *map(IndexSets.of, (found & true, found, true)), losses

    def measures(self) -> dict[str, Callable[..., Any]]:
        return {
            "micro_f1": lambda *facts: f1(*(len(sets.members) for sets in facts[:3])),
            "macro_f1": lambda *facts: f1(*(sets.counts(len(self.labels)) for sets in facts[:3])).mean(),
            "accuracy": lambda right, found, true, _: (
                (right.sizes == found.sizes) & (right.sizes == true.sizes)
            ).mean(),
            "loss": lambda *facts: facts[3].mean(),
        }

    def at_chance(self, scores: Mapping[str, float], outcomes: Outcomes) -> str | None:
        """Against the same answers in a random order, where each label's hits are hypergeometric."""
        counts = [(outcomes.true[name], outcomes.predicted[name]) for name in self.labels]
        true, found = np.array(counts).T / outcomes.rows
        scale = 2 / (true.sum() + found.sum())  # from hits per row to micro F1
        shuffled, variance = (
            scale * true @ found,
            scale**2 * (true * (1 - true)) @ (found * (1 - found)) / outcomes.rows,
        )
        if beats_chance(scores["micro_f1"], shuffled, variance):
            return None
        return f"its micro F1 is {scores['micro_f1']:.3f}, and guessing scores {shuffled:.3f}, give or take luck"

    def grade(self, record: Record) -> float:
        return float(record["prediction"] == record["label"])

    def error_severity(self, record: Record) -> float:
        wrong = set(record["prediction"]) ^ set(record["label"])
        return sum(abs(record["probabilities"][name] - (name in record["label"])) for name in wrong)

    def class_sets(self, record: Record) -> tuple[set[tuple], set[tuple]]:
        return set(zip(record["label"])), set(zip(record["prediction"]))

    def show(self, value: list[str]) -> str:
        return ", ".join(value) or "no label"
