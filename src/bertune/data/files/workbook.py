"""Excel workbooks."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL, ReadOnlyCell
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._read_only import ReadOnlyWorksheet

from bertune.config.schema import FileOptions
from bertune.data.files.grid import read_grid
from bertune.data.files.header import MAX_TITLE_ROWS, extent, given_names
from bertune.data.files.heuristics import LABEL_NAMES, TEXT_NAMES, fold, is_usual_name, name_rank
from bertune.data.files.table import HEAD_ROWS, MAX_WORKBOOK, Row, Table, check_size, setting
from bertune.data.files.workbook_writer import Formatted
from bertune.errors import UserError, counted, first_line


class _SheetRank(NamedTuple):
    """How likely a sheet is to hold the data. Earlier fields outweigh later ones."""

    visible: bool
    given_heading: bool  # it has a column that an option names
    usual_heading: bool
    wide: bool  # it has several columns, which a sheet of notes seldom has


def read_workbook(origin: str, path: Path, options: FileOptions) -> Table:
    with _opened(origin, path) as book:
        sheet, notes = _choose_sheet(origin, book, options)
        valueless = False

        def rows() -> Iterator[Row]:
            nonlocal valueless
            for number, cells in enumerate(_cells(sheet), 1):
                valueless = valueless or any(map(_is_valueless, cells))
                yield number, _texts(cells)

        table = read_grid(origin, rows(), options, f"xlsx, sheet {sheet.title!r}", same_width=False)
        if valueless:  # only then is a second pass needed
            notes += _formula_notes(origin, path, sheet)
    title, width = sheet.title, table.cells.num_columns

    def values() -> Iterator[list[object]]:
        with _opened(origin, path) as book:
            rows = enumerate(_cells(book[title]), 1)
            for wanted in table.numbers:
                cells = next(cells for number, cells in rows if number == wanted)[:width]
                yield [*map(_value, cells), *[None] * (width - len(cells))]

    return replace(table, values=values, notes=(*notes, *table.notes))


@contextmanager
def _opened(origin: str, path: Path, formulas: bool = False) -> Iterator[openpyxl.Workbook]:
    # Given a path, openpyxl would judge the file by its suffix.
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            if "xl/workbook.xml" not in archive.namelist():
                raise UserError(f"{origin} is a zip archive but not an xlsx workbook. Unpack it, or save it as xlsx.")
            check_size(origin, sum(member.file_size for member in archive.infolist()), MAX_WORKBOOK)
            with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles that it does not know
                book = openpyxl.load_workbook(file, read_only=True, data_only=not formulas)
            yield book
        except (zipfile.BadZipFile, SyntaxError, LookupError, ValueError, TypeError) as error:
            raise UserError(f"{origin} is a damaged workbook ({first_line(error)}). Save it again.") from error


def _choose_sheet(origin: str, book: openpyxl.Workbook, options: FileOptions) -> tuple[ReadOnlyWorksheet, list[str]]:
    """The sheet that holds the data, and a note that names the others."""
    ranks, lengths, usual, given = {}, {}, {}, given_names(options)
    for sheet in book.worksheets:
        filled = filter(extent, map(_texts, _cells(sheet)))
        if top := list(islice(filled, MAX_TITLE_ROWS + 1)):
            lengths[sheet.title] = len(top) + sum(1 for _ in islice(filled, HEAD_ROWS))
            headings = [cell for cells in top[:-1] for cell in cells]
            usual[sheet.title] = list(filter(is_usual_name, headings))
            ranks[sheet.title] = _SheetRank(
                sheet.sheet_state == "visible",
                bool(given) and given <= set(map(fold, headings)),
                bool(usual[sheet.title]),
                sum(extent(cells) > 1 for cells in top) > 1,
            )
    if not ranks:
        raise UserError(f"{origin} is empty.")
    best = max(ranks, key=ranks.__getitem__)
    # A sheet that explains the labels has usual headings too, so a longer sheet without them is still a candidate.
    candidates = [
        title
        for title, other in ranks.items()
        if other == ranks[best] or (other[:2] == ranks[best][:2] and lengths[title] > lengths[best])
    ]
    # A sheet with text and label headings wins over a legend, which has no text heading and is no longer.
    with_text = [title for title in candidates if any(name_rank(name, TEXT_NAMES) for name in usual[title])]
    labelled = [lengths[title] for title in with_text if any(name_rank(name, LABEL_NAMES) for name in usual[title])]
    candidates = [title for title in candidates if title in with_text or lengths[title] > max(labelled, default=0)]
    if len(candidates) > 1:
        raise UserError(
            f"{origin} may have its data on any of the sheets {', '.join(map(repr, candidates))}. "
            f"Name its text column with {setting('text')}, hide the other sheets, or save it as a file of its own."
        )
    (best,) = candidates
    others = ", ".join(repr(title) for title in ranks if title != best)
    return book[best], [f"{origin}: read only the sheet {best!r}, and not {others}."] if others else []


def _cells(sheet: ReadOnlyWorksheet) -> Iterator[tuple[ReadOnlyCell, ...]]:
    sheet.reset_dimensions()  # some programs state too small a size, and rows past it would be lost
    rows = sheet.iter_rows()
    while True:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of features it skips, such as drop-down lists
            part = list(islice(rows, 100))
        if not part:
            return
        yield from part


def _texts(cells: tuple[ReadOnlyCell, ...]) -> list[str]:
    texts = [str(value.plain) if isinstance(value, Formatted) else value or "" for value in map(_value, cells)]
    while texts and not texts[-1]:
        texts.pop()
    return texts


def _is_valueless(cell: ReadOnlyCell) -> bool:
    """True of a cell that has only a style, and of a formula that no spreadsheet program has calculated."""
    return cell is not EMPTY_CELL and cell.value is None and cell.data_type == "n"


def _formula_notes(origin: str, path: Path, sheet: ReadOnlyWorksheet) -> list[str]:
    with _opened(origin, path, formulas=True) as book:
        lost = [
            formula.coordinate
            for row, formulas in zip(_cells(sheet), _cells(book[sheet.title]), strict=True)
            for cell, formula in zip(row, formulas, strict=True)
            if formula.data_type == "f" and _is_valueless(cell)
        ]
    if not lost:
        return []
    return [
        f"{origin}: read {counted(len(lost), 'formula')} without a saved result as blank (first: {lost[0]}). "
        "To calculate them, open the file in a spreadsheet program and save it."
    ]


def _value(cell: ReadOnlyCell) -> str | Formatted | None:
    if cell.value is None:
        return None
    return unescape(cell.value) if isinstance(cell.value, str) else Formatted(cell.value, cell.number_format)
