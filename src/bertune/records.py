"""Writing records to JSON Lines, CSV, Excel and Parquet files, one at a time, such that text stays text."""

import csv
import json
import re
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from bertune.errors import UserError, first_line
from bertune.storage import replacing

# Plain data. An answer has a `prediction`; a scored record also has the row's texts and its `label`.
Record = dict[str, Any]
SUFFIXES = (".jsonl", ".csv", ".xlsx", ".parquet")
_NUMBER = re.compile(r"[+-]?[\d.,]+(e[+-]?\d+|%)?", re.IGNORECASE)
# Many readers split lines at these, terminals obey some, and UTF-8 cannot spell half a surrogate pair.
_ESCAPED = re.compile(r"[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def write_json_lines(records: Iterable[Record], file: TextIO | None = None) -> None:
    for record in records:
        line = json.dumps(record, ensure_ascii=False, default=str)
        if "NaN" in line or "Infinity" in line:  # JSON has no such numbers
            line = json.dumps(json.loads(line, parse_constant=lambda _: None), ensure_ascii=False)
        print(_ESCAPED.sub(lambda match: f"\\u{ord(match[0]):04x}", line), file=file)


def write_csv(records: Iterable[Record], file: TextIO) -> None:
    writer = csv.writer(file)
    for number, record in enumerate(records):
        if number == 0:
            writer.writerow(map(_cell, record))
        writer.writerow(map(_cell, record.values()))


def _cell(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running a text as a formula."""
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def _write_parquet(records: Iterable[Record], path: Path, schema: Any) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    remaining = iter(records)
    try:
        with pq.ParquetWriter(path, schema) as writer:
            while part := list(islice(remaining, 1024)):
                writer.write(pa.RecordBatch.from_pylist(part, schema))
    except pa.ArrowNotImplementedError as error:
        raise UserError(f"Parquet cannot hold these rows, though .jsonl can: {first_line(error)}") from error


def check_output(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise UserError(f"Cannot write {path}: the output must be a {' or '.join(SUFFIXES)} file.")


def write_records(records: Iterable[Record], path: Path, schema: Callable[[], Any] | None = None) -> None:
    """The file appears only when it is whole. For Parquet, `schema` gives the records' Arrow schema."""
    with replacing(path) as draft:
        if path.suffix.lower() == ".parquet":
            _write_parquet(records, draft, schema and schema())
        elif path.suffix.lower() == ".xlsx":
            from bertune.spreadsheet import write_workbook  # openpyxl takes longer to load than a small job to run

            write_workbook(records, draft)
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                (write_csv if path.suffix.lower() == ".csv" else write_json_lines)(records, file)
