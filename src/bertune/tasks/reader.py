"""Finding a task's columns in a table, and reading its label cells."""

import pyarrow as pa

from bertune.config.schema import DataConfig, FileOptions
from bertune.data.files import Column, Columns, Need, Table, choose_columns
from bertune.data.labels import tidy
from bertune.data.rows import Rows, text_columns
from bertune.data.splits import Split
from bertune.errors import UserError

type ColumnRank = tuple[int, int] | None  # the highest is chosen; None rules a column out


class Reader:
    """Reads a text or a pair, and one label, from each row. Tasks with other kinds of rows subclass it."""

    GROUP_BY = slice(None)  # rows in which these texts are equal stay on the same side of a hold-out
    HAS_CHOICES = False
    SOURCE_SPLITS: tuple[str, ...] = ("train", "validation", "test")  # the splits of a data set that are read

    def label_rank(self, column: Column) -> ColumnRank:
        return column.label_rank()

    def columns(self, table: Table, options: FileOptions, need: Need) -> Columns:
        return choose_columns(table, options, need, label_rank=self.label_rank)

    def texts(self, table: Table, columns: Columns) -> pa.Table:
        """Only the columns of texts, for predicting."""
        return text_columns(table, columns)

    def read_label(self, cell: object) -> object:
        """The cell as `Task.labels_of` will get it, or None if the row has no label."""
        return tidy(cell) or None

    def read(self, table: Table, options: FileOptions, need: Need) -> Rows:
        if options.choices and not self.HAS_CHOICES:
            raise UserError("Columns of candidates need task=choice.")
        return Rows.of(table, self.columns(table, options, need), self.read_label, self.GROUP_BY)

    def filter_training(self, split: Split, table: Table, data: DataConfig) -> tuple[Split, list[str]]:
        """The training split without any rows that the task must not learn from, and notes on those."""
        return split, []


class SpanReader(Reader):
    def read_label(self, cell: object) -> object:
        """Spans stay as they are written, since they can be checked only together with their text."""
        return cell if tidy(cell) else None
