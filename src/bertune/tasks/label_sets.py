"""Sets of labels as people write them in one cell."""

import re

from bertune.data.labels import is_written_list, tidy, unpack

SEPARATORS = "|;,"  # the first that occurs in the training labels is the one, so names may hold the later ones
_QUOTED = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')""", re.DOTALL)


def find_separator(cells: list[str | list]) -> str | None:
    written = "".join(cell for cell in cells if isinstance(cell, str) and not is_written_list(cell))
    return next((mark for mark in SEPARATORS if mark in written), None)


def split_cell(cell: str | list, separator: str | None) -> list[str]:
    parts = cell
    if isinstance(cell, str):
        if is_written_list(cell):  # as JSON, Python or NumPy spells it, the last without commas
            parts = list(map(unpack, _QUOTED.findall(cell))) or re.split(r"[,\s]", cell[1:-1])
        else:
            parts = cell.split() if re.fullmatch(r"[\d ]+", cell) else re.split(f"[{separator or SEPARATORS}]", cell)
    labels = [label for part in parts if (label := tidy(part))]
    if labels in (["0", "0"], ["1", "1"]):
        raise ValueError("two flags cannot be told from the labels 0 and 1. List each row's labels instead.")
    if len(labels) > 2 and set(labels) <= {"0", "1"}:  # a flag for each label
        return [str(place) for place, flag in enumerate(labels) if flag == "1"]
    return labels
