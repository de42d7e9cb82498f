"""JSON Lines and JSON arrays of objects, read one object at a time."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from bertune.data.files.clues import fold
from bertune.data.files.decoding import TextFile
from bertune.data.files.header import unique_names
from bertune.data.files.squad import is_squad, questions
from bertune.data.files.store import iter_batches, store_batches, store_rows
from bertune.data.files.table import MAX_ROW, MB, Table, check_width, too_long
from bertune.errors import UserError

_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(strict=False)  # allows a tab typed inside a string


class _Scanner:
    """A window on the text, since the json module parses only what is wholly in memory."""

    def __init__(self, file: TextFile) -> None:
        self.origin, self.pieces = file.origin, file.lines(MB)
        self.text, self.place, self.line = "", 0, 1

    def _extend(self) -> bool:
        """At least double what is left to parse, which keeps the retries on a long object linear."""
        parts = [self.text[self.place :]]
        size = 0
        while size <= len(parts[0]) and (piece := next(self.pieces, None)) is not None:
            parts.append(piece)
            size += len(piece)
        self.text, self.place = "".join(parts), 0
        return size > 0

    def _move(self, place: int) -> None:
        self.line += self.text.count("\n", self.place, place)
        self.place = place

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            self._move(_SPACE.match(self.text, self.place).end())  # type: ignore[union-attr]
            if self.place < len(self.text) or not self._extend():
                return self.text[self.place : self.place + 1]

    def skip(self, mark: str) -> bool:
        found = self.peek() == mark
        self.place += found
        return found

    def read_object(self) -> tuple[int, dict[str, Any]]:
        if self.peek() != "{":
            found = repr(self.text[self.place : self.place + 30].strip()) if self.peek() else "the end of the file"
            raise UserError(
                f'{self.origin}, line {self.line}: expected an object such as {{"text": "..."}}, but found {found}.'
            )
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.place)
            except json.JSONDecodeError as error:
                line = self.line + self.text.count("\n", self.place, error.pos)
                # Only a fault in an open string or on the window's last line can be due to the window.
                cut = error.msg.startswith("Unterminated") or "\n" not in self.text[error.pos :]
                if cut and len(self.text) - self.place > MAX_ROW:
                    raise too_long(self.origin, self.line) from error
                if not (cut and self._extend()):
                    where = f"line {self.line}" + (f" (to line {line})" if line > self.line else "")
                    raise UserError(f"{self.origin}, {where} is not valid JSON: {error.msg}.") from error
            except (ValueError, RecursionError) as error:
                raise UserError(f"{self.origin}, line {self.line} cannot be read as JSON: {error}.") from error
            else:
                line = self.line
                self._move(end)
                return line, value

    def objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        while self.peek():
            if self.skip("["):
                while not self.skip("]"):
                    yield self.read_object()
                    self.skip(",")
            else:
                yield self.read_object()
                self.skip(",")


def _records(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, record in _Scanner(file).objects():
        for row in questions(file.origin, record) if is_squad(record) else [record]:
            if row:
                yield line, row


def read_json(file: TextFile) -> Table:
    # A column's type is known only at the end, so cells are stored as strings and converted then.
    kinds: defaultdict[str, set[type]] = defaultdict(set)
    spellings: dict[str, str] = {}

    def rows() -> Iterator[tuple[int, dict[str, Any]]]:
        for line, record in _records(file):
            row: dict[str, str | None] = {}
            for key, value in record.items():
                name = spellings.setdefault(fold(key), key)
                if name != key and name in record:  # not another spelling after all, but another column
                    name = key
                if value is None or (isinstance(value, float) and math.isnan(value)):
                    row[name] = None
                else:
                    kinds[name].add(type(value))
                    row[name] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            check_width(file.origin, len(spellings))
            yield line, row

    cells, numbers = store_rows(file.origin, rows())
    columns = [_typed(file.origin, cells[name], kinds[name]) for name in cells.column_names]
    if (np.diff(numbers) == 0).any():  # where objects share a line, only counting them finds one
        numbers = np.arange(1, len(numbers) + 1)
    cells = pa.Table.from_arrays(columns, unique_names(cells.column_names))
    form = f"JSON, {file.encoding_name}"
    return Table(file.origin, cells, numbers, form, originals=lambda: (record for _, record in _records(file)))


def _typed(origin: str, column: pa.ChunkedArray, kinds: set[type]) -> pa.ChunkedArray:
    with suppress(pa.ArrowException, OverflowError):  # a number past 64 bits, or a list of mixed types
        if kinds in ({int}, {bool}, {float}, {int, float}):
            return column.cast(pa.float64() if float in kinds else pa.int64() if int in kinds else pa.bool_())
        if kinds in ({list}, {dict}):
            schema = pa.unify_schemas([batch.schema for batch in _parsed(column)], promote_options="permissive")
            return store_batches(origin, _parsed(column, schema)).column(0)
    return column


def _parsed(column: pa.ChunkedArray, schema: pa.Schema | None = None) -> Iterator[pa.RecordBatch]:
    for batch in iter_batches(pa.table({"cells": column})):
        yield pa.record_batch({"cells": [cell and json.loads(cell) for cell in batch[0].to_pylist()]}, schema)
