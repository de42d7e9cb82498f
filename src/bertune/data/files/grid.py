"""Building a table from rows of strings, which come from delimited text or from a workbook's sheet."""

from collections.abc import Iterator
from itertools import chain

from bertune.config.schema import FileOptions
from bertune.data.files.header import extent, find_header, unique_names, usual_width
from bertune.data.files.heuristics import is_unnamed
from bertune.data.files.store import store_rows
from bertune.data.files.table import HEAD_ROWS, BlankRows, Row, Table, check_width, setting, take_head
from bertune.errors import UserError, counted


def read_grid(origin: str, rows: Iterator[Row], options: FileOptions, form: str, *, same_width: bool) -> Table:
    """With `same_width`, a row of another width is an error, since its cells may be in the wrong columns."""
    blanks = BlankRows()
    rows = _without_blanks(rows, blanks)
    if not (head := take_head(rows, lambda row: sum(map(len, row[1])) + len(row[1]), HEAD_ROWS)):
        raise UserError(f"{origin} is empty.")
    check_width(origin, max(len(cells) for _, cells in head))
    position = find_header(origin, head, options)
    (header_number, header), body = ((0, []), head) if position is None else (head[position], head[position + 1 :])
    form += ", no header" if position is None else f", header in row {header_number}"

    width = usual_width(body)
    # The header sets the width, unless it differs from the rows only by delimiters at the ends of lines.
    if header and (width < extent(header) or any(extent(cells) > len(header) for _, cells in body)):
        width = len(header)
    names = unique_names(header + [""] * (width - len(header)))
    used = extent(header)
    named = max((column + 1 for column, name in enumerate(names) if not is_unnamed(name)), default=None)
    spills = []  # the rows with cells past the last named column

    def checked() -> Iterator[tuple[int, dict[str, str]]]:
        nonlocal used
        for number, cells in chain(body, rows):
            if same_width and len(cells) != width:
                raise _ragged(origin, number, len(cells), width, form)
            if cells == header and width > 1:
                raise UserError(f"{origin}, row {number} repeats the header. Remove that row.")
            if len(cells) > used:
                used = max(used, extent(cells))
            if named and len(cells) > named and extent(cells) > named:
                spills.append(number)
            if len(cells) > len(names):
                names[:] = unique_names(names + [""] * (len(cells) - len(names)))
            yield number, dict(zip(names, cells + [""] * (len(names) - len(cells)), strict=True))

    table, numbers = store_rows(origin, checked())
    notes = []
    if position:
        notes.append(f"{origin}: skipped {counted(position, 'row')} above the header, which is in row {header_number}.")
    if named and 0 < len(spills) < len(numbers) / 2:
        notes.append(
            f"{origin}: {counted(len(spills), 'row spills', 'rows spill')} over into unnamed columns after "
            f"{names[named - 1]!r} (first: row {spills[0]}). Those cells are not part of the text or the label."
        )

    def is_row(number: int, cells: tuple[str, ...]) -> bool:
        """Whether a blank line is a row: always if written out as `,,`, and else only within a sheet or one column."""
        written_out = same_width and len(cells) >= width
        return number > header_number and (written_out or ((not same_width or width == 1) and number < numbers[-1]))

    blank_rows = BlankRows(row for row in zip(blanks.numbers, blanks.cells, strict=True) if is_row(*row))
    cells = table.select(range(used))
    return Table(origin, cells, numbers, form, headed=position is not None, notes=tuple(notes), blank_rows=blank_rows)


def _without_blanks(rows: Iterator[Row], blanks: BlankRows) -> Iterator[Row]:
    for row in rows:
        if extent(row[1]):
            yield row
        else:
            blanks.add(*row)


def _ragged(origin: str, number: int, found: int, width: int, form: str) -> UserError:
    return UserError(
        f"{origin}, row {number} has {counted(found, 'cell')} where the table has {width} "
        f"(read as {form}). Give the row one cell per column, with double quotes around any that holds the "
        f"delimiter or a line break. If the delimiter is wrong, set {setting('delimiter')}."
    )
