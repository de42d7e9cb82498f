"""Tables that a Python caller passes: a pandas DataFrame, a `datasets.Dataset`, or an Arrow or Polars table."""

import json
import sys
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bertune.core.storage import replacing
from bertune.data.files.column_types import cell_text, decoded, kind_of, scalar_type
from bertune.data.files.header import unique_names
from bertune.data.files.store import string_array
from bertune.data.files.table import Table
from bertune.errors import UserError, first_line

if TYPE_CHECKING:
    import datasets
    import pandas


def _is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` without the slow import: if the module is not loaded, no value is of its classes."""
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in classes)


def is_frame(value: object) -> bool:
    """Whether `value` is a table to pass to `as_table`. A single column, such as a Series, is not."""
    if _is_instance(value, "datasets", "Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict"):
        return True
    is_column = hasattr(type(value), "dtype") or isinstance(value, pa.ChunkedArray)
    return _is_instance(value, "pandas", "DataFrame") or (hasattr(value, "__arrow_c_stream__") and not is_column)


def as_table(frame: object, origin: str, named: bool = True) -> Table:
    """The frame's rows, numbered by position from 0. An index is ignored. `origin` names the frame in messages.

    With `named`, a Dataset's class indices become its class names, and its -1 for "no label" becomes a blank.
    """
    if not is_frame(frame):
        raise UserError(f"{origin} must be a DataFrame, a Dataset or an Arrow table, not a {type(frame).__name__}.")
    if _is_instance(frame, "datasets", "DatasetDict", "IterableDatasetDict"):
        raise UserError(f'{origin} holds several splits. Pass one of them, as in dataset["train"].')
    if _is_instance(frame, "datasets", "IterableDataset"):
        raise UserError(f"{origin} is streamed. Load it without streaming=True, or use Dataset.from_list(list(rows)).")

    classes: dict[str, list[str]] = {}
    if _is_instance(frame, "datasets", "Dataset"):
        cells, classes = _dataset_cells(frame, origin, named)
    else:
        cells = _pandas_cells(frame) if _is_instance(frame, "pandas", "DataFrame") else pa.table(frame)
    if not cells.num_rows or not cells.num_columns:
        raise UserError(f"{origin} has no rows of data.")
    names = unique_names(cells.column_names)
    return Table(
        origin,
        pa.Table.from_arrays(list(map(_normalized, cells.columns)), names),
        np.arange(len(cells)),
        form=type(frame).__name__,
        classes={new: classes[old] for old, new in zip(cells.column_names, names, strict=True) if old in classes},
    )


def _normalized(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in a plain type, with null in place of NaN."""
    column = pa.chunked_array(list(map(decoded, column.chunks)))
    return pc.if_else(pc.is_nan(column), None, column) if pa.types.is_floating(column.type) else column


def _dataset_cells(dataset: "datasets.Dataset", origin: str, named: bool) -> tuple[pa.Table, dict[str, list[str]]]:
    """The cells, and the class names of each column that has them."""
    if dataset.format["type"] == "custom":
        raise UserError(f"{origin} has a transform, which would be ignored. Apply it with `map` instead.")
    cells, classes = dataset.with_format("arrow")[:], {}  # unlike `dataset.data`, this follows `select` and `shuffle`
    for column, feature in dataset.features.items():
        if named and _is_instance(label := getattr(feature, "feature", feature), "datasets", "ClassLabel"):
            names, indices = dict(enumerate(label.names)), cells[column].to_pylist()
            if label is feature:
                spelled = pa.array(map(names.get, indices), pa.string())
            else:  # a list of classes in each row
                spelled = pa.array([row and list(map(names.get, row)) for row in indices], pa.list_(pa.string()))
            cells = cells.set_column(cells.column_names.index(column), column, spelled)
            classes[column] = label.names
    return cells, classes


def _pandas_cells(frame: "pandas.DataFrame") -> pa.Table:
    columns = [_pandas_column(series) for _, series in frame.items()]
    return pa.Table.from_arrays(columns, list(map(str, frame.columns)))


def _pandas_column(series: "pandas.Series") -> pa.Array | pa.ChunkedArray:
    """A column keeps its type if one type holds all its values exactly, and is text otherwise, as in a JSON file."""
    if series.dtype.name == "category":
        codes = series.cat.codes.to_numpy()
        return _pandas_column(series.cat.categories.to_series()).take(pa.array(codes, mask=codes < 0))
    if series.dtype.name != "object":
        with suppress(pa.ArrowException, TypeError, UnicodeError):
            column = pa.array(series.copy())  # a copy, or later edits to the frame would show in the table
            if not isinstance(column.type, pa.BaseExtensionType):  # periods and intervals are clearer as text
                return column
    values = [None if blank else _plain(cell) for cell, blank in zip(series, series.isna(), strict=True)]
    kinds = {kind_of(value) for value in values if value is not None}
    if (column_type := scalar_type(kinds)) or kinds in ({list}, {dict}):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):  # as for the mixed list [0, 5, "LOC"]
            return pa.array(values, column_type, from_pandas=True)
    texts = (None if value is None else cell_text(value) for value in values)
    return pa.chunked_array(list(map(string_array, batched(texts, 1000))), pa.string())  # one array holds only 2 GB


def _plain(value: object) -> object:
    """The value in Python's own types, with a list for every kind of collection."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def write_frame(table: Table, path: Path) -> None:
    """Store a table from `as_table` as an Arrow IPC file, so that a run can be resumed without its caller."""
    details = json.dumps({"origin": table.origin, "form": table.form, "classes": table.classes})
    cells = table.cells.replace_schema_metadata({"bertune": details})
    with replacing(path) as draft, pa.ipc.new_file(str(draft), cells.schema) as writer:
        writer.write_table(cells)


def read_frame(path: Path) -> Table:
    """The table that `write_frame` stored."""
    try:
        cells = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        details = json.loads(cells.schema.metadata[b"bertune"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"Cannot read the stored table {path}: {first_line(error)}") from error
    return Table(cells=cells.replace_schema_metadata(), numbers=np.arange(len(cells)), **details)
