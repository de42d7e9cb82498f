"""From labels as people write them to class names and indices."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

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
    if len(names) < 2:
        raise UserError(f"Every row of {origin} has the label {names[0]!r}. Training needs two classes or more.")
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
    return all(label.isascii() and label.isdigit() for label in set(labels))


def class_indices(labels: Sequence[str], names: Sequence[str], origin: str, numbers: Iterable[int]) -> list[int]:
    """Each label's place in `names`. `numbers` are the rows' numbers in `origin`, for the message."""
    keys = map(str, range(len(names))) if are_indices(labels, names) else map(tidy, names)
    index = {key.casefold(): place for place, key in enumerate(keys)}
    for label, number in zip(labels, numbers, strict=True):
        if label.casefold() not in index:
            known = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
            raise UserError(f"{origin}, row {number}: the label {label[:80]!r} is not one of {known}.")
    return [index[label.casefold()] for label in labels]
