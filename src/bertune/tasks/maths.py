"""Arithmetic that several tasks share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bertune.tasks.base import Piece


def pooled(pieces: Sequence[Piece]) -> np.ndarray:
    """The output of a row's one sequence, or the mean over its windows, each weighed by its tokens."""
    if len(pieces) == 1:
        return pieces[0].outputs[0]
    return np.average([piece.outputs[0] for piece in pieces], 0, [len(piece.sequence.kept) for piece in pieces])


def logit(probabilities: Any) -> np.ndarray:
    return log(probabilities) - log(1 - np.asarray(probabilities))


def log(probabilities: Any) -> np.ndarray:
    return np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))


def softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(axis, keepdims=True))
    return exponentials / exponentials.sum(axis, keepdims=True)


def beats_chance(score: float, expected: float, variance: float) -> bool:
    """Whether a score is above what guessing gives, at the intervals' 95% level. A perfect score always is."""
    return score >= 1 or score > expected + 1.96 * math.sqrt(max(variance, 0))


def f1(right: Any, predicted: Any, true: Any) -> Any:
    """From counts. With nothing to find and nothing found it is 0, as in scikit-learn."""
    return 2 * right / np.maximum(predicted + true, 1)
