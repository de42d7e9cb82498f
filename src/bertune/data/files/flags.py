"""Tables with one column of flags for each label."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from bertune.data.files.clues import LABEL_NAMES, fold, is_id_name, name_rank
from bertune.data.files.columns import Column
from bertune.data.files.table import Table
from bertune.data.labels import is_written_list, tidy
from bertune.errors import UserError

FLAGS = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False, "": False}
FLAG_COLUMNS = "one column a label"  # stands in the place of the label column's name


def find_flags(table: Table) -> list[str]:
    """The columns of flags, unless another column is likelier to hold the labels."""
    columns = [Column(name, table.cells[name]) for name in table.cells.column_names]
    flags = [column.name for column in columns if _holds_flags(column)]
    return [] if any(_holds_labels(column) for column in columns if column.name not in flags) else flags


def _holds_flags(column: Column) -> bool:
    """A few odd cells do not disqualify it, so that they are refused by row and no label is quietly lost."""
    # A rare label may have no mark in the sample.
    counts = column.profile.counts or Counter(filter(None, map(tidy, column.cells.unique().to_pylist())))
    flags = sum(count for cell, count in counts.items() if fold(tidy(cell)) in FLAGS)
    return flags > 0.8 * counts.total() and not is_id_name(column.name)


def _holds_labels(column: Column) -> bool:
    cells = column.profile
    lists = sum(count for cell, count in cells.counts.items() if is_written_list(cell) or "|" in cell)
    return column.is_list or lists > cells.filled / 4 or name_rank(column.name, LABEL_NAMES[:2]) > 0


def read_flags(table: Table, labels: Sequence[str]) -> np.ndarray:
    """Which labels each row has, [rows, labels]. Other columns are ignored."""
    names = {fold(name): name for name in table.cells.column_names}
    raised = []
    for label in labels:
        if fold(label) not in names:
            raise UserError(f"{table.origin} has no column for the label {label!r}.")
        cells = table.cells[names[fold(label)]].to_pylist()
        meanings = {cell: FLAGS.get(fold(tidy(cell))) for cell in set(cells)}
        if None in (column := list(map(meanings.get, cells))):
            place = column.index(None)
            raise UserError(
                f"{table.origin}, row {table.numbers[place]}: the label {label!r} is {cells[place]!r:.40}, and not "
                "0 or 1. If that column is no label, name those that are with data.labels=[...]."
            )
        raised.append(np.array(column))
    return np.column_stack(raised)
