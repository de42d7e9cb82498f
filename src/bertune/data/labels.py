"""From labels as people write them to class names and indices."""

import ast
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from bertune.errors import UserError

MAX_CLASSES = 10_000

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?", re.ASCII)
_WHOLE = re.compile(r"\+?(-?\d+)(\.0+)?", re.ASCII)


def tidy(value: object) -> str:
    """A label's spelling without noise: `1`, `1.0` and ` 1` all give "1". A blank one gives ""."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = " ".join(str(value).split())
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def is_written_list(cell: str) -> bool:
    return cell.startswith("[") and cell.endswith("]")


def unpack(cell: str) -> Any:
    """A list or a dict that a table holds as text: JSON, or Python's spelling as pandas saves it."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(cell.strip())
    raise ValueError(f"the label {cell[:80]!r} is not valid JSON.")


def count_classes(labels: Iterable[str]) -> dict[str, int]:
    """Rows by class, in an order that does not depend on the rows' order.

    Spellings that differ only in case are one class, named by the commonest.
    """
    spellings = Counter(label for label in labels if label)
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for spelling in sorted(spellings, key=lambda label: (spellings[label], label), reverse=True):
        counts[names.setdefault(spelling.casefold(), spelling)] += spellings[spelling]
    numeric = all(_NUMBER.fullmatch(name) for name in counts)
    return {name: counts[name] for name in sorted(counts, key=float if numeric else str.casefold)}


def class_names(labels: Iterable[str], origin: str) -> list[str]:
    names = list(count_classes(labels))
    if len(names) > MAX_CLASSES:
        raise UserError(
            f"{origin} has {len(names):,} different labels, and the limit is {MAX_CLASSES:,}. "
            "If that is the wrong column, set data.label."
        )
    return names


def are_indices(labels: Iterable[str], names: Sequence[str]) -> bool:
    """Whether the labels count through the names, as 0 and 1 do through negative and positive."""
    if any(_NUMBER.fullmatch(name) for name in names):
        return False
    return {label.isascii() and label.isdigit() for label in set(labels)} == {True}


def namer(labels: Sequence[str], names: Sequence[str]) -> Callable[[str], str]:
    """A function from any of a file's `labels` to its class's name. It raises a ValueError for a stranger."""
    keys = map(str, range(len(names))) if are_indices(labels, names) else map(tidy, names)
    known = {key.casefold(): name for key, name in zip(keys, names, strict=True)}

    counting = any(map(_NUMBER.fullmatch, labels)) or names[:1] == ["LABEL_0"]
    hint = f" A file may also count them, from 0 to {len(names) - 1}, in every row." * counting

    def name_of(label: str) -> str:
        if (name := known.get(label.casefold())) is None:
            listed = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
            raise ValueError(f"the label {label[:80]!r} is not one of {listed}.{hint}")
        return name

    return name_of


def index_notes(labels: Iterable[str], names: Sequence[str], origin: str) -> list[str]:
    if not are_indices(labels, names):
        return []
    reading = ", ".join(f"{index} as {name}" for index, name in enumerate(names[:3])) + " and so on" * (len(names) > 3)
    return [f"{origin} has integers for labels: reading {reading}."]
