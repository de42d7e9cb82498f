"""Columns that hold a list of words in each row: as a list, or as the text that pandas writes for one."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from bertune.data.files.store import iter_batches, store_batches
from bertune.data.files.table import Table
from bertune.data.lists import is_written_list, parse_list
from bertune.errors import UserError

SAMPLE_CELLS = 200
_NESTED = re.compile(r"\{|[\[(]\s*(?:[\[({]|array\(|list\()")  # how a dict, or a list of spans, begins


def _flat_list(cell: str) -> list[str]:
    if not is_written_list(cell):
        raise ValueError(f"{cell[:80]!r} is not a list of words, as the other rows hold.")
    words = parse_list(cell)
    if not isinstance(words, list) or any(isinstance(word, list | dict) for word in words):
        raise ValueError(f"{cell[:80]!r} is not a plain list of words.")
    return list(map(str, words))


def holds_flat_lists(cells: pa.ChunkedArray) -> bool:
    """Whether the cells are lists of plain values, such as words or tags, and not of spans."""
    if pa.types.is_nested(cells.type):
        return hasattr(cells.type, "value_type") and not pa.types.is_nested(cells.type.value_type)
    filled = (text for cell in cells if isinstance(text := cell.as_py(), str) and text.strip() not in ("", "[]"))
    sample = list(islice(filled, SAMPLE_CELLS))
    return sum(is_written_list(cell) and not _NESTED.match(cell.strip()) for cell in sample) > len(sample) / 2


def with_word_lists(table: Table, name: str) -> Table:
    """The table, with the column `name` parsed if its cells are lists written as text."""
    if pa.types.is_nested(table.cells[name].type) or not holds_flat_lists(table.cells[name]):
        return table
    numbers = iter(table.numbers)

    def words_of(cell: str | None) -> list[str] | None:
        number = next(numbers)
        try:
            return _flat_list(cell) if cell and cell.strip() else None
        except ValueError as error:
            raise UserError(f"{table.origin}, row {number}: {error}") from error

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in iter_batches(table.cells.select([name])):
            yield pa.record_batch({name: pa.array(list(map(words_of, batch[0].to_pylist())), pa.list_(pa.string()))})

    words = store_batches(table.origin, batches()).column(0)
    return replace(table, cells=table.cells.set_column(table.cells.column_names.index(name), name, words))
