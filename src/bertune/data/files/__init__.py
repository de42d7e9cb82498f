"""Reading users' files as tables, and finding their text and label columns."""

from bertune.data.files.columns import Column, Columns, Need, choose_columns
from bertune.data.files.formats import read_table
from bertune.data.files.store import iter_batches
from bertune.data.files.table import Table

__all__ = ["Column", "Columns", "Need", "Table", "choose_columns", "iter_batches", "read_table"]
