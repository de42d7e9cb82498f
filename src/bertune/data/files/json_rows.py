"""JSON Lines, JSON arrays of objects and SQuAD's nested JSON, as a table."""

import json
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from bertune.core.records import Record
from bertune.data.files.column_types import kind_of, scalar_type
from bertune.data.files.decoding import TextFile
from bertune.data.files.header import unique_names
from bertune.data.files.heuristics import fold
from bertune.data.files.json_objects import json_objects
from bertune.data.files.store import iter_batches, store_batches, store_rows
from bertune.data.files.table import BlankRows, Table, check_width
from bertune.errors import UserError, counted

_SURROGATE = re.compile("[\ud800-\udfff]")


def read_json(file: TextFile) -> Table:
    # A column's type is known only at the end, so cells are stored as strings and converted then.
    kinds: defaultdict[str, set[type]] = defaultdict(set)
    spellings: dict[str, str] = {}
    lines = array("q")  # each object's line number, or 0 if it is not alone on one line
    filled = array("q")  # the positions of the objects that are not {}
    surrogates = 0

    def rows() -> Iterator[tuple[int, dict[str, str | None]]]:
        nonlocal surrogates
        for line, record in _records(file):
            lines.append(line or 0)
            row: dict[str, str | None] = {}
            for name, value in _by_column(record, spellings).items():
                if value is None:
                    row[name] = None
                else:
                    kinds[name].add(kind_of(value))
                    row[name] = text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                    surrogates += not text.isascii() and _SURROGATE.search(text) is not None
            check_width(file.origin, len(spellings))
            if row:
                filled.append(len(lines) - 1)
                yield line or len(lines), row

    cells, _ = store_rows(file.origin, rows())
    # If objects share a line or span several, they are numbered by counting them.
    numbers = np.arange(1, len(lines) + 1) if 0 in lines else np.array(lines)
    keys = cells.column_names
    columns = [_typed(file.origin, cells[key], kinds[key]) for key in keys]

    def originals() -> Iterator[Record]:
        return (record for _, record in _records(file) if record)

    def values() -> Iterator[list[object]]:
        return (list(map(_by_column(record, spellings).get, keys)) for record in originals())

    note = f"{file.origin}: read half an emoji (a lone surrogate) as '?' in {counted(surrogates, 'cell')}."
    return Table(
        file.origin,
        pa.Table.from_arrays(columns, unique_names(keys)),
        numbers[filled],
        f"JSON, {file.encoding_name}",
        originals=originals,
        notes=(note,) if surrogates else (),
        values=values,
        blank_rows=BlankRows((number, ()) for number in np.delete(numbers, filled)),
    )


def _records(file: TextFile) -> Iterator[tuple[int | None, Record]]:
    for line, record in json_objects(file):
        if _is_squad(record):
            yield from ((None, row) for row in _squad_questions(file.origin, record))
        else:
            yield line, record


def _by_column(record: Record, spellings: dict[str, str]) -> Record:
    """The record with each key spelled as it first was in the file, and with None for NaN."""
    row = {}
    for key, value in record.items():
        name = spellings.setdefault(fold(key), key)
        if name != key and (name in record or name in row):  # both spellings are in one object: two columns
            name = key
        row[name] = None if isinstance(value, float) and math.isnan(value) else value
    return row


def _typed(origin: str, column: pa.ChunkedArray, kinds: set[type]) -> pa.ChunkedArray:
    """A column of strings, converted to the one type that holds all its values, if there is such a type."""
    if column_type := scalar_type(kinds):
        return column.cast(column_type)
    if kinds in ({list}, {dict}):
        with suppress(pa.ArrowException, OverflowError):  # a list of mixed types, or with a number past 64 bits
            schema = pa.unify_schemas([batch.schema for batch in _parsed(column)], promote_options="permissive")
            if "struct<>" not in str(schema.types[0]):  # Parquet cannot hold an object without keys
                return store_batches(origin, _parsed(column, schema)).column(0)
    return column


def _parsed(column: pa.ChunkedArray, schema: pa.Schema | None = None) -> Iterator[pa.RecordBatch]:
    for batch in iter_batches(pa.table({"cells": column})):
        yield pa.record_batch({"cells": [cell and json.loads(cell) for cell in batch[0].to_pylist()]}, schema)


def _is_squad(record: Record) -> bool:
    articles = record.get("data")
    return isinstance(articles, list) and any(isinstance(item, dict) and "paragraphs" in item for item in articles[:1])


def _squad_questions(origin: str, record: Record) -> Iterator[Record]:
    """One row per question, with the columns that SQuAD has on the Hub."""
    number = 0
    try:
        for article in record["data"]:
            for paragraph in article["paragraphs"]:
                for entry in paragraph["qas"]:
                    row = {"id": entry.get("id"), "question": entry["question"], "context": paragraph["context"]}
                    if "answers" in entry:
                        keys = ("text", "answer_start")
                        row["answers"] = {key: [answer[key] for answer in entry["answers"]] for key in keys}
                    number += 1
                    yield row
    except (KeyError, TypeError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(f"{origin}, question {number + 1} is not in SQuAD's layout: {problem}.") from error
