"""Writing records as an Excel workbook, which opens the same whatever the reader's language and number format."""

import datetime
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from bertune.data.files.column_types import cell_text
from bertune.errors import UserError

MAX_ROWS = 2**20 - 1  # below the header
MAX_COLUMNS = 2**14
MAX_CHARACTERS = 32_767  # in a cell, counted in UTF-16 units, so that an emoji is two
MAX_DIGITS = 15  # Excel rounds a longer number, such as an id
FIRST_DAY = datetime.date(1900, 3, 1)  # before it, Excel's calendar is wrong or has no dates
# XML cannot hold these characters, so Excel escapes them as _xHHHH_. A literal _xHHHH needs its _ escaped too.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_ZERO_PADDED = re.compile(r"0[0 -]*0")


@dataclass(frozen=True, slots=True)
class Formatted:
    """A workbook's number, date or boolean, with the format in which its sheet shows it."""

    value: object
    number_format: str

    @property
    def plain(self) -> object:
        """The value for files without formats. A code that is shown with leading zeros, as in 00000, becomes text."""
        if isinstance(self.value, datetime.datetime) and self.value.time() == datetime.time():
            return self.value.date()
        pattern = self.number_format.replace("\\", "").replace('"', "")
        if type(self.value) is int and self.value >= 0 and _ZERO_PADDED.fullmatch(pattern):
            digits = str(self.value).zfill(pattern.count("0"))
            return pattern.replace("0", "{}").format(*digits) if len(digits) == pattern.count("0") else digits
        return self.value


def check_fits(rows: int, columns: int) -> None:
    for count, limit, what in ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns")):
        if count > limit:
            raise UserError(f"A workbook holds {limit:,} {what}, and these are {count:,}. Write .csv or .parquet.")


def write_workbook(records: Iterable[Mapping[str, object]], path: Path) -> None:
    from openpyxl import Workbook  # it takes longer to load than a small job takes to run
    from openpyxl.cell import Cell, WriteOnlyCell

    def cell_of(value: object, number: int) -> Cell | None:
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return None
        number_format = None
        if isinstance(value, Formatted):
            number_format, value = value.number_format, value.value
        if _is_number(value):
            cell = WriteOnlyCell(sheet, str(value))  # given the number, openpyxl would drop a float's last digit
            cell.data_type = "n"
        elif isinstance(value, bool) or _is_time(value) or number_format:
            cell = WriteOnlyCell(sheet, value)
        else:
            cell = WriteOnlyCell(sheet)
            cell._value = _escaped(value, number)  # the setter would cut it short, counting each escape as seven
            cell.data_type = "s"  # a string, even if it looks like a formula or an error
        if number_format:
            cell.number_format = number_format
        return cell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"
    try:
        for number, record in enumerate(records, 1):
            check_fits(number, len(record))
            if number == 1:
                sheet.append([cell_of(name, number) for name in record])
            sheet.append([cell_of(value, number) for value in record.values()])
    finally:
        sheet.close()
    book.save(path)


def _is_number(value: object) -> bool:
    """Whether it is a number that Excel holds exactly."""
    if isinstance(value, Decimal):
        return value.is_finite() and len(value.as_tuple().digits) <= MAX_DIGITS
    if isinstance(value, float):
        return math.isfinite(value)
    return type(value) is int and abs(value) < 10**MAX_DIGITS


def _is_time(value: object) -> bool:
    """Whether it is a date or time that Excel holds exactly: with no time zone, and in whole milliseconds."""
    if isinstance(value, datetime.datetime | datetime.time):
        if value.tzinfo or value.microsecond % 1000 or getattr(value, "nanosecond", 0):
            return False
        return isinstance(value, datetime.time) or value.date() >= FIRST_DAY
    return isinstance(value, datetime.date) and value >= FIRST_DAY


def _escaped(value: object, number: int) -> str:
    text = cell_text(value)
    if len(text.encode("utf-16-le", "surrogatepass")) > 2 * MAX_CHARACTERS:
        raise UserError(f"Row {number:,} has a cell past Excel's {MAX_CHARACTERS:,} characters. Write .csv or .jsonl.")
    return _UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
