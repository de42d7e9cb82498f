"""A number for each text or pair."""

import re
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from bertune.config.schema import TaskOptions
from bertune.core.head_spec import HeadSpec
from bertune.core.records import Record
from bertune.core.sequences import Encoded
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.files import Column
from bertune.data.files.heuristics import LABEL_NAMES, is_id_name, name_rank
from bertune.data.labels import listed, tidy
from bertune.data.numbers import NumberFormat
from bertune.data.rows import Rows, list_rows
from bertune.errors import UserError
from bertune.tasks.base import Example, SequenceOutput, Task, mean_over_windows
from bertune.tasks.metrics.regression import RegressionScorer
from bertune.tasks.reader import ColumnRank, Reader

FP32_STEPS = 1000  # how many values fp32 must be able to tell apart within one standard deviation of the labels
OUTLIER_GAP = 10  # an outlier lies at least this many times the other labels' range away from them
MAX_OUTLIERS = 5  # with more distinct values than this, they are the tail of the distribution
_AMOUNT = re.compile(r"\W{0,2}\d[\d,. ]*\W?")  # a number, perhaps with a currency or a percent sign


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
    return far & (len(np.unique(numbers[far])) <= MAX_OUTLIERS)


class RegressionReader(Reader):
    def label_rank(self, column: Column) -> ColumnRank:
        """A column with a label's name qualifies even if many cells are not numbers. Those are then refused by row."""
        named, cells = name_rank(column.name, LABEL_NAMES), column.profile
        amounts = sum(_AMOUNT.fullmatch(cell) is not None for cell in cells.counts)
        numeric = cells.numeric or (not cells.dates and amounts > (0 if named else len(cells.counts) / 2))
        return (named, 0) if numeric and not is_id_name(column.name) else None

    def read_label(self, cell: object) -> float | str | None:
        """A text stays a text until its whole column is known, since 2.000 may mean 2000."""
        if not tidy(cell):
            return None
        return float(cell) if isinstance(cell, Real) and not isinstance(cell, bool) else str(cell).strip()


@dataclass(frozen=True)
class Regression(Task[float]):
    mean: float = 0.0  # of the training labels
    spread: float = 1.0  # their standard deviation
    offset: float = 0.0  # the network predicts the label minus this. It is 0 unless fp32 is too coarse

    NAME = "regression"
    SCORER = RegressionScorer
    reader = RegressionReader()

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
        scale: dict[str, object] = {"mean": self.mean - self.offset, "spread": self.spread}
        return HeadSpec("SequenceClassification", "regression", 1, scale)

    def encode(self, example: Example[float]) -> list[Encoded]:
        return [example.as_sequence(lambda label: np.array(label - self.offset, np.float32))]

    def answer(self, text: Text, tokens: list[Tokens], results: list[SequenceOutput], encoder: TextEncoder) -> Record:
        return {"prediction": float(mean_over_windows(results)[0]) + self.offset}

    def example_output(self) -> Record:
        return {"prediction": 0.0}

    def explained_weights(self, answer: Record) -> np.ndarray:
        return np.ones(1)

    def show(self, value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
