"""A split's tokens, cached on disk under a hash of its texts and its tokenizer."""

from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bertune.core.storage import cache_folder, replacing
from bertune.core.terminal import Bar
from bertune.data.encoding import NO_SPANS, TextEncoder, Tokens
from bertune.data.splits import Split

CACHE_VERSION = 2  # raise this when cleaning or tokenising changes


def _read(path: Path) -> list[pa.ChunkedArray]:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all().columns


class TokenizedSplit:
    """`split[row]` is a list with the tokens of each of that row's texts."""

    def __init__(self, split: Split, encoder: TextEncoder, spans: bool = False) -> None:
        kind = "spans" if spans else "tokens"
        path = cache_folder() / f"{kind}-{CACHE_VERSION}-{encoder.digest}-{split.digest}.arrow"
        try:
            columns = _read(path)
        except (FileNotFoundError, pa.ArrowInvalid):  # not there yet, or damaged
            _tokenize_to(path, split, encoder, spans)
            columns = _read(path)
        self._ids, self._spans = columns[: split.source.num_columns], columns[split.source.num_columns :]
        self.lengths = np.column_stack([pc.list_value_length(column).to_numpy() for column in self._ids])

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int) -> list[Tokens]:
        spans = [column[row].values.to_numpy().reshape(-1, 2) for column in self._spans] or [NO_SPANS] * len(self._ids)
        return [Tokens(column[row].values.to_numpy(), part) for column, part in zip(self._ids, spans, strict=True)]


def _tokenize_to(path: Path, split: Split, encoder: TextEncoder, spans: bool) -> None:
    texts, names = split.texts(), split.source.column_names
    schema = pa.schema(dict.fromkeys(names + [f"{name} spans" for name in names if spans], pa.list_(pa.int32())))
    with (
        replacing(path) as draft,
        pa.ipc.new_file(str(draft), schema) as writer,
        closing(Bar("Tokenise", len(split))) as bar,
    ):
        while part := list(islice(texts, 1000)):
            columns = list(zip(*encoder.tokenize(part, spans), strict=True))
            arrays = [[tokens.ids for tokens in column] for column in columns]
            arrays += [[tokens.spans.ravel() for tokens in column] for column in columns if spans]
            writer.write(pa.record_batch(arrays, schema=schema))
            bar.advance(len(part))
