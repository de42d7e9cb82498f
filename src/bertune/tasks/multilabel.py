"""Any number of labels for each text or pair."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from bertune.blueprint import Blueprint
from bertune.config import FileOptions, TaskOptions
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.files import Column, Columns, Need, Table, choose_columns
from bertune.data.files.clues import LABEL_NAMES, name_rank
from bertune.data.labels import class_names, index_notes, namer, tidy
from bertune.data.rows import Rows
from bertune.errors import UserError
from bertune.records import Record
from bertune.tasks.base import Metric, Piece, Task
from bertune.tasks.maths import log, logit, pooled

SEPARATORS = "|;,"  # the first that occurs in the training labels is the one, so names may hold the later ones
_QUOTED = re.compile(r"""(["'])(.*?)\1""")


def _label_rank(column: Column) -> tuple[int, int] | None:
    """Sets of labels repeat less than single ones, so a list or a usual name is enough."""
    named = name_rank(column.name, LABEL_NAMES[:2])
    return (named, 3) if column.is_list or named else column.label_rank()


def _is_written_list(cell: str) -> bool:
    return cell.startswith("[") and cell.endswith("]")


def _split(cell: str | list, separator: str | None) -> list[str]:
    parts = cell
    if isinstance(cell, str):
        if _is_written_list(cell):  # as pandas saves a list
            parts = [name for _, name in _QUOTED.findall(cell)] or re.split(r"[,\s]", cell[1:-1])
        else:
            parts = cell.split() if re.fullmatch(r"[\d ]+", cell) else re.split(f"[{separator or SEPARATORS}]", cell)
    labels = [label for part in parts if (label := tidy(part))]
    if labels in (["0", "0"], ["1", "1"]):
        raise ValueError("two flags cannot be told from the labels 0 and 1. List each row's labels instead.")
    if len(labels) > 2 and set(labels) <= {"0", "1"}:  # a flag for each label
        return [str(place) for place, flag in enumerate(labels) if flag == "1"]
    return labels


@dataclass(frozen=True)
class Multilabel(Task):
    separator: str | None = None
    shares: list[float] = field(default_factory=list)  # of the training rows that have each label

    NAME = "multilabel"
    METRICS: ClassVar = {
        "micro_f1": Metric("micro f1"),
        "macro_f1": Metric("macro f1"),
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
    def read_label(cls, cell: Any) -> Any:
        """A blank cell is a row that has none of the labels."""
        return cell if isinstance(cell, list) else tidy(cell)

    @classmethod
    def fit(cls, rows: Rows, options: TaskOptions) -> Self:
        written = "".join(cell for cell in rows.usable_labels if isinstance(cell, str) and not _is_written_list(cell))
        separator = next((mark for mark in SEPARATORS if mark in written), None)
        labels = (
            options.labels
            or rows.table.declared_classes(rows.columns.label)
            or class_names(cls([], separator)._mentions(rows), rows.table.origin)
        )
        counts = Counter(label for row in cls(labels, separator).labels_of(rows) for label in row)
        if not counts:
            raise UserError(f"No row of {rows.table.origin} has a label in {rows.columns.label!r}.")
        return cls(labels, separator, [round(counts[label] / len(rows.usable), 6) for label in labels])

    def _mentions(self, rows: Rows) -> list[str]:
        return [label for row in rows.convert_labels(lambda cell: _split(cell, self.separator)) for label in row]

    def labels_of(self, rows: Rows) -> list[list[str]]:
        name_of = namer(self._mentions(rows), self.labels)
        return rows.convert_labels(
            lambda cell: sorted({*map(name_of, _split(cell, self.separator))}, key=self.labels.index)
        )

    def label_notes(self, rows: Rows) -> list[str]:
        return index_notes(self._mentions(rows), self.labels, rows.table.origin)

    def blueprint(self) -> Blueprint:
        return Blueprint("SequenceClassification", "multilabel", len(self.labels), {"shares": self.shares})

    def target(self, label: list[str]) -> np.ndarray:
        return np.array([name in label for name in self.labels], np.float32)

    def answer(self, text: Text, tokens: list[Tokens], pieces: list[Piece], encoder: TextEncoder) -> Record:
        probabilities = dict(zip(self.labels, pooled(pieces).tolist(), strict=True))
        return {"prediction": [name for name, p in probabilities.items() if p > 0.5], "probabilities": probabilities}

    def specimen(self) -> Record:
        return {"prediction": self.labels, "probabilities": dict.fromkeys(self.labels, 1.0)}

    def margin(self, answer: Record) -> float:
        return np.abs(logit(list(answer["probabilities"].values()))).min()

    def focus(self, answer: Record) -> np.ndarray:
        """The predicted labels' logits, or else the likeliest's."""
        probabilities = answer["probabilities"]
        return self.target(answer["prediction"] or [max(probabilities, key=probabilities.get)])

    def facts(self, records: Sequence[Record]) -> tuple[Any, ...]:
        import torch

        probabilities = np.array([list(record["probabilities"].values()) for record in records])
        true = np.array([self.target(record["label"]) for record in records], bool)
        return torch.from_numpy(probabilities), torch.from_numpy(true)

    def measures(self) -> dict[str, Callable[..., Any]]:
        from torchmetrics.functional.classification import multilabel_f1_score

        def f1(average: Any) -> Callable[..., Any]:
            return lambda p, true: multilabel_f1_score(
                p > 0.5, true, len(self.labels), average=average, validate_args=False
            )

        return {
            "micro_f1": f1("micro"),
            "macro_f1": f1("macro"),
            "accuracy": lambda p, true: ((p > 0.5) == true).all(1).double().mean(),
            "loss": lambda p, true: -log(p.where(true, 1 - p).numpy()).mean(),
        }

    def grade(self, record: Record) -> float:
        return float(record["prediction"] == record["label"])

    def blunder(self, record: Record) -> float:
        wrong = set(record["prediction"]) ^ set(record["label"])
        return sum(abs(record["probabilities"][name] - (name in record["label"])) for name in wrong)

    def class_sets(self, record: Record) -> tuple[set[tuple], set[tuple]]:
        return set(zip(record["label"])), set(zip(record["prediction"]))

    def show(self, value: list[str]) -> str:
        return ", ".join(value) or "no label"
