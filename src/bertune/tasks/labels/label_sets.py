"""Sets of labels as people write them in one cell."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress

from bertune.data.labels import find_spreadsheet_errors, label_key, tidy
from bertune.data.lists import is_written_list, parse_list
from bertune.data.rows import Rows, list_rows
from bertune.errors import counted

SEPARATORS = "\n|;,"  # the first of these that a file has separates its labels; the others may be part of a name
RARE_SEPARATORS = "\t\uff1b\uff0c、/+& "  # these are part of a name, unless the file shows otherwise
_NO_LABEL_WORDS = {"none", "no label", "no labels", "-"}
_FLAGS = {"0": False, "0.": False, "False": False, "1": True, "1.": True, "True": True}


def find_separators(cells: Iterable[object]) -> str:
    """The characters that separate labels in these cells, in the order in which to split at them."""
    pieces = Counter(cell for cell in cells if isinstance(cell, str) and cell and not is_written_list(cell))
    found, cells_split = "", 0
    for mark in SEPARATORS + RARE_SEPARATORS:
        if not (count := sum(times for piece, times in pieces.items() if mark in piece)):
            continue
        usual = mark in SEPARATORS
        outnumbers = count >= 10 * cells_split  # then any separator found so far was a typo
        # A file that separates with | means "C/C++" and "pop rock" as names, even beside "C" and "pop".
        if (usual and not found) or ((usual or outnumbers) and _joins_labels(mark, pieces, usual and outnumbers)):
            found += mark
            cells_split += count
            whole, pieces = pieces, Counter()
            for piece, times in whole.items():
                pieces.update(dict.fromkeys(filter(None, map(str.strip, piece.split(mark))), times))
    return found


def _joins_labels(mark: str, pieces: Iterable[str], lenient: bool) -> bool:
    """Whether most of the pieces that hold the mark are made of labels that also occur elsewhere.

    "sport, news" is, if there are rows with "sport" and rows with "news". "Food, drink" is one label if there are
    none. Those rows must hold the part on its own, or if `lenient`, at least in another combination.
    """
    splits = {frozenset(filter(None, map(label_key, piece.split(mark)))) for piece in pieces}
    occurrences = Counter(part for parts in splits for part in parts)
    joined = [parts for parts in splits if len(parts) > 1]
    known = [
        all(frozenset([part]) in splits or (lenient and occurrences[part] > 1) for part in parts) for parts in joined
    ]
    return sum(known) > len(joined) / 2 if joined else mark in SEPARATORS  # the mark only trails, as in "sport,"


def split_cell(cell: object, separators: str, known: Container[str] = ()) -> list[str]:
    """A cell's labels. A name whose `label_key` is `known` is never split, even if it holds a separator."""
    if isinstance(cell, list):
        parts: Sequence[object] = cell
    elif not isinstance(cell, str) or label_key(cell) in known:
        parts = [cell]
    elif re.fullmatch(r"[\d ]+", cell):
        parts = cell.split()
    elif is_written_list(cell):
        parts = written if isinstance(written := parse_list(cell), list) else [written]
    else:
        parts = _split(cell, separators, known)
    if any(isinstance(part, list | dict) for part in parts):
        raise ValueError(f"{cell!r:.80} is not a plain list of labels.")
    labels = [label for part in parts if (label := tidy(part))]
    flags = [_FLAGS.get(label) for label in labels]
    if flags in ([False, False], [True, True]):
        raise ValueError("two flags cannot be told from the labels 0 and 1. List each row's labels instead.")
    if len(flags) > 2 and None not in flags:  # a flag for each label
        return [str(place) for place, flag in enumerate(flags) if flag]
    return labels


def _split(text: str, separators: str, known: Container[str]) -> list[str]:
    separators = "".join(mark for mark in separators if mark in text)
    if not separators or label_key(text) in known:
        return [text]
    return [label for part in text.split(separators[0]) for label in _split(part.strip(), separators[1:], known)]


def find_errors_among_labels(cells: Iterable[object]) -> set[int]:
    """The positions of the cells in which one label is a spreadsheet error, as in `sport|#N/A`."""
    positions, labels = [], []
    for position, cell in enumerate(cells):
        if re.search("#|Err:|ERR:", str(cell)):
            with suppress(ValueError):  # the task reports that cell, with its row
                labels += (parts := split_cell(cell, SEPARATORS))
                positions += [position] * len(parts)
    return {positions[index] for index in find_spreadsheet_errors(labels)}


def no_label_notes(labels: Iterable[str], origin: str) -> list[str]:
    """A note on each label, such as "none", that may have been meant as the lack of any."""
    return [
        f"{origin}: {label!r} is read as a label ({counted(count, 'row')}). "
        "If it means that no label applies, empty those cells."
        for label, count in Counter(labels).items()
        if label_key(label) in _NO_LABEL_WORDS
    ]


def separator_notes(rows: Rows, label_sets: Sequence[list[str]], declared: bool) -> list[str]:
    """A note on the separators that gave these `label_sets`, unless the file uses just one usual separator.

    Names often hold commas, so unless the names are `declared`, commas get a note if a part never occurs on its own.
    """
    split_at, comma_parts = defaultdict(list), set()
    for number, cell, labels in zip(rows.usable_numbers, rows.usable_labels, label_sets, strict=True):
        if len(labels) > 1 and isinstance(cell, str) and not is_written_list(cell) and not labels[0].isdecimal():
            names = "".join(labels)
            marks = [mark for mark in SEPARATORS + RARE_SEPARATORS if cell.count(mark) > names.count(mark)]
            for mark in [mark for mark in marks if mark != " "] or marks:
                split_at[mark].append(number)
            if "," in marks and not declared:
                comma_parts.update(labels)
    alone = {labels[0] for labels in label_sets if len(labels) == 1}
    if len(split_at) < 2 and set(split_at) <= set(SEPARATORS) and comma_parts <= alone:
        return []
    places = [
        f"at {mark!r} in {counted(len(numbers), 'cell')} ({list_rows(numbers)})" for mark, numbers in split_at.items()
    ]
    return [
        f"{rows.table.origin}: labels are split {' and '.join(places)}. "
        "If one of these is part of a label's name, give the names with data.labels=[...]."
    ]
