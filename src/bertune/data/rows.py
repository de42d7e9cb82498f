"""A table's texts and labels, and which of its rows are usable for training and scoring."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from bertune.config.schema import FileOptions
from bertune.data.cleaning import clean
from bertune.data.encoding import Text
from bertune.data.files import Column, Columns, Table, iter_batches
from bertune.data.files.flags import FLAG_COLUMNS
from bertune.data.labels import MAX_CLASSES, find_spreadsheet_errors, listed
from bertune.data.totals import find_totals
from bertune.data.words import Words
from bertune.errors import UserError

# Why a row is left out: the name that `bertune check --json` gives the reason, and the words for it in a note.
REASONS = {
    "blank_text": "with a blank text",
    "blank_label": "with a blank label",
    "spreadsheet_error": "with a spreadsheet error, such as #N/A, for a label",
    "totals": "with a total or an average of the other rows for a label",
}


def objects(values: Iterable[object]) -> np.ndarray:
    """A one-dimensional object array. `np.array` would make a second dimension of equally long lists."""
    return np.fromiter(values, dtype=object)


def text_key(cleaned: Iterable[str]) -> int:
    """A hash of a row's cleaned texts that ignores case. Runs store these, so the rule must not change."""
    return xxhash.xxh3_64_intdigest("\n".join(cleaned).casefold().encode(errors="replace"))


def _sharing_strings(values: Iterable[object]) -> Iterator[object]:
    """Equal strings become one object, so that a million rows of a few classes hold only a few strings."""
    shared = lru_cache(MAX_CLASSES)(str)
    return (shared(value) if isinstance(value, str) else value for value in values)


def like_training(options: FileOptions, trained: Columns, table: Table) -> FileOptions:
    """Fill in the columns that the options leave unset with those that training used, if this table has them."""
    if trained.text.isdecimal() and trained.text in table.cells.column_names:  # only a position, so check its cells
        rank = Column(trained.text, table.cells[trained.text]).text_rank()
        if rank is None or rank[0] < 1:
            return options
    present = {name.casefold() for name in [*table.cells.column_names, FLAG_COLUMNS]}

    def choose[T: (str, list[str])](given: T | None, used: T | None) -> T | None:
        found = used is not None and {name.casefold() for name in _as_list(used)} <= present
        return used if given is None and found else given

    return replace(
        options,
        text=choose(options.text, trained.text),
        text_pair=choose(options.text_pair, trained.text_pair),
        label=choose(options.label, trained.label),
        choices=choose(options.choices, trained.choices),
    )


def _as_list(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names


def describe_columns(columns: Columns) -> str:
    roles = {role: _as_list(names) for role, names in vars(columns).items() if names is not None}
    return ", ".join(f"{role} from {' and '.join(map(repr, names))}" for role, names in roles.items())


def text_columns(table: Table, columns: Columns) -> pa.Table:
    return pa.table({str(position): table.cells[name] for position, name in enumerate(columns.texts)})


def _as_text(cell: object) -> str:
    return "" if cell is None else Words.join(cell) if isinstance(cell, list) else str(cell)


def iter_texts(cells: pa.Table, positions: np.ndarray | None = None) -> Iterator[Text]:
    """The texts of all rows, or of those at `positions`, which must be ascending."""
    start = 0
    for part in iter_batches(cells):
        offset, start = start, start + len(part)
        if positions is not None:
            part = part.take(positions[positions.searchsorted(offset) : positions.searchsorted(start)] - offset)
        yield from zip(*(map(_as_text, column.to_pylist()) for column in part.columns), strict=True)


@dataclass(frozen=True)
class Rows:
    """A table with its text and label columns chosen. The arrays have an entry for every row, usable or not."""

    table: Table
    columns: Columns
    texts: pa.Table
    labels: np.ndarray | None  # as the file gives them; None where blank
    keys: np.ndarray  # a hash of each row's texts that ignores case and spacing
    has_text: np.ndarray
    not_labels: dict[str, list[int]] = field(default_factory=dict)  # positions of spreadsheet errors and totals

    @classmethod
    def of(cls, table: Table, columns: Columns, read_label: Callable[[object], object], identity: slice) -> "Rows":
        """`read_label` converts one label cell. `identity` selects the texts of a row that are hashed into its key."""
        texts = text_columns(table, columns)
        keys, has_text = np.empty(len(texts), np.uint64), np.empty(len(texts), bool)
        for row, text in enumerate(iter_texts(texts)):
            parts = [clean(part) for part in text]
            keys[row] = text_key(parts[identity])
            has_text[row] = all(parts)
        if columns.label is None:
            return cls(table, columns, texts, None, keys, has_text)
        batches = iter_batches(table.cells.select([columns.label]))
        cells = list(_sharing_strings(cell for batch in batches for cell in batch.column(0).to_pylist()))
        labels = objects(_sharing_strings(map(read_label, cells)))
        return cls(table, columns, texts, labels, keys, has_text).without_non_labels(cells)

    def without_non_labels(self, cells: Sequence[object]) -> "Rows":
        """Leave out the rows where `cells`, a column of labels, holds a spreadsheet's error or the column's total."""
        rows = self.without(find_spreadsheet_errors(cells), "spreadsheet_error")
        return rows.without(find_totals(self.texts.column(0), cells), "totals")

    def without(self, positions: Iterable[int], reason: str) -> "Rows":
        """Leave out the rows at `positions`, unless they are left out already. `reason` is a key of `REASONS`."""
        assert self.labels is not None
        labels, not_labels = self.labels.copy(), dict(self.not_labels)
        if new := [position for position in positions if self.has_text[position] and labels[position] is not None]:
            labels[new] = None
            not_labels[reason] = sorted([*not_labels.get(reason, ()), *new])
        return replace(self, labels=labels, not_labels=not_labels)

    @classmethod
    def given(cls, texts: Sequence[Text], labels: Sequence[object]) -> "Rows":
        """Rows that a Python caller passed, numbered from 0. None of them is left out."""
        columns = [[getattr(part, "words", part) for part in column] for column in zip(*texts, strict=True)]
        cells, count = pa.table(dict(zip(map(str, range(len(columns))), columns, strict=True))), len(texts)
        table, labels = Table("labels", cells, np.arange(count)), ["" if label is None else label for label in labels]
        return cls(table, Columns("0", None, "label"), cells, objects(labels), np.zeros(count), np.ones(count, bool))

    @cached_property
    def _has_label(self) -> np.ndarray:
        return np.ones_like(self.has_text) if self.labels is None else np.not_equal(self.labels, None)

    def left_out(self) -> dict[str, np.ndarray]:
        """The numbers of the rows that cannot be used, by their key in `REASONS`."""
        blank_label = self.has_text & ~self._has_label
        for positions in self.not_labels.values():
            blank_label[positions] = False
        numbers = self.table.numbers
        blanks = {"blank_text": numbers[~self.has_text], "blank_label": numbers[blank_label]}
        return blanks | {reason: numbers[positions] for reason, positions in self.not_labels.items()}

    @cached_property
    def usable(self) -> np.ndarray:
        """The positions of the rows that have both a text and a label."""
        if not len(positions := np.flatnonzero(self.has_text & self._has_label)):
            errors = " Its labels are spreadsheet errors." if "spreadsheet_error" in self.not_labels else ""
            raise UserError(f"{self.table.origin} has no row with both a text and a label.{errors}")
        return positions

    @property
    def usable_labels(self) -> list[Any]:  # their type depends on the task's `read_label`
        assert self.labels is not None
        return self.labels[self.usable].tolist()

    @property
    def usable_numbers(self) -> np.ndarray:
        return self.table.numbers[self.usable]

    @property
    def usable_texts(self) -> Iterator[Text]:
        return iter_texts(self.texts, self.usable)

    def convert[T](self, convert: Callable[..., T], *columns: Iterable[object]) -> list[T]:
        """Like `map`, over columns with an entry for each usable row. A ValueError is reported with its row."""
        converted: list[T] = []
        try:
            for arguments in zip(*columns, strict=True):
                converted.append(convert(*arguments))
        except ValueError as error:
            raise UserError(f"{self.table.origin}, row {self.usable_numbers[len(converted)]}: {error}") from error
        return converted

    def convert_labels[T](self, convert: Callable[..., T]) -> list[T]:
        return self.convert(convert, self.usable_labels)

    def column_note(self) -> str:
        return f"{self.table.origin}: {describe_columns(self.columns)}."

    def left_out_notes(self) -> list[str]:
        return [
            f"{self.table.origin}: left out {len(numbers):,} {REASONS[reason]} ({list_rows(numbers)})."
            for reason, numbers in self.left_out().items()
            if len(numbers)
        ]


def list_rows(numbers: np.ndarray | Sequence[int]) -> str:
    return f"row {numbers[0]}" if len(numbers) == 1 else f"rows {listed(list(numbers[:11]))}"
