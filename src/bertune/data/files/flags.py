"""Multi-label tables with one column per label, whose cells are flags: 0 and 1, yes and no, ticks and crosses."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from bertune.data.files.columns import Column
from bertune.data.files.heuristics import LABEL_NAMES, is_id_name, name_rank
from bertune.data.files.table import Table
from bertune.data.labels import is_spreadsheet_error, label_key, listed
from bertune.data.lists import is_written_list
from bertune.errors import UserError

FLAG_COLUMNS = "one column a label"  # used as the label column's name, and stored with the model

_TICKS = set("✓✔☑✅√")
_CROSSES = set("x\u00d7✗✘❌☒")  # these mean "yes", unless the table sets them against ticks
_YES = "1 1,0 1,00 true t yes y on checked wahr ja j vrai oui verdadero verdadeiro vero waar sí si sim tak да истина 是"
_NO = "0 0,0 0,00 false f no n off unchecked falsch nein nee faux non falso onwaar não nie нет ложь 否 - ☐"
_MEANINGS = dict.fromkeys([*_YES.split(), *_TICKS, *_CROSSES], True) | dict.fromkeys([*_NO.split(), ""], False)


def _flag_key(cell: object) -> str:
    return label_key(cell).removesuffix("\ufe0f")  # the selector that draws a tick as an emoji


def _table_meanings(table: Table, named: Collection[str] = ()) -> dict[str, bool]:
    """`_MEANINGS`, but crosses mean "no" if the table has ticks and a column uses crosses as their opposite.

    Such a column has ticks itself, or has no other way of saying "no". `named` adds to the columns that were found.
    """
    names = {*table.classes.get(FLAG_COLUMNS, ()), *named}
    columns = [set(map(_flag_key, table.cells[name].unique().to_pylist())) for name in names]
    opposed = any(keys & _TICKS or False not in map(_MEANINGS.get, keys) for keys in columns if keys & _CROSSES)
    has_ticks = any(keys & _TICKS for keys in columns)
    return _MEANINGS | dict.fromkeys(_CROSSES, False) if has_ticks and opposed else _MEANINGS


def _read_cells(cells: Collection[object], meanings: dict[str, bool]) -> dict[object, bool | None]:
    """For each distinct cell: True for yes, False for no, and None if it is not a flag."""
    return {cell: meanings.get(_flag_key(cell)) for cell in set(cells)}


def _columns(table: Table) -> list[Column]:
    return [Column(name, table.cells[name]) for name in table.cells.column_names]


def find_flags(table: Table) -> list[str]:
    """The columns of flags, unless another column is likelier to hold the labels."""
    columns = _columns(table)
    # A column with a few other values still counts. Those rows then raise an error, and no label is silently dropped.
    flags = [column.name for column in columns if _share_of_flags(column) > 0.8]
    return [] if any(_holds_labels(column) for column in columns if column.name not in flags) else flags


def _share_of_flags(column: Column) -> float:
    if is_id_name(column.name) or column.is_list:
        return 0
    # A rare label may have no mark in the sample.
    counts = column.profile.counts or Counter(filter(None, map(label_key, column.cells.unique().to_pylist())))
    informative = {
        cell: count for cell, count in counts.items() if cell != "-" and not is_spreadsheet_error(cell.upper())
    }
    flags = sum(count for cell, count in informative.items() if _flag_key(cell) in _MEANINGS)
    others = sum(informative.values()) - flags
    if others == 1 and flags > 1:  # a typo or a total, which would weigh too much among a rare label's few marks
        return 1
    return flags / max(flags + others, 1)


def _holds_labels(column: Column) -> bool:
    cells = column.profile
    lists = sum(count for cell, count in cells.counts.items() if is_written_list(cell) or "|" in cell)
    return column.is_list or lists > cells.filled / 4 or name_rank(column.name, LABEL_NAMES[:2]) > 0


def unlabelled_rows(table: Table, flags: Sequence[str]) -> np.ndarray:
    """A mask of the rows that nobody has filled in: all their flags are blank, in a table that spells out each "no"."""
    blanks = np.zeros(len(table.cells), int)
    spells_out_no, meanings = True, _table_meanings(table)
    for name in flags:
        cells = table.cells[name].to_pylist()
        read = _read_cells(cells, meanings)
        blank = {cell for cell in read if not _flag_key(cell)}
        blanks += np.fromiter((cell in blank for cell in cells), bool, len(cells))
        spells_out_no &= any(meaning is False for cell, meaning in read.items() if cell not in blank)
    return (blanks == len(flags)) & spells_out_no


def read_flags(table: Table, labels: Sequence[str], positions: np.ndarray) -> np.ndarray:
    """Which labels each of the rows at `positions` has, [rows, labels]. Other columns are ignored."""
    names = {label_key(name): name for name in table.cells.column_names}
    flags, meanings = [], _table_meanings(table, [names[key] for key in map(label_key, labels) if key in names])
    for label in labels:
        if label_key(label) not in names:
            raise UserError(f"{table.origin} has no column for the label {label!r}.")
        cells = table.cells[names[label_key(label)]].take(positions).to_pylist()
        if None in (column := list(map(_read_cells(cells, meanings).get, cells))):
            invalid = column.index(None)
            raise UserError(
                f"{table.origin}, row {table.numbers[positions[invalid]]}: the label {label!r} is "
                f"{cells[invalid]!r:.40}, and not 0 or 1. "
                "If that column is not a label, list the label columns with data.labels=[...]."
            )
        flags.append(np.array(column))
    return np.column_stack(flags)


def unused_column_notes(table: Table, used: Collection[str], positions: np.ndarray) -> list[str]:
    """A note on each column that could be taken for a label, but is not among the `used` ones."""
    notes, used, meanings = [], set(map(label_key, used)), _table_meanings(table)
    for column in _columns(table):
        if label_key(column.name) in used or is_id_name(column.name) or column.is_list:
            continue
        share, sample = _share_of_flags(column), column.profile.counts
        marks_some_rows = len(sample) == 1 and not all(map(label_key, column.cells.to_pylist()))
        if share < 0.5 and len(sample) != 2 and not marks_some_rows:
            continue
        values = list(dict.fromkeys(map(label_key, column.cells.take(positions).to_pylist())))
        if share <= 0.8:
            reason = f"it holds {listed([repr(value[:20]) for value in values[:4]], 3)}, and not flags such as 0 and 1"
        elif len(set(_read_cells(values, meanings).values())) == 1:
            reason = "it says the same in every row"
        else:
            reason = "it is not one of the model's labels"
        notes.append(f"{table.origin}: left out the column {column.name!r}, because {reason}.")
    return notes
