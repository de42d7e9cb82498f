"""Splits, hold-outs and subsets. Rows are chosen by a hash of their text, so their order in a file never matters."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import xxhash

from bertune.data.encoding import Text
from bertune.data.rows import iter_texts


@dataclass(frozen=True)
class Split:
    """The training, validation or test rows. Their texts stay in the memory-mapped table that they came from."""

    source: pa.Table  # the texts of the whole table
    positions: np.ndarray  # the positions in `source` of this split's rows, ascending
    numbers: np.ndarray  # those rows' numbers in the user's file
    keys: np.ndarray  # hashes of their texts; see `Rows.keys`
    labels: np.ndarray | None  # in the task's own form, as plain data

    def __len__(self) -> int:
        return len(self.positions)

    def select(self, chosen: np.ndarray) -> "Split":
        labels = None if self.labels is None else self.labels[chosen]
        return Split(self.source, self.positions[chosen], self.numbers[chosen], self.keys[chosen], labels)

    def texts(self) -> Iterator[Text]:
        return iter_texts(self.source, self.positions)

    @cached_property
    def digest(self) -> str:
        """A hash of the exact texts, in order."""
        digest = xxhash.xxh3_128()
        for text in self.texts():
            for part in text:
                digest.update(f"{len(part)}:{part}".encode())
        return digest.hexdigest()

    @cached_property
    def fingerprint(self) -> str:
        """Changes if any text or label does."""
        labels = None if self.labels is None else self.labels.tolist()
        return xxhash.xxh3_128_hexdigest(f"{self.digest}{labels!r}".encode())


def _quotas(counts: np.ndarray, total: int) -> np.ndarray:
    """Share `total` among classes in proportion to `counts`, by largest remainder."""
    exact = counts * total / counts.sum()
    quotas = exact.astype(int)
    quotas[np.argsort(quotas - exact, kind="stable")[: total - quotas.sum()]] += 1
    return quotas


def _by_class(order: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
    """`order` split by class, keeping its sequence within each."""
    grouped = order[np.argsort(targets[order], kind="stable")]
    return np.split(grouped, np.flatnonzero(np.diff(targets[grouped])) + 1)


def hold_out(keys: np.ndarray, targets: np.ndarray, share: float) -> np.ndarray:
    """A mask of about `share` of each class's distinct texts. Equal texts stay together.

    Every class keeps at least one text for training, and has at least one held out if it has two or more.
    """
    order = np.lexsort((targets, keys))
    _, firsts = np.unique(keys[order], return_index=True)
    held = []
    for members in _by_class(order[firsts], targets):
        count = min(max(round(share * len(members)), 1), len(members) - 1)
        held.append(keys[members[:count]])
    return np.isin(keys, np.concatenate(held))


def subset(keys: np.ndarray, targets: np.ndarray, size: int, seed: int) -> np.ndarray:
    """The sorted positions of `size` rows drawn at random with the classes in proportion."""
    if size >= len(keys):
        return np.arange(len(keys))
    classes = _by_class(np.random.default_rng(seed).permutation(np.lexsort((targets, keys))), targets)
    quotas = _quotas(np.array([len(members) for members in classes]), size)
    return np.sort(np.concatenate([members[:quota] for members, quota in zip(classes, quotas, strict=True)]))
