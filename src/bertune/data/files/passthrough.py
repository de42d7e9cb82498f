"""Copying an input table's rows to the output of `predict`, with as little change as the output format allows."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from bertune.core.records import Record
from bertune.data.files.column_types import kind_of, scalar_type
from bertune.data.files.store import iter_batches
from bertune.data.files.table import Table
from bertune.data.files.workbook_writer import Formatted


def output_rows(table: Table, suffix: str) -> Iterator[Record]:
    """Every row, the blank ones too, for a file of this type. For Parquet, apply `with_column_types` first."""
    names = table.cells.column_names
    as_written = table.originals if suffix == ".jsonl" else None
    if as_written:
        rows = as_written()
    elif table.values and suffix != ".parquet":
        rows = (dict(zip(names, row if suffix == ".xlsx" else map(_plain, row), strict=True)) for row in table.values())
    else:
        rows = (row for part in iter_batches(table.cells) for row in part.to_pylist())
    empty = {} if as_written else dict.fromkeys(names, None if table.values else "")
    blanks = (
        {name: cell for name, cell in zip(names, cells, strict=False) if cell} for cells in table.blank_rows.cells
    )
    return with_blank_rows(table, rows, (empty | spaces for spaces in blanks))


def with_blank_rows[T](table: Table, filled: Iterable[T], blank: Iterable[T]) -> Iterator[T]:
    """An item for each of the table's rows and one for each of its blank rows, in the file's order."""
    numbered = zip(table.numbers, filled, strict=True), zip(table.blank_rows.numbers, blank, strict=False)
    return map(itemgetter(1), heapq.merge(*numbered, key=itemgetter(0)))


def with_column_types(table: Table) -> Table:
    """The table with each text column cast to the type that all its cells had in the file, such as number or date."""
    if table.values is None:
        return table
    kinds: list[set[type]] = [set() for _ in table.cells.column_names]
    spaces: Iterator[list[object]] = ([cell or None for cell in cells] for cells in set(table.blank_rows.cells))
    for row in chain(table.values(), spaces):
        for found, value in zip(kinds, row, strict=False):
            if value is not None:
                found.add(kind_of(_plain(value)))
    columns = [_cast(column, scalar_type(found)) for column, found in zip(table.cells.columns, kinds, strict=True)]
    return replace(table, cells=pa.Table.from_arrays(columns, table.cells.column_names))


def _cast(column: pa.ChunkedArray, column_type: pa.DataType | None) -> pa.ChunkedArray:
    if column_type is None or column.type != pa.string():
        return column
    return pc.if_else(pc.equal(column, ""), None, column).cast(column_type)


def _plain(value: object) -> object:
    return value.plain if isinstance(value, Formatted) else value
