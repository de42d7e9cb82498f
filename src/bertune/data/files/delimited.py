"""CSV, TSV and their kin, down to one text a line."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from bertune.config import FileOptions
from bertune.data.files.clues import is_sentence, is_usual_name
from bertune.data.files.decoding import TextFile
from bertune.data.files.dialect import NO_DELIMITER, Dialect, learn_dialect, records
from bertune.data.files.header import MAX_TITLE_ROWS, extent, profiles, read_grid, usual_width
from bertune.data.files.table import HEAD_ROWS, HEAD_SIZE, MAX_COLUMNS, MAX_ROW, Table, setting
from bertune.errors import UserError

DELIMITERS = {"comma": ",", "tab": "\t", "semicolon": ";", "pipe": "|"}
SPELLINGS = DELIMITERS | {"\\t": "\t", "space": " ", "none": NO_DELIMITER}
BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_NAMES = {delimiter: name for name, delimiter in DELIMITERS.items()} | {NO_DELIMITER: "none"}


class _Fit(NamedTuple):
    """How well a delimiter explains a file. Earlier fields outweigh later ones."""

    header: bool  # it splits off a well-known heading
    labels: bool  # it splits off a column of repeating values
    share: float  # of rows that it splits into the usual number of cells
    expected: bool  # by the file's name, or a tab, which is rare in text


def read_delimited(file: TextFile, suffix: str, options: FileOptions) -> Table:
    lines = file.lines(MAX_ROW)
    head = _first_lines(lines)
    if options.delimiter is None:
        delimiter = _find_delimiter(file.origin, head[:HEAD_ROWS], BY_SUFFIX.get(suffix))
    else:
        delimiter = SPELLINGS.get(str(options.delimiter).lower(), str(options.delimiter))
        if len(delimiter) != 1 or delimiter in '"\r\n':
            raise UserError(f"{delimiter!r} is not a delimiter. Give one character, or tab, or none.")
    if delimiter == NO_DELIMITER and suffix not in BY_SUFFIX:
        dialect = Dialect(delimiter, quotes=False)
    else:
        dialect = learn_dialect(file.origin, head, delimiter)
    name = _NAMES.get(delimiter, repr(delimiter))
    form = "one column" if delimiter == NO_DELIMITER else f"{name}-separated"
    rows = records(file.origin, chain(head, lines), dialect)
    return replace(read_grid(file.origin, rows, options, f"{form}, {file.encoding_name}", even=True), delimiter=name)


def _first_lines(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line)
        if size > HEAD_SIZE or len(head) > 20 * HEAD_ROWS:
            break
    return head


def _find_delimiter(origin: str, head: Sequence[str], expected: str | None) -> str:
    present = [delimiter for delimiter in DELIMITERS.values() if any(delimiter in line for line in head)]
    fits = {delimiter: fit for delimiter in present if (fit := _fit(origin, head, delimiter, expected))}
    if not fits:
        return NO_DELIMITER
    best = [delimiter for delimiter, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1:
        raise UserError(
            f"{origin} splits equally well at each {' and at each '.join(_NAMES[one] for one in best)}. "
            f"Set {setting('delimiter')} to one of those words, or to none for one text a line."
        )
    return best[0]


def _fit(origin: str, head: Sequence[str], delimiter: str, expected: str | None) -> _Fit | None:
    """None if the delimiter is more likely punctuation in the texts."""
    rows = [row for row in records(origin, head, learn_dialect(origin, head, delimiter)) if extent(row[1])]
    start = next((place for place, (_, cells) in enumerate(rows[: MAX_TITLE_ROWS + 1]) if len(cells) > 1), None)
    if start is None:
        return None
    header = any(
        len(cells) > 1 and any(map(is_usual_name, cells)) and not any(map(is_sentence, cells))
        for _, cells in rows[start : MAX_TITLE_ROWS + 1]
    )
    if start and not header and is_usual_name(rows[0][1][0]):
        return None  # the heading of a single column
    # Lines above the first split one count against it, unless a header shows them to be a title.
    split = [row for row in rows if len(row[1]) > 1]
    width = usual_width(split)
    body = rows[start:] if header else rows
    share = sum(len(cells) == width for _, cells in body) / len(body)
    even = [row for row in split if len(row[1]) == width]
    labels = width <= MAX_COLUMNS and share > 0.5 and any(column.categorical for column in profiles(even, width))
    natural = delimiter in (expected, "\t")
    if natural:
        plausible = header or len(split) >= len(body) / 2
    elif expected:
        plausible = share > 0.5
    else:
        plausible = (header and share > 0.5) or (labels and share >= 0.9)
    return _Fit(header, labels, share, natural) if plausible else None
