"""`Table`, which every file format is read into, and the limits on its size."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pyarrow as pa

from bertune.core.records import Record
from bertune.errors import UserError

MB, GB = 10**6, 10**9
MAX_FILE = 10 * GB  # on disk, and again once unpacked
MAX_WORKBOOK = 1 * GB  # unpacked; lower, because a workbook's strings are held in memory
MAX_ROW = 64 * MB
MAX_CELL = 16 * MB
MAX_COLUMNS = 20_000
HEAD_ROWS, HEAD_SIZE = 1000, 2 * MB  # how much of a file's start is used to detect its layout

Row = tuple[int, list[str]]  # its number in the file, and its cells


class BlankRows:
    """Rows that hold nothing but white space. A file may have millions, so equal ones share their cells."""

    def __init__(self, rows: Iterable[tuple[int, Sequence[str]]] = ()) -> None:
        self.numbers = array("q")
        self.cells: list[tuple[str, ...]] = []
        self._distinct: dict[tuple[str, ...], tuple[str, ...]] = {}
        for number, cells in rows:
            self.add(number, cells)

    def add(self, number: int, cells: Sequence[str]) -> None:
        self.numbers.append(number)
        self.cells.append(self._distinct.setdefault(tuple(cells), tuple(cells)))

    def __len__(self) -> int:
        return len(self.numbers)


@dataclass(frozen=True)
class Table:
    origin: str  # the path as the user gave it, for messages
    cells: pa.Table  # all columns, in order, under unique names
    numbers: np.ndarray  # each row's number as the user would find it
    form: str = ""  # how it was read, for display
    headed: bool = True  # whether the file names its columns
    delimiter: str | None = None  # for delimited text: comma, tab and so on, or none
    originals: Callable[[], Iterator[Record]] | None = None  # for JSON: the objects as written
    classes: dict[str | None, list[str]] = field(default_factory=dict)  # a data set's own class names, by column
    notes: tuple[str, ...] = ()  # what the reader guessed, skipped or altered, in whole sentences that name the file
    # For JSON and xlsx, where a column may mix types: each row's cells in their own types, in the columns' order.
    values: Callable[[], Iterator[list[object]]] | None = None
    blank_rows: BlankRows = field(default_factory=BlankRows)  # not in `cells`, but `predict` puts them back


def take_head[T](rows: Iterable[T], size_of: Callable[[T], int], most: int) -> list[T]:
    """Up to `most` rows from the start, or fewer if they pass `HEAD_SIZE` characters."""
    head, size = [], 0
    for row in islice(rows, most):
        head.append(row)
        size += size_of(row)
        if size > HEAD_SIZE and len(head) > 2:
            break
    return head


def check_size(origin: str, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(f"{origin} holds more than {limit / GB:g} GB, which is the limit. Use a part of it.")


def check_width(origin: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise UserError(f"{origin} has {width:,} columns or more, and the limit is {MAX_COLUMNS:,}.")


def too_long(origin: str, number: int) -> UserError:
    return UserError(
        f"{origin}, row {number} is too long: the limits are {MAX_CELL // MB} MB for a cell "
        f"and {MAX_ROW // MB} MB for a row. Shorten or remove it."
    )


def setting(name: str) -> str:
    """An option's name for a message, both as a training override and as a command-line flag."""
    return f"data.{name}= (or --{name.replace('_', '-')})"
