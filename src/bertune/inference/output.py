"""Writing predictions: the input's row, plus `prediction` and `probabilities`."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from bertune.errors import UserError
from bertune.storage import replacing

Record = dict[str, Any]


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


_WRITERS = {".jsonl": write_json_lines, ".csv": write_csv}


def check_output(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise UserError(f"Cannot write {path}: the output must be a {' or '.join(_WRITERS)} file.")


def write_records(records: Iterable[Record], path: Path) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        _WRITERS[path.suffix.lower()](records, file)
