"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bertune.data.files.column_types import decoded
from bertune.data.files.header import unique_names
from bertune.data.files.store import store_batches
from bertune.data.files.table import MAX_CELL, MAX_FILE, MB, Table, check_size, check_width, too_long
from bertune.errors import UserError, first_line


def read_parquet(origin: str, path: Path) -> Table:
    try:
        # Without `buffer_size`, a whole row group is read at once, and that is often the whole file.
        with pq.ParquetFile(path, buffer_size=MB, pre_buffer=False) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_size(origin, sum(group.total_byte_size for group in groups), MAX_FILE)
            check_width(origin, len(file.schema_arrow))
            cells = store_batches(origin, _batches(origin, file))
    except pa.ArrowException as error:
        raise UserError(f"{origin} is a damaged Parquet file: {first_line(error)}") from error
    return Table(origin, cells, np.arange(1, len(cells) + 1), "Parquet")


def _batches(origin: str, file: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
    names, first = unique_names(file.schema_arrow.names), 1
    for batch in file.iter_batches(batch_size=2000):
        columns = list(map(decoded, batch.columns))
        for column in columns:
            if column.nbytes > MAX_CELL and column.type in (pa.string(), pa.large_string()):
                lengths = [length or 0 for length in pc.utf8_length(column).to_pylist()]
                if max(lengths) > MAX_CELL:
                    raise too_long(origin, first + lengths.index(max(lengths)))
        yield pa.RecordBatch.from_arrays(columns, names)
        first += len(batch)
