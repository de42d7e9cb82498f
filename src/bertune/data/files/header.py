"""Finding the header among a table's first rows."""

from collections import Counter
from collections.abc import Iterable, Sequence

from bertune.config.schema import FileOptions
from bertune.data.files.heuristics import Profile, fold, is_date, is_number, is_sentence, is_usual_name
from bertune.data.files.table import Row, setting
from bertune.errors import UserError

MAX_TITLE_ROWS = 20


def extent(cells: Sequence[str]) -> int:
    """The number of cells up to the last one that is not blank."""
    return next((len(cells) - back for back, cell in enumerate(reversed(cells)) if cell.strip()), 0)


def usual_width(rows: Sequence[Row]) -> int:
    return Counter(len(cells) for _, cells in rows).most_common(1)[0][0] if rows else 0


def profiles(rows: Sequence[Row], width: int) -> list[Profile]:
    return [Profile(cells[position] for _, cells in rows if position < len(cells)) for position in range(width)]


def unique_names(headings: Iterable[str]) -> list[str]:
    """A blank heading becomes the column's position, and a repeated one gets "(2)" after it."""
    names: dict[str, str] = {}
    copies: Counter[str] = Counter()
    for position, heading in enumerate(headings):
        name = stem = heading.strip() or str(position)
        while fold(name) in names:
            copies[stem] += 1
            name = f"{stem} ({copies[stem] + 1})"
        names[fold(name)] = name
    return list(names.values())


def given_names(options: FileOptions) -> set[str]:
    """The columns that the options give by name, rather than by position."""
    given = {fold(str(name)) for name in (options.text, options.text_pair, options.label) if name is not None}
    return {name for name in given if not name.isdecimal()}


def is_prediction_header(cells: Sequence[str]) -> bool:
    """Whether the row is like the header that `predict` writes: any names, and then those of the answer."""
    return "prediction" in cells[1:] and all(map(str.isidentifier, cells[cells.index("prediction", 1) :]))


def find_header(origin: str, head: Sequence[Row], options: FileOptions) -> int | None:
    """The header's position in `head`, or None if there is no header. Rows above a header are a title."""
    first = head[0][1]
    if is_prediction_header(first) and not any(cells[-1:] == first[-1:] for _, cells in head[1:]):
        return 0
    given = given_names(options)
    top = [[cell for cell in cells if cell.strip()] for _, cells in head[: MAX_TITLE_ROWS + 1]]
    named = [sum(is_usual_name(cell) or fold(cell) in given for cell in cells) for cells in top]
    if max(map(len, top)) == 1 and usual_width(head) == 1:
        return 0 if named[0] else None

    # Two known names make a header wherever they are. Otherwise it can only be the first full row.
    for position, count in enumerate(named):
        if count >= 2 and _is_header(origin, head, position, given, options):
            return position
    full = max(2, Counter(map(len, top[len(top) // 2 :])).most_common(1)[0][0])
    for position, cells in enumerate(top):
        is_full = len(cells) >= full
        if (is_full or len(cells) > max(1, full // 2) or named[position]) and _is_header(
            origin, head, position, given, options
        ):
            return position
        if is_full:
            break
    return None


def _is_header(origin: str, head: Sequence[Row], position: int, given: set[str], options: FileOptions) -> bool:
    """Whether the row at `position` names the columns below it, rather than being one more row of them."""
    number, cells = head[position]
    filled = [cell.strip() for cell in cells if cell.strip()]
    if len(filled) > 1 and filled == list(map(str, range(len(filled)))):  # pandas, for unnamed columns
        return True
    # Compare with equally wide rows above as well. Otherwise the last rows of a short file would all look like headers.
    above = [row for row in head[:position] if extent(row[1]) == extent(cells)]
    others = above + [row for row in head[position + 1 :] if row[1] != cells]
    columns = [pair for pair in zip(cells, profiles(others, len(cells)), strict=True) if pair[0].strip()]
    unseen = [cell for cell, column in columns if fold(cell) not in column.counts]
    known = sum(is_usual_name(cell) or fold(cell) in given for cell in unseen)
    no_sentences = not any(map(is_sentence, filled))
    if (known and no_sentences) or (known >= 2 and not above):
        return True
    if len(unseen) < len(columns) or any(
        (is_number(cell) and column.numeric) or (is_date(cell) and column.dates) for cell, column in columns
    ):
        return False
    # A word above numbers, or a new value above a few repeating ones, is unlikely to be data.
    unlike_data = any(
        column.filled and (column.numeric or column.dates or column.unique_share < 0.2) for _, column in columns
    )
    if (known and not above) or (unlike_data and no_sentences):
        return True
    much_shorter = no_sentences and any(len(cell.split()) * 2 <= column.words for cell, column in columns)
    if options.text is not None or not (unlike_data or much_shorter):
        return False
    shown = ", ".join(repr(cell[:60]) for cell in filled[:5])
    raise UserError(
        f"{origin}, row {number} may be a header or data: {shown}. Set {setting('text')} to the text "
        "column's name if it is a header, or to its position from 0 if not."
    )
