"""Writing records to JSON Lines, CSV, Excel and Parquet files, one record at a time."""

import csv
import json
import re
from collections.abc import Iterable
from itertools import batched
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from bertune.core.records import Record
from bertune.data.files.column_types import cell_text
from bertune.data.files.workbook_writer import write_workbook
from bertune.errors import UserError, counted, first_line

SUFFIXES = (".jsonl", ".csv", ".xlsx", ".parquet")
# Escaped because readers take them for line breaks, terminals for control codes, or UTF-8 cannot encode them.
_ESCAPED = re.compile(r"[\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# In CSV, a leading apostrophe keeps a spreadsheet from running a text as a formula.
# A text that already looks guarded is guarded again, so that removing one apostrophe always restores it.
_FORMULA = re.compile(r"'*+(?![+-]?[\d.,]+(e[+-]?\d+|%)?\Z)\s*[=+\-@]", re.IGNORECASE)


def needs_guard(text: str) -> bool:
    """Whether the text starts as a formula does, ignoring leading apostrophes. A signed number does not count."""
    return _FORMULA.match(text) is not None


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and needs_guard(cell) else cell


def write_json_lines(records: Iterable[Record], file: TextIO | None = None) -> list[str]:
    """Returns notes on the values that had to be altered."""
    nulled = 0

    def null(_: str) -> None:
        nonlocal nulled
        nulled += 1

    for record in records:
        line = json.dumps(record, ensure_ascii=False, default=str)
        if "NaN" in line or "Infinity" in line:
            line = json.dumps(json.loads(line, parse_constant=null), ensure_ascii=False)
        print(_ESCAPED.sub(lambda match: f"\\u{ord(match[0]):04x}", line), file=file)
    return [f"JSON has no NaN or infinity, so {counted(nulled, 'number')} became null."] if nulled else []


def write_csv(records: Iterable[Record], file: TextIO) -> list[str]:
    """Returns notes on the values that had to be altered."""
    guarded = 0

    def cell(value: object) -> object:
        nonlocal guarded
        if isinstance(value, dict | list):
            return cell_text(value)
        if isinstance(value, str) and needs_guard(value):
            guarded += 1
            return f"'{value}"
        return value

    writer = csv.writer(file)
    for number, record in enumerate(records):
        if number == 0:
            writer.writerow(map(cell, record))
        writer.writerow(map(cell, record.values()))
    note = (
        f"{counted(guarded, 'cell')} got a leading apostrophe, so that no spreadsheet runs a text as a formula. "
        "bertune removes it on reading. For other programs, .xlsx, .jsonl and .parquet hold the texts unchanged."
    )
    return [note] if guarded else []


def _write_parquet(records: Iterable[Record], path: Path, schema: pa.Schema | None) -> None:
    import pyarrow.parquet as pq  # slow to import

    try:
        with pq.ParquetWriter(path, schema) as writer:
            for part in batched(records, 1024):
                writer.write(pa.RecordBatch.from_pylist(list(part), schema))
    except pa.ArrowNotImplementedError as error:
        raise UserError(f"Parquet cannot hold these rows, though .jsonl can: {first_line(error)}") from error


def check_output(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise UserError(f"Cannot write {path}: the output must be a {' or '.join(SUFFIXES)} file.")


def write_as(suffix: str, records: Iterable[Record], path: Path, schema: pa.Schema | None = None) -> list[str]:
    """Write straight to `path`, and return notes on the values that had to be altered. Parquet needs `schema`."""
    if suffix == ".parquet":
        _write_parquet(records, path, schema)
    elif suffix == ".xlsx":
        write_workbook(records, path)
    else:
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            return write_csv(records, file) if suffix == ".csv" else write_json_lines(records, file)
    return []
