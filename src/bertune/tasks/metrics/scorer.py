"""The interface for scoring a task's predictions. A scored record has a row's `label` and the task's answer."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import ClassVar, NamedTuple

import numpy as np

from bertune.core.records import Record
from bertune.tasks.metrics.inputs import MetricInputs, concatenate_inputs

CHUNK_RECORDS, CHUNK_PROBABILITIES = 4096, 4_000_000  # the most that are turned into metric inputs at once
Z_95 = 1.96  # standard deviations on each side of a 95% interval

type ClassSets = tuple[set[tuple], set[tuple]]  # see `Scorer.class_sets`


class Metric(NamedTuple):
    title: str
    compute: Callable[..., float]  # takes the scorer's metric inputs, and gives NaN where the metric is undefined
    sign: int = 1  # 1 if higher is better, -1 if lower is, and 0 if it cannot be used to choose a model
    macro: bool = False  # whether it is a mean over classes


@dataclass
class Outcomes:
    """Counts of a split's labels and predictions."""

    rows: int = 0
    first_label: object = None
    first_prediction: object = None
    labels_vary: bool = False
    predictions_vary: bool = False
    # By class, for tasks that have classes:
    true: Counter[str] = field(default_factory=Counter)
    predicted: Counter[str] = field(default_factory=Counter)
    right: Counter[str] = field(default_factory=Counter)

    def add(self, label: object, prediction: object, sets: ClassSets) -> None:
        if not self.rows:
            self.first_label, self.first_prediction = label, prediction
        self.rows += 1
        self.labels_vary |= label != self.first_label
        self.predictions_vary |= prediction != self.first_prediction
        true, predicted = sets
        for counter, members in ((self.true, true), (self.predicted, predicted), (self.right, true & predicted)):
            for member in members:
                counter[member[0]] += 1


class Scorer(ABC):
    METRICS: ClassVar[dict[str, Metric]]
    HEADLINES: ClassVar[tuple[str, ...]]  # the main metrics, which get confidence intervals
    HEADLINE_INPUTS: ClassVar[int | None] = None  # how many of the metric inputs they read, if not all
    GRADE: ClassVar[str]  # what the report calls the mean of `grade`
    VIEWS: ClassVar[tuple[str, ...]] = ()  # the report's sections, of: confusion, classes, calibration, scatter
    LABELS_MUST_VARY: ClassVar[bool] = True  # whether a split with only one label says nothing about the model

    def __init__(self, label_index: Mapping[str, int]) -> None:
        self.label_index = label_index

    @abstractmethod
    def metric_inputs(self, records: Sequence[Record]) -> MetricInputs:
        """The arguments of every `Metric.compute`: arrays with one small entry for each record."""

    @abstractmethod
    def grade(self, record: Record) -> float:
        """One row's score, such as 1 for right and 0 for wrong. The report averages it by length and confidence."""

    @abstractmethod
    def error_severity(self, record: Record) -> float:
        """0 for a right answer. Higher for one that is more confidently or more badly wrong."""

    def class_sets(self, record: Record) -> ClassSets:
        """A row's true items and its predicted ones, as tuples that begin with a class. Empty without classes."""
        return set(), set()

    def exact_intervals(self, scores: Mapping[str, float], rows: int) -> dict[str, tuple[float, float]]:
        """95% intervals for the metrics that have a formula for it, which replace the bootstrap's."""
        return {}

    def at_chance(self, scores: Mapping[str, float], outcomes: Outcomes) -> str | None:
        """If guessing could score as well as the model, a phrase that compares the two."""
        return None

    def default_monitor(self, own_data: bool) -> str:
        """The metric that chooses the best model. `own_data` is false for the ready-made benchmarks."""
        return self.HEADLINES[0]

    def gather_inputs(self, records: Iterable[Record]) -> MetricInputs:
        """`metric_inputs` for a stream of records, of which only one chunk is in memory at a time."""
        size = max(1, min(CHUNK_RECORDS, CHUNK_PROBABILITIES // max(len(self.label_index), 1)))
        return concatenate_inputs(map(self.metric_inputs, batched(records, size)))

    def score_inputs(self, inputs: MetricInputs) -> dict[str, float]:
        scores = {name: float(metric.compute(*inputs)) for name, metric in self.METRICS.items()}
        return {name: round(value, 6) for name, value in scores.items() if not np.isnan(value)}

    def score(self, records: Iterable[Record]) -> dict[str, float]:
        return self.score_inputs(self.gather_inputs(records))

    def count_outcomes(self, records: Iterable[Record], outcomes: Outcomes | None = None) -> Outcomes:
        """Count the records' labels and predictions, adding to `outcomes` if that is given."""
        outcomes = outcomes or Outcomes()
        for record in records:
            outcomes.add(record["label"], record.get("prediction"), self.class_sets(record))
        return outcomes

    def worst(self, records: Sequence[Record]) -> list[Record]:
        """The mistakes, the worst first."""
        return sorted(filter(self.error_severity, records), key=self.error_severity, reverse=True)


def beats_chance(score: float, expected: float, variance: float) -> bool:
    """Whether a score is above what guessing gives, at the 95% level. A perfect score always is."""
    return score >= 1 or score > expected + Z_95 * math.sqrt(max(variance, 0))


def f1[Count: (float, np.ndarray)](right: Count, predicted: Count, true: Count) -> Count:
    """F1 from counts. With nothing to find and nothing found it is 0, as in scikit-learn."""
    return 2 * right / np.maximum(predicted + true, 1)
