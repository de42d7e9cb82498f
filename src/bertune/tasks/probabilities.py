"""Class probabilities: a form that stays small with thousands of classes, and temperature scaling."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from bertune.core.records import Record

MANY_CLASSES = 200  # with more than these, a run stores only part of each row's probabilities
STORED_CLASSES = 10

# For fitting a temperature:
MIN_ROWS = 100
MIN_MISTAKES = 5  # without mistakes, the best temperature would be 0
LOWEST, HIGHEST = 0.25, 8.0
MAX_LOGITS = 20_000_000  # a larger split is sampled
BLOCK_LOGITS = 1_000_000  # how many are processed at once


class Probabilities(Mapping[str, float]):
    """Reads like a dict by class name, but costs 4 bytes a class: all rows share one `index` of the names."""

    __slots__ = ("array", "index")

    def __init__(self, index: Mapping[str, int], array: np.ndarray) -> None:
        self.index, self.array = index, array

    def __getitem__(self, name: str) -> float:
        return float(self.array[self.index[name]])

    def __iter__(self) -> Iterator[str]:
        return iter(self.index)

    def __len__(self) -> int:
        return len(self.array)


def softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(axis, keepdims=True))
    return exponentials / exponentials.sum(axis, keepdims=True)


def safe_log(probabilities: np.ndarray) -> np.ndarray:
    """A logarithm that is finite at 0."""
    return np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))


def multi_hot(names: Iterable[str], index: Mapping[str, int]) -> np.ndarray:
    """1 for each of the named classes, and 0 for the others."""
    array = np.zeros(len(index), np.float32)
    array[[index[name] for name in names]] = 1
    return array


def as_array(probabilities: Mapping[str, float], index: Mapping[str, int]) -> np.ndarray:
    """The probabilities in the order of the classes. Those that a stored record left out are NaN."""
    if isinstance(probabilities, Probabilities):
        return probabilities.array
    if len(probabilities) == len(index):
        return np.array(list(probabilities.values()))
    array = np.full(len(index), np.nan)
    array[[index[name] for name in probabilities]] = list(probabilities.values())
    return array


def as_plain(record: Record) -> Record:
    """The record as users get it, with a real dict of every class."""
    if not isinstance(probabilities := record.get("probabilities"), Probabilities):
        return record
    return record | {"probabilities": dict(zip(probabilities, probabilities.array.tolist(), strict=True))}


def as_stored(record: Record) -> Record:
    """The record as a run stores it. With many classes, only the likeliest, predicted and true ones are kept."""
    if len(probabilities := record.get("probabilities", ())) <= MANY_CLASSES:
        return as_plain(record)
    likeliest = np.argpartition(-probabilities.array, STORED_CLASSES)[:STORED_CLASSES]
    names = list(probabilities)
    kept = {names[place] for place in likeliest}
    for given in (record["prediction"], record.get("label", [])):
        kept.update([given] if isinstance(given, str) else given)
    return record | {"probabilities": {name: probabilities[name] for name in sorted(kept, key=probabilities.index.get)}}


def fit_temperature(logits: np.ndarray, targets: np.ndarray) -> float:
    """The divisor of the logits with the lowest cross-entropy (Guo et al. 2017); 1 with too few rows or mistakes."""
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
