"""Choosing a table's text and label columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pyarrow as pa

from bertune.config.schema import FileOptions
from bertune.data.files.heuristics import (
    LABEL_NAMES,
    TEXT_NAMES,
    Profile,
    fold,
    is_id_name,
    is_unnamed,
    name_rank,
    name_words,
)
from bertune.data.files.store import iter_batches, release_pages
from bertune.data.files.table import Table, setting
from bertune.errors import UserError

SAMPLE_RUNS, RUN_ROWS = 40, 25
MAX_LISTED = 30

Need = Literal["required", "optional", "ignored"]  # whether a table must have a label column
Rank = Callable[["Column"], tuple[int, int] | None]  # scores a column for a role; the highest wins


@dataclass(frozen=True)
class Columns:
    text: str
    text_pair: str | None
    label: str | None
    choices: list[str] | None = None

    @property
    def texts(self) -> list[str]:
        return [name for name in (self.text, self.text_pair, *(self.choices or ())) if name is not None]


@dataclass
class Column:
    name: str
    cells: pa.ChunkedArray

    @cached_property
    def profile(self) -> Profile:
        """A summary of short runs of rows from all over the table, since it may be sorted by label."""
        step = max(RUN_ROWS, len(self.cells) // SAMPLE_RUNS)
        sample = []
        for start in range(0, len(self.cells), step):
            sample += [str(cell)[:200] for cell in self.cells.slice(start, RUN_ROWS).to_pylist() if cell is not None]
            release_pages()
        return Profile(sample)

    @property
    def is_list(self) -> bool:
        return pa.types.is_list(self.cells.type) or pa.types.is_large_list(self.cells.type)

    @property
    def is_blank(self) -> bool:
        batches = iter_batches(pa.Table.from_arrays([self.cells], [self.name]))
        return not any(cell is not None and str(cell).strip() for batch in batches for cell in batch[0].to_pylist())

    @property
    def is_sparse(self) -> bool:
        """Whether most of its cells are blank."""
        return self.profile.filled < min(len(self.cells), SAMPLE_RUNS * RUN_ROWS) / 2

    def text_rank(self) -> tuple[int, int] | None:
        """How likely it holds the texts, as (tier, rank of its name); None if it cannot.

        Tier 2 is sentences or a text's name, 1 is phrases, 0 is single words, and below 0 it looks like labels.
        """
        if self.cells.type not in (pa.string(), pa.large_string()) or is_id_name(self.name):
            return None
        named, cells = name_rank(self.name, TEXT_NAMES), self.profile
        if fold(self.name) == "text":
            return 2, named
        if not cells.filled or cells.numeric or cells.dates:
            return None
        if name_rank(self.name, LABEL_NAMES[:2]):
            return -2, 0
        if not cells.categorical:
            return (2 if named or cells.words >= 3 else int(cells.words > 1)), named
        if (named and "label" not in name_words(self.name)) or cells.words > 3:
            return 1, named  # the values repeat, but their name or length suggests texts
        return -1, 0

    def label_rank(self) -> tuple[int, int] | None:
        """How likely it holds the labels, as (rank of its name, how well its cells fit); None if it cannot."""
        if is_id_name(self.name):
            return None
        named, cells = name_rank(self.name, LABEL_NAMES), self.profile
        if name_rank(self.name, LABEL_NAMES[:1]):
            return (named, 0) if cells.filled else (0, 0)
        if not cells.filled or cells.dates or pa.types.is_nested(self.cells.type):
            return None
        if cells.categorical or (named and (cells.numeric or cells.unique_share <= 0.5)):
            return (named, 2) if len(cells.counts) > 1 else (min(named, 1), 1)
        # In a handful of rows, labels may all differ. In a longer table, values that all differ are ids or texts.
        few = cells.filled <= (10 if named or not cells.numeric else 3)
        return (named, 1) if cells.words < 3 and (few or cells.unique_share < 0.8) else None


def choose_columns(
    table: Table,
    options: FileOptions,
    label: Need,
    text_rank: Rank = Column.text_rank,
    label_rank: Rank = Column.label_rank,
) -> Columns:
    """The columns that the options name, and the best-ranked column for each other role. A tie is an error."""
    text = _given(table, "text", options.text)
    pair = _given(table, "text_pair", options.text_pair)
    target = None if label == "ignored" else _given(table, "label", options.label)
    choices = [name for wanted in options.choices or () if (name := _given(table, "choices", wanted))]
    taken = [name for name in (text, pair, target, *choices) if name is not None]
    if len(set(taken)) < len(taken):
        raise UserError(f"{table.origin}: the text, its pair and the label must be different columns.")
    free = [Column(name, table.cells[name]) for name in table.cells.column_names if name not in taken]
    if table.headed and not all(is_unnamed(column.name) for column in free):  # leave out cells that spilled over
        free = [column for column in free if not (is_unnamed(column.name) and column.is_sparse)]

    if text is None:
        text = _best(table, "text", free, text_rank)
    if text is None and table.cells.num_columns == 1 and free and not pa.types.is_nested(free[0].cells.type):
        text = free[0].name
    if text is None:
        hint = " Words with tags need task=tagging." if table.form.startswith("CoNLL") else ""
        raise _column_error(table, "text", "no column looks like text", hint)
    if target is None and label != "ignored":
        others = [column for column in free if column.name != text and (label == "required" or not column.is_blank)]
        target = _best(table, "label", others, label_rank)
        if target is None and label == "required":
            raise _column_error(table, "label", "no column looks like a label")
    return Columns(text, pair, target, choices or None)


def _given(table: Table, role: str, wanted: str | None) -> str | None:
    if wanted is None:
        return None
    names, key = table.cells.column_names, fold(str(wanted))
    if wanted in names:
        return wanted
    if matches := [name for name in names if fold(name) == key]:
        return matches[0]
    if key.isdecimal() and int(key) < len(names):
        return names[int(key)]
    raise _column_error(table, role, f"there is no column {wanted!r}")


def _best(table: Table, role: str, columns: Sequence[Column], rank: Rank) -> str | None:
    ranks = {column.name: value for column in columns if (value := rank(column)) is not None}
    top = max(ranks.values(), default=None)
    tied = [column for column in columns if column.name in ranks and ranks[column.name] == top]
    best = [column.name for column in tied if not column.is_sparse] or [column.name for column in tied]
    if len(best) > 1:
        advice = f" For pairs of texts, set {setting('text_pair')} too." if role == "text" else ""
        if {"question", "context"} <= set(best):
            advice += " Questions on a context need task=qa."
        raise _column_error(table, role, f"the {role} could be {' or '.join(map(repr, best[:MAX_LISTED]))}", advice)
    return best[0] if best else None


def _column_error(table: Table, role: str, problem: str, advice: str = "") -> UserError:
    names = table.cells.column_names
    listed = [
        f"{position} {name!r}" if name != str(position) else f"{position} (holds {_example(table, position)!r})"
        for position, name in enumerate(names[:MAX_LISTED])
    ]
    more = f" and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
    form = f" (read as {table.form})" if table.form else ""
    return UserError(
        f"{table.origin}{form}: {problem}. Its columns are {', '.join(listed)}{more}. "
        f"Set {setting(role)} to a name or position.{advice}"
    )


def _example(table: Table, position: int) -> str:
    return "".join(str(cell)[:30] for cell in table.cells.column(position).slice(0, 1).to_pylist())
