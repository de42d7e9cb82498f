"""Temperature scaling (Guo et al. 2017): one divisor of the logits, so that confidence matches accuracy."""

import numpy as np

from bertune.tasks.probabilities import softmax

MIN_ROWS = 100
MIN_MISTAKES = 5  # without mistakes, the best temperature would be 0
LOWEST, HIGHEST = 0.25, 8.0
MAX_LOGITS = 20_000_000  # a larger split is sampled
BLOCK_LOGITS = 1_000_000  # how many are processed at once


def fit_temperature(logits: np.ndarray, targets: np.ndarray) -> float:
    """The temperature with the lowest cross-entropy, or 1 if there are too few rows or mistakes to fit one."""
    if len(targets) < MIN_ROWS or (logits.argmax(1) != targets).sum() < MIN_MISTAKES:
        return 1.0
    # The loss is convex in 1 / temperature, and its slope is the expected logit minus the true one: bisect on that.
    low, high = 1 / HIGHEST, 1 / LOWEST
    true = logits[np.arange(len(targets)), targets].sum(dtype=float)
    blocks = np.array_split(logits, 1 + logits.size // BLOCK_LOGITS)
    for _ in range(20):
        middle = (low + high) / 2
        expected = sum((softmax(block * middle) * block).sum(dtype=float) for block in blocks)
        low, high = (low, middle) if expected > true else (middle, high)
    return round(1 / middle, 4)
