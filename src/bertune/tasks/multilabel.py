"""Any number of labels for each text or pair."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np

from bertune.blueprint import Blueprint
from bertune.config import FileOptions, TaskOptions
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.files import Column, Columns, Need, Table, choose_columns
from bertune.data.files.clues import LABEL_NAMES, name_rank
from bertune.data.files.flags import FLAG_COLUMNS, find_flags, read_flags
from bertune.data.labels import class_names, index_notes, namer, tidy
from bertune.data.rows import Rows, objects
from bertune.errors import UserError
from bertune.records import Record
from bertune.tasks.base import Metric, Piece, Task
from bertune.tasks.facts import Facts, IndexSets
from bertune.tasks.label_sets import find_separator, split_cell
from bertune.tasks.maths import beats_chance, f1, log, logit, pooled
from bertune.tasks.outcomes import Outcomes
from bertune.tasks.probabilities import Probabilities, as_array


def _label_rank(column: Column) -> tuple[int, int] | None:
    """Sets of labels repeat less than single ones, so a list or a usual name is enough."""
    named = name_rank(column.name, LABEL_NAMES[:2])
    return (named, 3) if column.is_list or named else column.label_rank()


@dataclass(frozen=True)
class Multilabel(Task):
    separator: str | None = None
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
        return replace(rows, columns=replace(rows.columns, label=FLAG_COLUMNS), labels=objects([] for _ in rows.keys))

    @classmethod
    def read_label(cls, cell: Any) -> Any:
        """A blank cell is a row that has none of the labels."""
        return cell if isinstance(cell, list) else tidy(cell)

    @classmethod
    def fit(cls, rows: Rows, options: TaskOptions) -> Self:
        separator = find_separator(rows.usable_labels)
        labels = (
            options.labels
            or rows.table.classes.get(rows.columns.label)
            or class_names(cls([], separator)._mentions(rows), rows.table.origin)
        )
        counts = Counter(label for row in cls(labels, separator).labels_of(rows) for label in row)
        if not counts:
            raise UserError(f"No row of {rows.table.origin} has a label in {rows.columns.label!r}.")
        return cls(labels, separator, [round(counts[label] / len(rows.usable), 6) for label in labels])

    def _mentions(self, rows: Rows) -> list[str]:
        return [label for row in rows.convert_labels(lambda cell: split_cell(cell, self.separator)) for label in row]

    def labels_of(self, rows: Rows) -> list[list[str]]:
        if rows.columns.label == FLAG_COLUMNS:
            return [list(compress(self.labels, row)) for row in read_flags(rows.table, self.labels)[rows.usable]]
        name_of = namer(self._mentions(rows), self.labels)
        return rows.convert_labels(
            lambda cell: sorted({*map(name_of, split_cell(cell, self.separator))}, key=self.labels.index)
        )

    def label_notes(self, rows: Rows) -> list[str]:
        return index_notes(self._mentions(rows), self.labels, rows.table.origin)

    def blueprint(self) -> Blueprint:
        return Blueprint("SequenceClassification", "multilabel", len(self.labels), {"shares": self.shares})

    def target(self, label: list[str]) -> np.ndarray:
        target = np.zeros(len(self.labels), np.float32)
        target[[self.label_index[name] for name in label]] = 1
        return target

    def answer(self, text: Text, tokens: list[Tokens], pieces: list[Piece], encoder: TextEncoder) -> Record:
        probabilities = pooled(pieces)
        prediction = [self.labels[place] for place in np.flatnonzero(probabilities > 0.5)]
        return {"prediction": prediction, "probabilities": Probabilities(self.label_index, probabilities)}

    def specimen(self) -> Record:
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

    def blunder(self, record: Record) -> float:
        wrong = set(record["prediction"]) ^ set(record["label"])
        return sum(abs(record["probabilities"][name] - (name in record["label"])) for name in wrong)

    def class_sets(self, record: Record) -> tuple[set[tuple], set[tuple]]:
        return set(zip(record["label"])), set(zip(record["prediction"]))

    def show(self, value: list[str]) -> str:
        return ", ".join(value) or "no label"
