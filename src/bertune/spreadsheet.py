"""Writing records as an Excel workbook, which opens the same whatever the reader's language and number format."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell

from bertune.errors import UserError

MAX_ROWS, MAX_CHARACTERS = 2**20 - 1, 32_767  # below the header, and in a cell
# XML cannot hold these characters, so Excel spells them _xHHHH_. A text that reads so itself needs its _ spelt too.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise UserError(f"A workbook holds {MAX_ROWS:,} rows, and these are {count:,}. Write .csv or .parquet.")


def write_workbook(records: Iterable[Mapping[str, Any]], path: Path) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"
    try:
        for number, record in enumerate(records, 1):
            if number == 1:
                sheet.append([_cell(sheet, name, number) for name in record])
            sheet.append([_cell(sheet, value, number) for value in record.values()])
    finally:
        sheet.close()
    book.save(path)


def _cell(sheet: Any, value: object, number: int) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or (isinstance(value, int) and abs(value) < 10**15):  # Excel would round a longer id
        return value
    text = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, dict | list) else str(value)
    text = _UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
    if len(text) > MAX_CHARACTERS:  # openpyxl would cut it without a word
        raise UserError(f"Row {number:,} has a cell past Excel's {MAX_CHARACTERS:,} characters. Write .csv or .jsonl.")
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # and never a formula or an error
    return cell
