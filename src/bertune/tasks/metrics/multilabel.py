"""Scores for predicted sets of labels."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from bertune.core.records import Record
from bertune.tasks.metrics.inputs import IndexSets, MetricInputs
from bertune.tasks.metrics.scorer import ClassSets, Metric, Outcomes, Scorer, beats_chance, f1
from bertune.tasks.probabilities import as_array, multi_hot, safe_log


def _micro_f1(right: IndexSets, predicted: IndexSets, true: IndexSets, _: np.ndarray) -> float:
    return f1(len(right.members), len(predicted.members), len(true.members))


def _macro_f1(right: IndexSets, predicted: IndexSets, true: IndexSets, _: np.ndarray) -> float:
    return f1(right.counts(), predicted.counts(), true.counts()).mean()


def _subset_accuracy(right: IndexSets, predicted: IndexSets, true: IndexSets, _: np.ndarray) -> float:
    return ((right.sizes == predicted.sizes) & (right.sizes == true.sizes)).mean()


class MultilabelScorer(Scorer):
    METRICS: ClassVar = {
        "micro_f1": Metric("micro f1", _micro_f1),
        "macro_f1": Metric("macro f1", _macro_f1, macro=True),
        "accuracy": Metric("exactly right", _subset_accuracy),
        "loss": Metric("loss", lambda right, predicted, true, losses: losses.mean(), sign=-1),
    }
    HEADLINES = ("micro_f1", "macro_f1")
    GRADE = "share exactly right"
    VIEWS = ("classes",)

    def metric_inputs(self, records: Sequence[Record]) -> MetricInputs:
        """Each row's rightly predicted labels, its predicted ones, its true ones, and its loss."""
        probabilities = np.array([as_array(record["probabilities"], self.label_index) for record in records], float)
        predicted = probabilities > 0.5
        true = np.array([multi_hot(record["label"], self.label_index) for record in records], bool)
        losses = -safe_log(np.where(true, probabilities, 1 - probabilities)).mean(1)
        return *map(IndexSets.of, (predicted & true, predicted, true)), losses

    def grade(self, record: Record) -> float:
        return float(record["prediction"] == record["label"])

    def error_severity(self, record: Record) -> float:
        wrong = set(record["prediction"]) ^ set(record["label"])
        return sum(abs(record["probabilities"][name] - (name in record["label"])) for name in wrong)

    def class_sets(self, record: Record) -> ClassSets:
        return {(name,) for name in record["label"]}, {(name,) for name in record["prediction"]}

    def at_chance(self, scores: Mapping[str, float], outcomes: Outcomes) -> str | None:
        """The baseline is the same predictions in a random order, where each label's hits are hypergeometric."""
        counts = [(outcomes.true[name], outcomes.predicted[name]) for name in self.label_index]
        true, predicted = np.array(counts).T / outcomes.rows
        scale = 2 / (true.sum() + predicted.sum())  # from hits per row to micro F1
        shuffled = scale * true @ predicted
        variance = scale**2 * (true * (1 - true)) @ (predicted * (1 - predicted)) / outcomes.rows
        if beats_chance(scores["micro_f1"], shuffled, variance):
            return None
        return f"its micro F1 is {scores['micro_f1']:.3f}, and guessing scores {shuffled:.3f}, give or take luck"
