"""Numbers as people write them, with either a point or a comma before the decimals."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Self


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"(?!0)\d{{1,3}}(?:[{thousands}]\d{{2,3}})*[{thousands}]\d{{3}}"  # India groups by twos
    return re.compile(rf"[+-]?(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?")


_PATTERNS = {".": _pattern(".", ", '\u2019"), ",": _pattern(",", ". '\u2019")}  # by decimal mark
_THREE_DIGITS = re.compile(r"[.,]\d{3}(?!\d)")  # every ambiguous number has this
_NOT_DIGITS = re.compile(r"[., '\u2019]")


def readings(cell: str | float) -> dict[str, float]:
    """The cell's value for each decimal mark under which it is a number: "1.200" gives {".": 1.2, ",": 1200}."""
    if not isinstance(cell, str):
        return dict.fromkeys(_PATTERNS, cell) if math.isfinite(cell) else {}
    cell, values = " ".join(cell.replace("\u2212", "-").split()), {}
    for mark, pattern in _PATTERNS.items():
        if pattern.fullmatch(cell):
            whole, point, decimals = cell.partition(mark)
            with suppress(ValueError):
                values[mark] = float(_NOT_DIGITS.sub("", whole) + ("." if point else "") + decimals)
    return {mark: value for mark, value in values.items() if math.isfinite(value)}


def is_ambiguous(values: dict[str, float]) -> bool:
    """Whether a cell's `readings` differ, as those of 1.200 and 1,200 do."""
    return len(set(values.values())) > 1


@dataclass(frozen=True)
class NumberFormat:
    """The decimal mark with which a column's ambiguous numbers, such as 1.200, are read."""

    decimal: str | None  # None if the column does not show it; ambiguous numbers are then refused
    note: str | None = None  # tells the user about the choice

    @classmethod
    def of(cls, cells: Iterable[str | float], typical: float = 0.0, semicolons: bool = False) -> Self:
        """Infer the format from a column's cells.

        `typical` is the mean of the training labels, which decides where the cells do not. `semicolons` says that the
        file is semicolon-separated, as is usual in countries that write a decimal comma.
        """
        cells = dict.fromkeys(cells)
        if not any(isinstance(cell, str) and _THREE_DIGITS.search(cell) for cell in cells):
            return cls(None)
        ambiguous: dict[str, dict[str, float]] = {}
        evidence: dict[str, str] = {}  # for each decimal mark, a cell that allows no other
        largest = 0.0
        for cell in cells:
            if is_ambiguous(values := readings(cell)):
                ambiguous[str(cell)] = values
            elif values:
                largest = max(largest, *map(abs, values.values()))
                if len(values) == 1:
                    evidence.setdefault(next(iter(values)), str(cell))
        if not ambiguous:
            return cls(None)

        example = next((cell for cell in ambiguous if "," in cell), next(iter(ambiguous)))
        values = ambiguous[example]
        sizes = {mark: fmean(abs(reading[mark]) for reading in ambiguous.values()) for mark in _PATTERNS}
        as_thousands = max(values, key=lambda mark: abs(values[mark]))
        if len(evidence) == 1:
            ((decimal, cell),) = evidence.items()
            reason = f"since another is written {cell!r}"
            if decimal == as_thousands and largest < 10:  # far likelier a decimal, typed with the other mark
                return cls(None)
        elif evidence or "," in example or largest >= 10:  # as in a column of 950 and 1.200
            return cls(None)
        elif abs(sizes[","] - abs(typical)) < abs(sizes["."] - abs(typical)):
            decimal, reason = ",", f"since the training labels average {typical:,.0f}"
        elif semicolons:
            advice = f"If it means {values[',']:g}, save the column without thousands separators."
            return cls(".", f"reading the label {example!r} as {values['.']:g}. {advice}")
        else:
            return cls(".")
        if decimal == "." and "," not in example:
            return cls(decimal)
        return cls(decimal, f"reading the label {example!r} as {values[decimal]:g}, and others like it, {reason}.")

    def read(self, cell: str | float) -> float:
        if not (values := readings(cell)):
            raise ValueError(f"the label {str(cell)[:80]!r} is not a number such as 3.5.")
        if not is_ambiguous(values):
            return next(iter(values.values()))
        if self.decimal is None:
            small, large = sorted(values.values(), key=abs)
            raise ValueError(
                f"the label {cell!r} could be {small:g} or {large:g}, and the other rows do not tell which. "
                f"Save the column without thousands separators, as {large:g}, or with four decimals, as {small:.4f}."
            )
        return values[self.decimal]
