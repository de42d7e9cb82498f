"""A classifier's metrics, equal to scikit-learn's. None builds a classes-by-classes matrix."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bertune.tasks.maths import f1


class ClassCounts(NamedTuple):
    """For each class that is true of a row or predicted for one: how many rows."""

    right: np.ndarray
    predicted: np.ndarray
    true: np.ndarray

    @classmethod
    def of(cls, predicted: np.ndarray, true: np.ndarray, classes: int) -> "ClassCounts":
        counts = np.array([np.bincount(one, minlength=classes) for one in (true[predicted == true], predicted, true)])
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


def macro_auroc(true: np.ndarray, own: np.ndarray, probabilities: Iterable[np.ndarray]) -> float:
    """The mean, over the classes that have rows, of how often a row of the class outscores a row of another.

    `own` is each row's probability for its `true` class, and `probabilities` has every class's, in blocks of rows.
    """
    positives = {k: np.sort(own[true == k]) for k in np.flatnonzero(np.bincount(true))}
    if len(positives) == 1:
        return math.nan
    losses = np.zeros(len(positives))  # pairs of a positive row and any row, in which the positive scores lower
    for block in probabilities:
        if not block.size:  # the records were stored with only their likeliest classes
            return math.nan
        for place, (k, ranked) in enumerate(positives.items()):
            scores = np.sort(block[:, k])  # sorted keys are found faster
            losses[place] += (ranked.searchsorted(scores, "left") + ranked.searchsorted(scores, "right")).sum() / 2
    sizes = np.array([len(ranked) for ranked in positives.values()], float)
    # Ties count as half. So the positives lose half of their pairs with each other, which are taken out again.
    return 1 - ((losses - sizes**2 / 2) / (sizes * (len(true) - sizes))).mean()
