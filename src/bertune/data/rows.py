"""A table's texts and labels, and which of its rows can be learnt from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import xxhash

from bertune.config import FileOptions
from bertune.data.cleaning import clean
from bertune.data.files import Columns, Table, choose_columns, iter_batches
from bertune.data.labels import are_indices, tidy
from bertune.errors import UserError

Text = tuple[str, ...]  # one text, or a pair


def like_training(options: FileOptions, trained: Columns, table: Table) -> FileOptions:
    """Where the options are silent, choose the columns that training used, if this table has them."""
    present = {name.casefold() for name in table.cells.column_names}
    silent = (role for role in vars(trained) if getattr(options, role) is None)
    known = {role: name for role in silent if (name := getattr(trained, role)) and name.casefold() in present}
    return replace(options, **known)


def describe_columns(columns: Columns) -> str:
    return ", ".join(f"{role} from {name!r}" for role, name in vars(columns).items() if name is not None)


def text_columns(table: Table, columns: Columns) -> pa.Table:
    names = {"text": columns.text, "text_pair": columns.text_pair}
    return pa.table({role: table.cells[name] for role, name in names.items() if name is not None})


def iter_texts(cells: pa.Table, places: np.ndarray | None = None) -> Iterator[Text]:
    """The texts of all rows, or of those at `places`, which rise."""
    start = 0
    for part in iter_batches(cells):
        offset, start = start, start + len(part)
        if places is not None:
            part = part.take(places[places.searchsorted(offset) : places.searchsorted(start)] - offset)
        columns = (["" if cell is None else str(cell) for cell in column.to_pylist()] for column in part.columns)
        yield from zip(*columns, strict=True)


@dataclass(frozen=True)
class Rows:
    table: Table
    columns: Columns
    texts: pa.Table
    labels: np.ndarray | None  # tidied; "" where blank
    keys: np.ndarray  # equal for texts that are equal but for case and spacing
    has_text: np.ndarray

    @classmethod
    def of(cls, table: Table, options: FileOptions, label: Literal["required", "optional"]) -> "Rows":
        columns = choose_columns(table, options, label)
        texts = text_columns(table, columns)
        keys, has_text = np.empty(len(texts), np.uint64), np.empty(len(texts), bool)
        for row, text in enumerate(iter_texts(texts)):
            parts = [clean(part) for part in text]
            keys[row] = xxhash.xxh3_64_intdigest("\n".join(parts).casefold().encode())
            has_text[row] = all(parts)
        labels = None
        if columns.label is not None:
            labels = np.array([tidy(cell) for cell in table.cells[columns.label].to_pylist()], dtype=object)
        return cls(table, columns, texts, labels, keys, has_text)

    def blanks(self) -> dict[str, np.ndarray]:
        """The numbers of the rows that cannot be used, by what they lack."""
        no_label = np.zeros_like(self.has_text) if self.labels is None else self.labels == ""
        return {
            "text": self.table.numbers[~self.has_text],
            "label": self.table.numbers[self.has_text & no_label],
        }

    def usable(self) -> np.ndarray:
        """The places of the rows that are left."""
        places = np.flatnonzero(self.has_text if self.labels is None else self.has_text & (self.labels != ""))
        if not len(places):
            raise UserError(f"{self.table.origin} has no row with both a text and a label.")
        return places

    def column_note(self) -> str:
        return f"{self.table.origin}: {describe_columns(self.columns)}."

    def index_notes(self, names: list[str]) -> list[str]:
        if self.labels is None or not are_indices(self.labels[self.usable()], names):
            return []
        reading = ", ".join(f"{index} as {name}" for index, name in enumerate(names[:3])) + ", ..." * (len(names) > 3)
        return [f"{self.table.origin} has integers for labels: reading {reading}."]

    def blank_notes(self) -> list[str]:
        return [
            f"{self.table.origin}: left out {len(numbers):,} with a blank {lack} ({list_rows(numbers)})."
            for lack, numbers in self.blanks().items()
            if len(numbers)
        ]


def list_rows(numbers: np.ndarray | list[int]) -> str:
    shown = ", ".join(map(str, numbers[:10])) + (", ..." if len(numbers) > 10 else "")
    return f"row {shown}" if len(numbers) == 1 else f"rows {shown}"
