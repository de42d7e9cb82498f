"""A number for each text or pair."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from bertune.blueprint import Blueprint
from bertune.config import FileOptions, TaskOptions
from bertune.data.encoding import Text, TextEncoder, Tokens
from bertune.data.files import Column, Columns, Need, Table, choose_columns
from bertune.data.files.clues import LABEL_NAMES, is_id_name, name_rank
from bertune.data.rows import Rows
from bertune.errors import UserError
from bertune.records import Record
from bertune.tasks.base import Metric, Piece, Task
from bertune.tasks.maths import beats_chance, pooled
from bertune.tasks.outcomes import Outcomes

_DECIMAL_COMMA = re.compile(r"[+-]?(\d+,(\d{1,2}|\d{4,})|0,\d+)")  # 1,234 could be either, and is refused
_THOUSANDS = re.compile(r"[+-]?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})")
_AMOUNT = re.compile(r"\W{0,2}\d[\d,. ]*\W?")  # a number, perhaps with a currency or a percent sign


def _numeric(column: Column) -> tuple[int, int] | None:
    """A column that is named as a label may hold many odd cells, and is then refused by row instead of passed over."""
    named, cells = name_rank(column.name, LABEL_NAMES), column.profile
    amounts = sum(_AMOUNT.fullmatch(cell) is not None for cell in cells.counts)
    numeric = cells.numeric or (not cells.dates and amounts > (0 if named else len(cells.counts) / 2))
    return (named, 0) if numeric and not is_id_name(column.name) else None


def _number(label: str) -> float:
    comma = "." if _DECIMAL_COMMA.fullmatch(label) else "" if _THOUSANDS.fullmatch(label) else ","
    try:
        number = float(label.replace(",", comma))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"the label {label[:80]!r} is not a number such as 3.5.")
    return number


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
    def fit(cls, rows: Rows, options: TaskOptions) -> Self:
        numbers = np.array(rows.convert_labels(_number))
        if numbers.min() == numbers.max():
            raise UserError(
                f"Every row of {rows.table.origin} has the label {numbers[0]:g}, so there is nothing to learn."
            )
        return cls([str(rows.columns.label)], float(numbers.mean()), float(numbers.std()))

    def labels_of(self, rows: Rows) -> list[float]:
        return rows.convert_labels(_number)

    def blueprint(self) -> Blueprint:
        return Blueprint("SequenceClassification", "regression", 1, {"mean": self.mean, "spread": self.spread})

    def target(self, label: float) -> np.ndarray:
        return np.array(label, np.float32)

    def answer(self, text: Text, tokens: list[Tokens], pieces: list[Piece], encoder: TextEncoder) -> Record:
        return {"prediction": float(pooled(pieces)[0])}

    def specimen(self) -> Record:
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

    def blunder(self, record: Record) -> float:
        return self.grade(record)

    def show(self, value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
