"""From rows of cells, as delimited text and sheets have them, to a table."""

from collections.abc import Iterator
from itertools import chain, islice

from bertune.config.schema import FileOptions
from bertune.data.files.header import extent, find_header, unique_names, usual_width
from bertune.data.files.heuristics import is_unnamed
from bertune.data.files.store import store_rows
from bertune.data.files.table import HEAD_ROWS, HEAD_SIZE, BlankRows, Row, Table, check_width, setting
from bertune.errors import UserError, counted


def read_grid(origin: str, rows: Iterator[Row], options: FileOptions, form: str, *, even: bool) -> Table:
    """The table in rows of cells. With `even`, rows must be equally long, or their cells may have shifted."""
    blanks = BlankRows()
    rows = _without_blanks(rows, blanks)
    if not (head := _take_head(rows)):
        raise UserError(f"{origin} is empty.")
    check_width(origin, max(len(cells) for _, cells in head))
    place = find_header(origin, head, options)
    (header_number, header), body = ((0, []), head) if place is None else (head[place], head[place + 1 :])
    form += ", no header" if place is None else f", header in row {header_number}"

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
            if even and len(cells) != width:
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
    if place:
        notes.append(f"{origin}: skipped {counted(place, 'row')} above the header, which is in row {header_number}.")
    if named and 0 < len(spills) < len(numbers) / 2:
        notes.append(
            f"{origin}: {counted(len(spills), 'row spills', 'rows spill')} over into unnamed columns after "
            f"{names[named - 1]!r} (first: row {spills[0]}). Those cells are not part of the text or the label."
        )

    def is_row(number: int, cells: tuple[str, ...]) -> bool:
        """Blank cells that are written out make a row. An empty line does only inside a sheet or a single column."""
        written_out = even and len(cells) >= width
        return number > header_number and (written_out or ((not even or width == 1) and number < numbers[-1]))

    blank_rows = BlankRows(row for row in zip(blanks.numbers, blanks.cells, strict=True) if is_row(*row))
    cells = table.select(range(used))
    return Table(origin, cells, numbers, form, headed=place is not None, notes=tuple(notes), blank_rows=blank_rows)


def _without_blanks(rows: Iterator[Row], blanks: BlankRows) -> Iterator[Row]:
    for row in rows:
        if extent(row[1]):
            yield row
        else:
            blanks.add(*row)


def _take_head(rows: Iterator[Row]) -> list[Row]:
    head, size = [], 0
    for row in islice(rows, HEAD_ROWS):
        head.append(row)
        size += sum(map(len, row[1])) + len(row[1])
        if size > HEAD_SIZE and len(head) > 2:
            break
    return head


def _ragged(origin: str, number: int, found: int, width: int, form: str) -> UserError:
    return UserError(
        f"{origin}, row {number} has {counted(found, 'cell')} where the table has {width} "
        f"(read as {form}). Give the row one cell a column, with double quotes around any that holds the "
        f"delimiter or a line break. If the delimiter is wrong, set {setting('delimiter')}."
    )
