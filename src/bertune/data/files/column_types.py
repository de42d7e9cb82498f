"""Giving each column one plain Arrow type, even where each cell has its own, as in JSON and workbooks."""

import json
from datetime import date, datetime

import pyarrow as pa


class _LongInteger:
    """Stands for the type of an integer that a float would round, such as a tweet's id."""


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
    """The Arrow type that holds values of all these kinds exactly, or None if they must stay text."""
    return next((column_type for held, column_type in _TYPES if kinds and kinds <= held), None)


def decoded(array: pa.Array) -> pa.Array:
    """The array without dictionary encoding, and without Polars' string views, from which Arrow cannot `take` rows."""
    if pa.types.is_dictionary(array.type):
        return decoded(array.dictionary).take(array.indices)
    plain = {pa.string_view(): pa.large_string(), pa.large_list(pa.string_view()): pa.large_list(pa.large_string())}
    return array.cast(plain[array.type]) if array.type in plain else array


def cell_text(value: object) -> str:
    """The value as a cell of a text column. Lists and dicts are written as JSON."""
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)
