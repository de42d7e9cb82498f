"""What metrics are computed from: a few bytes for each row, so that millions of rows can be scored."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np


@dataclass(frozen=True)
class IndexSets:
    """A set of class indices for each row: a sparse boolean matrix."""

    sizes: np.ndarray  # [rows]
    members: np.ndarray  # all rows' indices, one row after another

    @classmethod
    def of(cls, mask: np.ndarray) -> "IndexSets":
        """From a boolean matrix, [rows, classes]."""
        kind = np.min_scalar_type(mask.shape[1])
        return cls(mask.sum(1).astype(kind), mask.nonzero()[1].astype(kind))

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def _ends(self) -> np.ndarray:
        return self.sizes.cumsum(dtype=np.int64)

    def __getitem__(self, rows: np.ndarray) -> "IndexSets":
        sizes = self.sizes[rows]
        shifts = np.repeat(self._ends[rows] - sizes.cumsum(dtype=np.int64), sizes)
        return IndexSets(sizes, self.members[shifts + np.arange(len(shifts))])

    def counts(self, classes: int) -> np.ndarray:
        """How many rows have each class."""
        return np.bincount(self.members, minlength=classes)


class BlockMatrix:
    """A matrix that is read in blocks of rows. All blocks but the first are kept in a temporary file."""

    def __init__(self, first: np.ndarray) -> None:
        self.first, self._stored = first, 0

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the matrix
        weakref.finalize(self, file.close)
        return file

    def append(self, other: "BlockMatrix") -> None:
        for block in other:
            np.save(self._file, block)
            self._stored += 1

    def __iter__(self) -> Iterator[np.ndarray]:
        yield self.first
        if self._stored:
            self._file.seek(0)
            yield from (np.load(self._file) for _ in range(self._stored))

    def __getitem__(self, rows: np.ndarray) -> "BlockMatrix":
        return BlockMatrix(np.concatenate(list(self))[rows])


# Each fact is an array, an IndexSets or a BlockMatrix, and `fact[rows]` selects from any of them.
Facts = tuple[Any, ...]


def join_facts(chunks: Iterable[Facts]) -> Facts:
    """The facts of all rows, from those of each chunk of rows."""
    columns: list[Any] = []
    for facts in chunks:
        if not columns:
            columns = [fact if isinstance(fact, BlockMatrix) else [fact] for fact in facts]
            continue
        for column, fact in zip(columns, facts, strict=True):
            column.append(fact)
    return tuple(column if isinstance(column, BlockMatrix) else _concatenate(column) for column in columns)


def _concatenate(parts: Sequence[Any]) -> np.ndarray | IndexSets:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], IndexSets):
        return IndexSets(np.concatenate([one.sizes for one in parts]), np.concatenate([one.members for one in parts]))
    return np.concatenate(parts)
