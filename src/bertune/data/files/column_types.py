"""The Arrow type that holds all of a column's values exactly, in formats where each cell has its own type."""

from datetime import date, datetime

import pyarrow as pa


class _LongInteger:
    """The kind of an integer that a float would round, such as a tweet's id."""


_TYPES: list[tuple[set[type], pa.DataType]] = [
    ({bool}, pa.bool_()),
    ({int, _LongInteger}, pa.int64()),
    ({int, float}, pa.float64()),
    ({date}, pa.date32()),
    ({date, datetime}, pa.timestamp("us")),
]


def kind_of(value: object) -> type:
    if type(value) is int and abs(value) > 2**53:
        return _LongInteger if -(2**63) <= value < 2**63 else str
    return type(value)


def scalar_type(kinds: set[type]) -> pa.DataType | None:
    """None if values of these kinds must stay text."""
    return next((column_type for held, column_type in _TYPES if kinds and kinds <= held), None)
