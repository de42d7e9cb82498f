"""A split's tokens, cached on disk under a hash of its texts and its tokenizer."""

import os
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from bertune.batch import Batch
from bertune.data.corpus import Split
from bertune.data.encoding import TextEncoder
from bertune.storage import replacing
from bertune.terminal import Bar

CACHE_VERSION = 1  # raise this when cleaning or tokenising changes


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bertune")
    return Path(os.environ.get("BERTUNE_CACHE") or default).expanduser()


def _read(path: Path) -> list[pa.ChunkedArray]:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all().columns


class TokenizedSplit:
    """Indexed by an array of rows, it gives their packed batch."""

    def __init__(self, split: Split, encoder: TextEncoder, max_length: int) -> None:
        self.split, self.encoder, self.max_length = split, encoder, max_length
        self.digest = split.digest()
        path = cache_folder() / f"tokens-{CACHE_VERSION}-{encoder.digest()}-{self.digest}.arrow"
        try:
            self._columns = _read(path)
        except (FileNotFoundError, pa.ArrowInvalid):  # not there yet, or damaged
            self._tokenize_to(path)
            self._columns = _read(path)

        specials = encoder.templates[len(self._columns)].specials
        self.full_lengths = specials + sum(pc.list_value_length(column).to_numpy() for column in self._columns)
        self.lengths = np.minimum(self.full_lengths, max_length)

    def _tokenize_to(self, path: Path) -> None:
        texts = self.split.texts()
        schema = pa.schema(dict.fromkeys(self.split.source.column_names, pa.list_(pa.int32())))
        with (
            replacing(path) as draft,
            pa.ipc.new_file(str(draft), schema) as writer,
            closing(Bar("Tokenise", len(self))) as bar,
        ):
            while part := list(islice(texts, 1000)):
                columns = zip(*self.encoder.tokenize(part), strict=True)
                writer.write(pa.record_batch(list(columns), schema=schema))
                bar.advance(len(part))

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, rows: np.ndarray) -> Batch:
        tokens = [[column[row].values.to_numpy() for column in self._columns] for row in rows]
        batch = self.encoder.pack(tokens, rows, self.max_length)
        targets = self.split.targets
        return batch if targets is None else batch._replace(targets=torch.from_numpy(targets[rows]))
