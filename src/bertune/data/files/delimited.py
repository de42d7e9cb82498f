"""Delimited text: CSV, TSV, and files with one text per line. This module detects the delimiter."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from bertune.config.schema import FileOptions
from bertune.data.files.decoding import TextFile
from bertune.data.files.dialect import NO_DELIMITER, Dialect, QuoteGuess, learn_dialect, records
from bertune.data.files.grid import read_grid
from bertune.data.files.header import MAX_TITLE_ROWS, extent, is_prediction_header, profiles, usual_width
from bertune.data.files.heuristics import is_sentence, is_usual_name
from bertune.data.files.table import HEAD_ROWS, MAX_COLUMNS, MAX_ROW, Row, Table, setting, take_head
from bertune.data.files.writers import needs_guard, unguard
from bertune.errors import UserError, counted

DELIMITERS = {"comma": ",", "tab": "\t", "semicolon": ";", "pipe": "|"}
SPELLINGS = DELIMITERS | {"\\t": "\t", "space": " ", "none": NO_DELIMITER}
BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_NAMES = {delimiter: name for name, delimiter in DELIMITERS.items()} | {NO_DELIMITER: "none"}
_PREDICT_DIALECT = Dialect(",", well_formed=True)
_ANSWER_COLUMN = re.compile("prediction|probabilities")  # marks a file from `predict`, even an edited one
_GUARD = "the leading apostrophe that keeps a spreadsheet from running a text as a formula"


class _Fit(NamedTuple):
    """How well a delimiter explains a file. Earlier fields outweigh later ones."""

    header: bool  # it splits off a well-known heading
    labels: bool  # it splits off a column of repeating values
    share: float  # of rows that it splits into the usual number of cells
    expected: bool  # the file's suffix suggests it, or it is a tab, which is rare in text


def read_delimited(file: TextFile, suffix: str, options: FileOptions) -> Table:
    origin = file.origin
    head = take_head(file.raw_lines(MAX_ROW), len, 20 * HEAD_ROWS)  # lines, of which a row may have many
    dialect = _find_dialect(origin, head, suffix, options)
    name = _NAMES.get(dialect.delimiter, repr(dialect.delimiter))
    form = f"{'one column' if dialect.delimiter == NO_DELIMITER else f'{name}-separated'}, {file.encoding_name}"
    guesses: list[QuoteGuess] = []
    starts: Counter[str] = Counter()
    rows = _counting_formulas(records(origin, file.raw_lines(MAX_ROW), dialect, guesses), starts)
    table = read_grid(origin, rows, options, form, same_width=True)
    notes = _quote_notes(origin, guesses)

    if starts["guarded"] > starts["bare"] and any(map(_ANSWER_COLUMN.search, table.cells.column_names)):
        rows = records(origin, file.raw_lines(MAX_ROW), dialect)
        restored = ((number, list(map(unguard, cells))) for number, cells in rows)
        table = read_grid(origin, restored, options, form, same_width=True)
        notes.append(f"{origin}: removed from {counted(starts['guarded'], 'cell')} {_GUARD}.")
    elif starts["guarded"] and not starts["bare"]:
        notes.append(
            f"{origin}: kept in {counted(starts['guarded'], 'cell')} what may be {_GUARD}. "
            "If bertune wrote the file, keep a column with 'prediction' in its name, and they are removed."
        )
    guessed = options.delimiter is None and suffix not in BY_SUFFIX and not table.headed
    if guessed and dialect.delimiter in ",;" and _is_spaced(head, dialect.delimiter):
        notes.append(
            f"{origin}: split each line into columns at its {name}s. "
            f"If they are punctuation, set {setting('delimiter')} to none."
        )
    return replace(table, delimiter=name, notes=(*table.notes, *notes))


def _counting_formulas(rows: Iterator[Row], starts: Counter[str]) -> Iterator[Row]:
    """Count the cells that start as a formula does: "guarded" by an apostrophe, or "bare"."""
    for row in rows:
        for cell in row[1]:
            if not cell[:1].isalnum() and needs_guard(cell):
                starts["guarded" if cell.startswith("'") else "bare"] += 1
        yield row


def _quote_notes(origin: str, guesses: Sequence[QuoteGuess]) -> list[str]:
    readings = {
        True: "one row, with tabs and line breaks inside a quoted cell",
        False: "a row each, with the quotes as part of their texts",
    }
    return [
        f"{origin}: quotes can be read in two ways in {counted(len(ranges), 'place')}. "
        f"Lines {ranges[0][0]} to {ranges[0][-1]} were read as {reading}. If that is wrong, save the table as xlsx."
        for one_row, reading in readings.items()
        if (ranges := [guess.numbers for guess in guesses if guess.one_row == one_row])
    ]


def _find_dialect(origin: str, head: Sequence[str], suffix: str, options: FileOptions) -> Dialect:
    given = None if options.delimiter is None else SPELLINGS.get(options.delimiter.lower(), options.delimiter)
    if given is not None and (len(given) != 1 or given in '"\r\n'):
        raise UserError(f"{given!r} is not a delimiter. Give one character, or tab, or none.")
    if given in (None, ",") and _is_predictions(origin, head):
        return _PREDICT_DIALECT
    delimiter = given or _find_delimiter(origin, head[:HEAD_ROWS], suffix)
    if delimiter == NO_DELIMITER and suffix not in BY_SUFFIX:
        return Dialect(delimiter, quotes=False)
    return learn_dialect(origin, head, delimiter)


def _is_predictions(origin: str, head: Sequence[str]) -> bool:
    """Whether `predict` wrote the file, in which case nothing about it needs guessing."""
    _, cells = next(records(origin, head, _PREDICT_DIALECT), (0, []))
    return is_prediction_header(cells) and any(line.endswith(f",{cells[-1]}\r\n") for line in head)


def _find_delimiter(origin: str, head: Sequence[str], suffix: str) -> str:
    expected = BY_SUFFIX.get(suffix)
    present = [delimiter for delimiter in DELIMITERS.values() if any(delimiter in line for line in head)]
    fits = {delimiter: fit for delimiter in present if (fit := _fit(origin, head, delimiter, expected))}
    if not fits:
        return NO_DELIMITER
    best = [delimiter for delimiter, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1:
        raise UserError(
            f"{origin} splits equally well at each {' and at each '.join(_NAMES[mark] for mark in best)}. "
            f"Set {setting('delimiter')} to one of those words, or to none for one text a line."
        )
    return best[0]


def _fit(origin: str, head: Sequence[str], delimiter: str, expected: str | None) -> _Fit | None:
    """How well the delimiter splits the first lines. None if it is more likely punctuation in the texts."""
    rows = [row for row in records(origin, head, learn_dialect(origin, head, delimiter)) if extent(row[1])]
    start = next((position for position, (_, cells) in enumerate(rows[: MAX_TITLE_ROWS + 1]) if len(cells) > 1), None)
    if start is None:
        return None
    header = any(
        len(cells) > 1 and any(map(is_usual_name, cells)) and not any(map(is_sentence, cells))
        for _, cells in rows[start : MAX_TITLE_ROWS + 1]
    )
    if start and not header and is_usual_name(rows[0][1][0]):
        return None  # the heading of a single column
    # Leading lines without the delimiter count against it, unless a header below shows that they are a title.
    split = [row for row in rows if len(row[1]) > 1]
    width = usual_width(split)
    body = rows[start:] if header else rows
    share = sum(len(cells) == width for _, cells in body) / len(body)
    even = [row for row in split if len(row[1]) == width]
    columns = profiles(even, width) if width <= MAX_COLUMNS and share > 0.5 else []
    labels = any(column.categorical for column in columns)
    is_expected = delimiter in (expected, "\t")
    if is_expected:
        plausible = header or len(split) >= len(body) / 2
    elif expected or header:
        plausible = share > 0.5
    elif _is_spaced(head, delimiter):
        # Clauses of sentences can repeat too. So labels must be short, and be on every line or end nearly every line.
        short = any(column.categorical and column.words <= 2 for column in columns)
        last = share >= 0.9 and labels and columns[-1].categorical and columns[-1].words == 1
        plausible = (short and share == 1) or last
    else:
        plausible = labels and share >= 0.9
    return _Fit(header, labels, share, is_expected) if plausible else None


def _is_spaced(head: Sequence[str], delimiter: str) -> bool:
    """Whether the delimiter is followed by a space throughout most lines, as punctuation is."""
    lines = [line.rstrip() + " " for line in head if delimiter in line]
    return sum(line.count(delimiter) == line.count(f"{delimiter} ") for line in lines) > len(lines) / 2
