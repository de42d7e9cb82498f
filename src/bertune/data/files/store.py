"""Keeping cells in a memory-mapped temporary file, so that a table may be larger than memory."""

import mmap
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from bertune.data.files.table import MAX_CELL, MAX_FILE, MB, check_size, too_long
from bertune.errors import UserError

BATCH_BYTES = 4 * MB
CELL_OVERHEAD = 60  # what Python spends on a string beside its characters

Cells = Mapping[str, str | None]  # one row, by column name

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def release_pages() -> None:
    """Drop the stored tables' pages from resident memory. They are read from disk again when needed."""
    if hasattr(mmap, "MADV_DONTNEED"):  # Windows lacks it
        for mapping in _mappings:
            mapping.madvise(mmap.MADV_DONTNEED)


def iter_batches(cells: pa.Table) -> Iterator[pa.RecordBatch]:
    """Like `cells.to_batches()`, but resident memory does not grow with the number of rows read."""
    for batch in cells.to_batches(max_chunksize=1000):
        yield batch
        release_pages()


def store_batches(origin: str, batches: Iterable[pa.RecordBatch]) -> pa.Table:
    """One table of all the batches. Where a batch lacks a column, its cells are null."""
    ends = [0]
    with tempfile.TemporaryFile(buffering=0) as file:
        for batch in batches:
            try:
                with pa.ipc.new_stream(file, batch.schema) as writer:
                    writer.write_batch(batch)
            except OSError as error:
                raise UserError(
                    f"Cannot keep a working copy of {origin} in {tempfile.gettempdir()}: {error.strerror}. "
                    "Free some space there, or set TMPDIR to another folder."
                ) from error
            ends.append(file.tell())
            check_size(origin, ends[-1], MAX_FILE)
        if len(ends) == 1:
            raise UserError(f"{origin} has no rows of data.")
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _mappings.add(mapping)
    buffer, parts = pa.py_buffer(mapping), []
    for start, end in pairwise(ends):
        parts.append(pa.ipc.open_stream(buffer[start:end]).read_all())
        release_pages()
    return pa.concat_tables(parts, promote_options="default")


def store_rows(origin: str, rows: Iterable[tuple[int, Cells]]) -> tuple[pa.Table, np.ndarray]:
    """A table of string columns, in the order in which their names first occur, and the rows' numbers."""
    numbers = array("q")

    def batches() -> Iterator[pa.RecordBatch]:
        held: list[Cells] = []
        size = 0
        for number, row in rows:
            lengths = [len(cell) for cell in row.values() if cell]
            if max(lengths, default=0) > MAX_CELL:
                raise too_long(origin, number)
            numbers.append(number)
            held.append(row)
            size += sum(lengths) + CELL_OVERHEAD * (len(row) + 4)
            if size > BATCH_BYTES:
                yield _batch(held)
                held, size = [], 0
        if held:
            yield _batch(held)

    return store_batches(origin, batches()), np.asarray(numbers)


def _batch(rows: Sequence[Cells]) -> pa.RecordBatch:
    names = list(dict.fromkeys(name for row in rows for name in row))
    return pa.RecordBatch.from_arrays([string_array([row.get(name) for row in rows]) for name in names], names)


def string_array(cells: Sequence[str | None]) -> pa.Array:
    """`pa.array(cells)`, without the import of pandas that would double the time for a small file."""
    # Lone surrogates (half an emoji, as in a truncated tweet) become "?", because UTF-8 cannot encode them.
    encoded = [cell.encode(errors="replace") if cell else b"" for cell in cells]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    valid = np.packbits([cell is not None for cell in cells], bitorder="little")
    buffers = [pa.py_buffer(part) for part in (valid, offsets, b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers)
