"""Scores for predicted numbers."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from bertune.core.records import Record
from bertune.tasks.metrics.scorer import Metric, MetricInputs, Outcomes, Scorer, beats_chance


def _ranks(values: np.ndarray) -> np.ndarray:
    """Tied values share their mean rank."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[groups]


def _pearson(predicted: np.ndarray, true: np.ndarray) -> float:
    """The correlation, or 0 where either side is constant."""
    return np.corrcoef(predicted, true)[0, 1] if np.ptp(predicted) and np.ptp(true) else 0.0


class RegressionScorer(Scorer):
    METRICS: ClassVar = {
        "spearman": Metric("spearman", lambda predicted, true: _pearson(_ranks(predicted), _ranks(true))),
        "pearson": Metric("pearson", _pearson),
        "mae": Metric("mean error", lambda predicted, true: np.abs(predicted - true).mean(), sign=-1),
        "loss": Metric("squared error", lambda predicted, true: np.square(predicted - true).mean(), sign=-1),
    }
    HEADLINES = ("spearman", "pearson")
    GRADE = "mean error"
    VIEWS = ("scatter",)

    def metric_inputs(self, records: Sequence[Record]) -> MetricInputs:
        return tuple(np.array([record[key] for record in records], float) for key in ("prediction", "label"))

    def grade(self, record: Record) -> float:
        return abs(record["prediction"] - record["label"])

    def error_severity(self, record: Record) -> float:
        return self.grade(record)

    def at_chance(self, scores: Mapping[str, float], outcomes: Outcomes) -> str | None:
        if beats_chance(scores["spearman"], 0, 1 / (outcomes.rows - 1)):
            return None
        return f"a rank correlation of {scores['spearman']:.3f} is no more than guessing can score"
