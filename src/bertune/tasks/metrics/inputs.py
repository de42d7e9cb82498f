"""What metrics are computed from: a few bytes for each row, so that millions of rows can be scored."""

import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO

import numpy as np


@dataclass(frozen=True)
class IndexSets:
    """A set of class indices for each row: a sparse boolean matrix."""

    sizes: np.ndarray  # [rows]
    members: np.ndarray  # all rows' indices, one row after another
    classes: int

    @classmethod
    def of(cls, mask: np.ndarray) -> "IndexSets":
        """From a boolean matrix, [rows, classes]."""
        small_int = np.min_scalar_type(mask.shape[1])
        return cls(mask.sum(1).astype(small_int), mask.nonzero()[1].astype(small_int), mask.shape[1])

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def _ends(self) -> np.ndarray:
        return self.sizes.cumsum(dtype=np.int64)

    def __getitem__(self, rows: np.ndarray) -> "IndexSets":
        sizes = self.sizes[rows]
        shifts = np.repeat(self._ends[rows] - sizes.cumsum(dtype=np.int64), sizes)
        return IndexSets(sizes, self.members[shifts + np.arange(len(shifts))], self.classes)

    def counts(self) -> np.ndarray:
        """How many rows have each class."""
        return np.bincount(self.members, minlength=self.classes)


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

    def __len__(self) -> int:
        return sum(map(len, self))

    def __iter__(self) -> Iterator[np.ndarray]:
        yield self.first
        if self._stored:
            self._file.seek(0)
            yield from (np.load(self._file) for _ in range(self._stored))

    def __getitem__(self, rows: np.ndarray) -> "BlockMatrix":
        return BlockMatrix(np.concatenate(list(self))[rows])


type MetricInput = np.ndarray | IndexSets | BlockMatrix  # each has an entry for every row, and takes `[rows]`
type MetricInputs = tuple[MetricInput, ...]


def concatenate_inputs(chunks: Iterator[MetricInputs]) -> MetricInputs:
    """The inputs for all rows, from those for each chunk of rows."""
    columns = [[part] for part in next(chunks, ())]
    for chunk in chunks:
        for column, part in zip(columns, chunk, strict=True):
            if isinstance(matrix := column[0], BlockMatrix) and isinstance(part, BlockMatrix):
                matrix.append(part)  # moves it out of memory
            else:
                column.append(part)
    return tuple(map(_concatenate, columns))


def _concatenate(parts: list[MetricInput]) -> MetricInput:
    if sets := [part for part in parts if isinstance(part, IndexSets)]:
        sizes, members = np.concatenate([part.sizes for part in sets]), np.concatenate([part.members for part in sets])
        return IndexSets(sizes, members, sets[0].classes)
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    return np.concatenate(arrays) if arrays else parts[0]
