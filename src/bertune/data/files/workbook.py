"""Excel workbooks."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from bertune.config import FileOptions
from bertune.data.files.clues import is_usual_name
from bertune.data.files.header import MAX_TITLE_ROWS, extent, read_grid
from bertune.data.files.table import MAX_WORKBOOK, Row, Table, check_size
from bertune.errors import UserError, first_line


def read_workbook(origin: str, path: Path, options: FileOptions) -> Table:
    # Given a path, openpyxl would judge the file by its suffix. It warns of styles, which we do not read.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            archive = zipfile.ZipFile(file)
            if "xl/workbook.xml" not in archive.namelist():
                raise UserError(f"{origin} is a zip archive but not an xlsx workbook. Unpack it, or save it as xlsx.")
            check_size(origin, sum(member.file_size for member in archive.infolist()), MAX_WORKBOOK)
            sheet = _choose_sheet(origin, openpyxl.load_workbook(file, read_only=True, data_only=True))
            return read_grid(origin, _rows(sheet), options, f"xlsx, sheet {sheet.title!r}", even=False)
        except (zipfile.BadZipFile, SyntaxError, LookupError, ValueError, TypeError) as error:
            raise UserError(f"{origin} is a damaged workbook ({first_line(error)}). Save it again.") from error


def _choose_sheet(origin: str, book: Any) -> Any:
    """The one visible sheet that holds a table, as against notes or nothing."""

    def promise(sheet: Any) -> tuple[bool, bool, bool, bool]:
        top = [cells for _, cells in islice(_rows(sheet), MAX_TITLE_ROWS + 1)]
        named = len(top) > 1 and any(is_usual_name(cell) for cells in top for cell in cells)
        wide = sum(len(cells) > 1 for cells in top) > 1
        return bool(top), sheet.sheet_state == "visible", named, wide

    promises = {sheet.title: promise(sheet) for sheet in book.worksheets}
    best = [title for title, value in promises.items() if value == max(promises.values())]
    if len(best) > 1 and promises[best[0]][0]:
        raise UserError(
            f"{origin} has a table on each of the sheets {', '.join(map(repr, best))}. "
            "Hide the others, or save the one you want as a file of its own."
        )
    return book[best[0]]


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state too small a size, and rows past it would be lost
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = [_as_text(value) for value in values]
        if width := extent(cells):
            yield number, cells[:width]


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return "" if value is None else str(value)
