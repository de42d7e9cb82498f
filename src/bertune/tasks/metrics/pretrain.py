"""Scores for pretraining. A row's record holds sums over its masked tokens and sentence pairs, and no prediction."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from bertune.core.records import Record
from bertune.tasks.metrics.scorer import Metric, MetricInputs, Scorer

ROW_SUMS = ("masked", "masked_right", "masked_loss", "pairs", "pairs_right")


def _ratio(numerator: str, denominator: str) -> Callable[..., float]:
    above, below = ROW_SUMS.index(numerator), ROW_SUMS.index(denominator)
    return lambda *inputs: inputs[above].sum() / (inputs[below].sum() or np.nan)


class PretrainingScorer(Scorer):
    METRICS: ClassVar = {
        "loss": Metric("masked-token loss", _ratio("masked_loss", "masked"), sign=-1),
        "accuracy": Metric("masked-token accuracy", _ratio("masked_right", "masked")),
        "next_sentence_accuracy": Metric("next-sentence accuracy", _ratio("pairs_right", "pairs"), sign=0),
    }
    HEADLINES = ("loss", "accuracy")
    GRADE = "masked-token accuracy"

    def metric_inputs(self, records: Sequence[Record]) -> MetricInputs:
        return tuple(np.array([record[name] for record in records]) for name in ROW_SUMS)

    def grade(self, record: Record) -> float:
        return record["masked_right"] / max(record["masked"], 1)

    def error_severity(self, record: Record) -> float:
        """A row has no single prediction, so none is listed as a mistake."""
        return 0.0
