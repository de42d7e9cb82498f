"""Scores for one label a row. They equal scikit-learn's, but need no classes-by-classes confusion matrix."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from bertune.core.records import Record
from bertune.tasks.metrics.inputs import BlockMatrix, MetricInputs
from bertune.tasks.metrics.scorer import Z_95, ClassSets, Metric, Outcomes, Scorer, beats_chance, f1
from bertune.tasks.probabilities import as_array, safe_log

USEFUL_RECALL = 0.2  # macro recall must be this share of the way from chance to 1 to make up for a poor accuracy


class ClassCounts(NamedTuple):
    """Numbers of rows, for each class that occurs among the labels or the predictions."""

    right: np.ndarray
    predicted: np.ndarray
    true: np.ndarray

    @classmethod
    def of(cls, predicted: np.ndarray, true: np.ndarray) -> Self:
        classes = int(max(predicted.max(), true.max())) + 1
        counts = np.array([np.bincount(ids, minlength=classes) for ids in (true[predicted == true], predicted, true)])
        return cls(*counts[:, counts.any(0)].astype(float))

    def macro_f1(self) -> float:
        return f1(*self).mean()

    def macro_precision(self) -> float:
        return (self.right / np.maximum(self.predicted, 1)).mean()

    def macro_recall(self) -> float:
        return (self.right / np.maximum(self.true, 1)).mean()

    def mcc(self) -> float:
        """Matthews' correlation. It is 0 where the labels or the predictions have one class."""
        rows = self.true.sum()
        variances = (rows**2 - self.predicted @ self.predicted) * (rows**2 - self.true @ self.true)
        return (self.right.sum() * rows - self.predicted @ self.true) / math.sqrt(variances) if variances else 0.0

    def majority_accuracy(self) -> float:
        return self.true.max() / self.true.sum()


def _macro_auroc(_: np.ndarray, true: np.ndarray, of_true: np.ndarray, probabilities: BlockMatrix) -> float:
    """The mean, over the classes that have rows, of how often a row of the class outscores a row of another.

    `of_true` is each row's probability for its `true` class, and `probabilities` has those of all classes.
    """
    positives = {index: np.sort(of_true[true == index]) for index in np.flatnonzero(np.bincount(true))}
    if len(positives) == 1:
        return math.nan
    outscored = np.zeros(len(positives))  # pairs of a positive row and any row, in which the positive scores lower
    for block in probabilities:
        if not block.size:  # the records were stored with only their likeliest classes
            return math.nan
        for place, (index, ranked) in enumerate(positives.items()):
            scores = np.sort(block[:, index])  # sorted keys are found faster
            outscored[place] += (ranked.searchsorted(scores, "left") + ranked.searchsorted(scores, "right")).sum() / 2
    sizes = np.array([len(ranked) for ranked in positives.values()], float)
    # `outscored` includes pairs of two positives. As ties count half, those add up to sizes**2 / 2.
    return 1 - ((outscored - sizes**2 / 2) / (sizes * (len(true) - sizes))).mean()


def _from_counts(metric: Callable[[ClassCounts], float]) -> Callable[..., float]:
    return lambda predicted, true, *_: metric(ClassCounts.of(predicted, true))


def accuracy_interval(accuracy: float, rows: int) -> tuple[float, float]:
    """Wilson's 95% interval."""
    centre, scale = accuracy + Z_95**2 / (2 * rows), 1 + Z_95**2 / rows
    spread = Z_95 * math.sqrt(accuracy * (1 - accuracy) / rows + Z_95**2 / (4 * rows * rows))
    return max(0.0, centre - spread) / scale, (centre + spread) / scale


class ClassificationScorer(Scorer):
    # F1, precision, recall and AUROC are macro averages, also for two classes.
    METRICS: ClassVar = {
        "accuracy": Metric("accuracy", lambda predicted, true, *_: (predicted == true).mean()),
        "majority_accuracy": Metric("  majority class", _from_counts(ClassCounts.majority_accuracy), sign=0),
        "f1": Metric("macro f1", _from_counts(ClassCounts.macro_f1), macro=True),
        "precision": Metric("macro precision", _from_counts(ClassCounts.macro_precision), macro=True),
        "recall": Metric("macro recall", _from_counts(ClassCounts.macro_recall), macro=True),
        "mcc": Metric("mcc", _from_counts(ClassCounts.mcc)),
        "auroc": Metric("auroc", _macro_auroc, macro=True),
        "loss": Metric("loss", lambda predicted, true, of_true, _: -safe_log(of_true).mean(dtype=float), sign=-1),
    }
    HEADLINES: ClassVar[tuple[str, ...]] = ("accuracy", "f1")
    HEADLINE_INPUTS = 2
    GRADE = "accuracy"
    VIEWS: ClassVar[tuple[str, ...]] = ("confusion", "classes", "calibration")

    def metric_inputs(self, records: Sequence[Record]) -> MetricInputs:
        """Each row's predicted class, its true class, that class's probability, and those of all classes."""
        probabilities = np.array([as_array(record["probabilities"], self.label_index) for record in records])
        small_int = np.min_scalar_type(probabilities.shape[1])
        predicted = np.nanargmax(probabilities, 1).astype(small_int)
        true = np.array([self.label_index[record["label"]] for record in records], small_int)
        of_true = probabilities[np.arange(len(true)), true]
        if np.isnan(probabilities).any():  # stored with only the likeliest classes, which is too few for AUROC
            probabilities = probabilities[:, :0]
        return predicted, true, of_true, BlockMatrix(probabilities)

    def grade(self, record: Record) -> float:
        return float(record["prediction"] == record["label"])

    def error_severity(self, record: Record) -> float:
        return (1 - self.grade(record)) * record["probabilities"][record["prediction"]]

    def class_sets(self, record: Record) -> ClassSets:
        return {(record["label"],)}, {(record["prediction"],)}

    def default_monitor(self, own_data: bool) -> str:
        """People's own data is often imbalanced, and accuracy would favour a model that ignores a rare class."""
        return "f1" if own_data and "f1" in self.HEADLINES else "accuracy"

    def exact_intervals(self, scores: Mapping[str, float], rows: int) -> dict[str, tuple[float, float]]:
        return {"accuracy": accuracy_interval(scores["accuracy"], rows)}

    def at_chance(self, scores: Mapping[str, float], outcomes: Outcomes) -> str | None:
        """A model may fall below the majority baseline if it finds the rare classes, as class weights make it do."""
        accuracy, majority, rows = scores["accuracy"], scores["majority_accuracy"], outcomes.rows
        true = np.array(list(outcomes.true.values())) / rows
        predicted = np.array([outcomes.predicted[name] for name in outcomes.true]) / rows
        # The accuracy of the same answers in a random order, and its variance, as in the test of Cohen's kappa.
        shuffled = true @ predicted
        variance = (shuffled + shuffled**2 - true * predicted @ (true + predicted)) / rows
        recall = np.mean([outcomes.right[name] / count for name, count in outcomes.true.items()])
        useful = recall - 1 / len(true) >= USEFUL_RECALL * (1 - 1 / len(true))
        guessing = not beats_chance(accuracy, shuffled, variance)
        if accuracy <= majority and (guessing or not useful):
            return f"its accuracy is {accuracy:.3f}, and always answering the majority class scores {majority:.3f}"
        if guessing:
            return f"its accuracy is {accuracy:.3f}, and guessing scores {shuffled:.3f}, give or take luck"
        return None


class ChoiceScorer(ClassificationScorer):
    """The classes are the candidates' positions. The model never sees those, so it cannot favour the commonest."""

    HEADLINES = ("accuracy",)
    VIEWS = ("calibration",)
    LABELS_MUST_VARY = False

    def at_chance(self, scores: Mapping[str, float], outcomes: Outcomes) -> str | None:
        guessing = 1 / len(self.label_index)
        if beats_chance(scores["accuracy"], guessing, guessing * (1 - guessing) / outcomes.rows):
            return None
        return f"its accuracy is {scores['accuracy']:.3f}, and guessing scores {guessing:.3f}, give or take luck"
