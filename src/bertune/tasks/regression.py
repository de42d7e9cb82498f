"""A number for each text or pair."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from bertune.config.schema import FileOptions, TaskOptions
from bertune.core.head_spec import HeadSpec
from bertune.core.records import Record
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.files import Column, Columns, Need, Table, choose_columns
from bertune.data.files.heuristics import LABEL_NAMES, is_id_name, name_rank
from bertune.data.labels import listed, tidy
from bertune.data.numbers import NumberFormat
from bertune.data.rows import Rows, list_rows
from bertune.errors import UserError
from bertune.tasks.base import Metric, Piece, Task
from bertune.tasks.maths import beats_chance, pooled
from bertune.tasks.metrics.outcomes import Outcomes

FP32_STEPS = 1000  # how many values fp32 must be able to tell apart within one standard deviation of the labels
OUTLIER_GAP = 10  # a label is far out if it lies this many times the others' whole range away from them
MOST_OUTLIERS = 5  # more different ones than this are the tail of the distribution
_AMOUNT = re.compile(r"\W{0,2}\d[\d,. ]*\W?")  # a number, perhaps with a currency or a percent sign


def _numeric(column: Column) -> tuple[int, int] | None:
    """A column that is named as a label may hold many odd cells, and is then refused by row instead of passed over."""
    named, cells = name_rank(column.name, LABEL_NAMES), column.profile
    amounts = sum(_AMOUNT.fullmatch(cell) is not None for cell in cells.counts)
    numeric = cells.numeric or (not cells.dates and amounts > (0 if named else len(cells.counts) / 2))
    return (named, 0) if numeric and not is_id_name(column.name) else None


def _outliers(numbers: np.ndarray) -> np.ndarray:
    """A mask of the few labels that lie far from all the others, such as a total or a code like -999."""
    low, high = np.quantile(numbers, [0.05, 0.95], method="nearest")
    values = np.unique(numbers)
    for value in values[values > high]:
        if value - high > OUTLIER_GAP * (high - low) > 0:
            break
        high = value
    for value in values[values < low][::-1]:
        if low - value > OUTLIER_GAP * (high - low) > 0:
            break
        low = value
    far = (numbers < low) | (numbers > high)
    return far & (len(np.unique(numbers[far])) <= MOST_OUTLIERS)


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[groups]


def _pearson(predicted: np.ndarray, true: np.ndarray) -> float:
    """0 where either side is constant."""
    return np.corrcoef(predicted, true)[0, 1] if np.ptp(predicted) and np.ptp(true) else 0.0


@dataclass(frozen=True)
class Regression(Task):
    mean: float = 0.0
    spread: float = 1.0
    offset: float = 0.0  # the network answers relative to this. It is 0 unless fp32 is too coarse for the labels

    NAME = "regression"
    METRICS: ClassVar = {
        "spearman": Metric("spearman"),
        "pearson": Metric("pearson"),
        "mae": Metric("mean error", -1),
        "loss": Metric("squared error", -1),
    }
    HEADLINES = ("spearman", "pearson")
    VIEWS = ("scatter",)
    GRADE = "mean error"

    @classmethod
    def columns(cls, table: Table, options: FileOptions, need: Need) -> Columns:
        return choose_columns(table, options, need, label_rank=_numeric)

    @classmethod
    def read_label(cls, cell: Any) -> Any:
        """As it is written, since 2.000 may mean 2000. A cell that is typed as a number is never in doubt."""
        if not tidy(cell):
            return None
        return float(cell) if isinstance(cell, Real) and not isinstance(cell, bool) else str(cell).strip()

    @classmethod
    def fit(cls, rows: Rows, options: TaskOptions) -> Self:
        numbers = np.array(cls().labels_of(rows))
        if numbers.min() == numbers.max():
            raise UserError(
                f"Every row of {rows.table.origin} has the label {numbers[0]:g}, so there is nothing to learn."
            )
        mean, spread = float(numbers.mean()), float(numbers.std())
        too_coarse = abs(mean) * float(np.finfo(np.float32).eps) > spread / FP32_STEPS
        return cls([str(rows.columns.label)], mean, spread, mean if too_coarse else 0.0)

    def _number_format(self, rows: Rows) -> NumberFormat:
        return NumberFormat.of(rows.usable_labels, self.mean, rows.table.delimiter == "semicolon")

    def labels_of(self, rows: Rows) -> list[float]:
        return rows.convert_labels(self._number_format(rows).read)

    def label_notes(self, rows: Rows, declared: bool = False) -> list[str]:
        origin, number_format = rows.table.origin, self._number_format(rows)
        notes = [f"{origin}: {number_format.note}"] if number_format.note else []
        numbers = np.array(rows.convert_labels(number_format.read))
        if (far := _outliers(numbers)).any():
            notes.append(
                f"{origin}: the labels run from {numbers[~far].min():g} to {numbers[~far].max():g}, except for "
                f"{listed([f'{number:g}' for number in np.unique(numbers[far])[:4]], 3)} "
                f"({list_rows(rows.usable_numbers[far])}). If that is a total, a typo or a code for a missing value, "
                "remove it: it outweighs all the other rows."
            )
        return notes

    def check_training(self, labels: np.ndarray, numbers: np.ndarray, origin: str) -> list[str]:
        if not self.offset:
            return []
        return [
            f"{origin}: the labels differ too little for their size to fit in fp32, so the network learns each label "
            f"minus {self.offset!r}. bertune adds that back. If you use the model without bertune, add it yourself."
        ]

    def head_spec(self) -> HeadSpec:
        scale = {"mean": self.mean - self.offset, "spread": self.spread}
        return HeadSpec("SequenceClassification", "regression", 1, scale)

    def target(self, label: float) -> np.ndarray:
        return np.array(label - self.offset, np.float32)

    def answer(self, text: Text, tokens: list[Tokens], pieces: list[Piece], encoder: TextEncoder) -> Record:
        return {"prediction": float(pooled(pieces)[0]) + self.offset}

    def example_output(self) -> Record:
        return {"prediction": 0.0}

    def focus(self, answer: Record) -> np.ndarray:
        return np.ones(1)

    def facts(self, records: Sequence[Record]) -> tuple[Any, ...]:
        return tuple(np.array([record[key] for record in records], float) for key in ("prediction", "label"))

    def measures(self) -> dict[str, Callable[..., Any]]:
        return {
            "spearman": lambda predicted, true: _pearson(_ranks(predicted), _ranks(true)),
            "pearson": _pearson,
            "mae": lambda predicted, true: np.abs(predicted - true).mean(),
            "loss": lambda predicted, true: np.square(predicted - true).mean(),
        }

    def at_chance(self, scores: Mapping[str, float], outcomes: Outcomes) -> str | None:
        if beats_chance(scores["spearman"], 0, 1 / (outcomes.rows - 1)):
            return None
        return f"a rank correlation of {scores['spearman']:.3f} is no more than guessing can score"

    def grade(self, record: Record) -> float:
        return abs(record["prediction"] - record["label"])

    def error_severity(self, record: Record) -> float:
        return self.grade(record)

    def show(self, value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
