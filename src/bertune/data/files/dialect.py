"""Splitting lines into cells, so that an unmatched quote never swallows the rows after it."""

import csv
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import mode
from typing import NamedTuple

from bertune.data.files.decoding import BOM
from bertune.data.files.heuristics import fold, is_number
from bertune.data.files.table import HEAD_ROWS, MAX_CELL, MAX_ROW, Row, too_long

NO_DELIMITER = "\x1f"  # the csv module needs one; this is ASCII's unit separator, which nobody types
_FIELD_LIMIT_LOCK = threading.Lock()  # the csv module has one limit on a cell's size for all threads


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quotes: bool = True  # whether a quote can enclose a cell, or is a character like any other
    padded: bool = False  # a space follows each delimiter
    width: int = 0  # the usual number of cells in lines without quotes
    familiar: frozenset[tuple[int, str]] = frozenset()  # those lines' cells, as (column, `_cell_key`)
    well_formed: bool = False  # `predict` wrote the file, so all its quotes are matched
    rare_delimiter: bool = False  # cells are not expected to hold the delimiter, as in most TSV files

    def split(self, line: str) -> list[str]:
        if not (line := line.rstrip("\r\n")):
            return []
        if self.delimiter == NO_DELIMITER:
            return [line]
        first, *others = cells = line.split(self.delimiter)
        return [first, *(cell.lstrip(" ") for cell in others)] if self.padded else cells

    def are_rows(self, lines: Sequence[str], parsed: int) -> bool:
        """Whether `lines`, which parse as one quoted row of `parsed` cells, are really a row each with stray quotes.

        They are if each line alone splits like a row, and has a value, such as a label, that other rows have too.
        """
        if self.well_formed or (len(lines) == 1 and not self.rare_delimiter):
            return False
        rows = [self.split(line) for line in lines if line.strip()]
        widths = {len(row) for row in rows}
        if len(widths) > 1 or len(rows[0]) < max(parsed, 2):
            return False
        if len(rows) == 1:
            return parsed < len(rows[0]) == self.width
        return any(
            all((position, _cell_key(cell)) in self.familiar for cell in column)
            for position, column in enumerate(zip(*rows, strict=True))
        )


class QuoteGuess(NamedTuple):
    """Lines that could be one row with a quoted cell, or a row each with stray quotes at either end."""

    numbers: range
    one_row: bool  # how they were read


def _cell_key(cell: str) -> str:
    """All numbers count as the same value."""
    return "0" if is_number(cell) else fold(cell)


def learn_dialect(origin: str, head: Sequence[str], delimiter: str) -> Dialect:
    """Detect from a file's first lines how it uses quotes and spaces."""
    split = [line for line in head if delimiter in line]
    dialect = Dialect(delimiter, padded=delimiter != "\t" and all(f"{delimiter} " in line for line in split))
    plain = [dialect.split(line) for line in split[:HEAD_ROWS] if '"' not in line]
    familiar = {(position, _cell_key(cell)) for cells in plain for position, cell in enumerate(cells) if cell.strip()}
    dialect = replace(dialect, width=mode(map(len, plain)) if plain else 0, familiar=frozenset(familiar))
    if delimiter != "\t":
        return dialect

    # Texts seldom hold tabs, so many programs write TSV with no quoting at all.
    unquoted, has_bare_quotes = replace(dialect, rare_delimiter=True), False
    guesses: list[QuoteGuess] = []
    for number, cells in records(origin, head, unquoted, guesses):
        line = head[number - 1].lstrip(BOM)
        if guesses and number in guesses[-1].numbers:
            continue  # no evidence either way
        if cells == dialect.split(line):
            has_bare_quotes |= '"' in line
        elif '""' in line or any(mark in cell for cell in cells for mark in "\t\r\n"):
            return dialect  # these quotes were needed, so the file does use quoting
    return replace(unquoted, quotes=not has_bare_quotes)


def records(
    origin: str, lines: Iterable[str], dialect: Dialect, guesses: list[QuoteGuess] | None = None
) -> Iterator[Row]:
    """Each row, with the line on which it starts. Where quotes do not pair up, they are text.

    Where they could be read either way, the reading is added to `guesses`.
    """
    source = iter(lines)
    pushed_back: deque[str] = deque()  # read in search of a closing quote, and to be read again
    number = 1

    def next_line() -> str:
        return pushed_back.popleft() if pushed_back else next(source, "")

    def following_lines(taken: list[str]) -> Iterator[str]:
        yield taken[0]
        size = 0
        while size < 2 * MAX_CELL and (line := next_line()):
            taken.append(line)
            size += len(line)
            yield line

    while line := next_line():
        if len(line) >= MAX_ROW:
            raise too_long(origin, number)
        if not dialect.well_formed:
            line = line.lstrip(BOM)  # concatenated files have several BOMs
        taken = [line]
        parsed = _unquote(following_lines(taken), dialect) if dialect.quotes and '"' in line else None
        quoted = bool(parsed and not dialect.are_rows(taken, len(parsed)))
        if parsed and len(taken) > 1 and guesses is not None:
            holds_tabs = dialect.delimiter == "\t" and all("\t" in part for part in taken if part.strip())
            if not quoted or holds_tabs:
                guesses.append(QuoteGuess(range(number, number + len(taken)), quoted))
        if parsed and quoted:
            cells = parsed
        else:
            pushed_back.extendleft(reversed(taken[1:]))
            cells, taken = dialect.split(line), [line]
        yield number, cells
        number += len(taken)


def _unquote(lines: Iterator[str], dialect: Dialect) -> list[str] | None:
    """The cells of the row that starts at the first line, or None if its quotes do not pair up."""
    with _FIELD_LIMIT_LOCK:
        previous_limit = csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
        try:
            return next(csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=dialect.padded, strict=True))
        except csv.Error:
            return None
        finally:
            csv.field_size_limit(previous_limit)
