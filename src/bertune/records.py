"""Writing records to JSON Lines, CSV and Parquet files, one at a time, such that text stays text."""

import csv
import json
import re
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from bertune.errors import UserError
from bertune.storage import replacing

Record = dict[str, Any]
SUFFIXES = (".jsonl", ".csv", ".parquet")


def write_json_lines(records: Iterable[Record], file: TextIO) -> None:
    for record in records:
        line = json.dumps(record, ensure_ascii=False, default=str)
        # JSON allows these raw, but many readers split lines at them and terminals obey some.
        file.write(re.sub(r"[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", line) + "\n")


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
    if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) and not re.fullmatch(r"[+-]?[\d.]+", value):
        return f"'{value}"
    return value


def _write_parquet(records: Iterable[Record], path: Path, schema: Any) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    remaining = iter(records)
    with pq.ParquetWriter(path, schema) as writer:
        while part := list(islice(remaining, 4096)):
            writer.write(pa.RecordBatch.from_pylist(part, schema))


def check_output(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise UserError(f"Cannot write {path}: the output must be a {' or '.join(SUFFIXES)} file.")


def write_records(records: Iterable[Record], path: Path, schema: Callable[[], Any] | None = None) -> None:
    """The file appears only when it is whole. For Parquet, `schema` gives the records' Arrow schema."""
    with replacing(path) as draft:
        if path.suffix.lower() == ".parquet":
            _write_parquet(records, draft, schema and schema())
            return
        with draft.open("w", encoding="utf-8", newline="") as file:
            (write_csv if path.suffix.lower() == ".csv" else write_json_lines)(records, file)
