"""The one LightningDataModule."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import Any

import numpy as np
import xxhash
from lightning import LightningDataModule

from bertune.batch import Batch
from bertune.config import DataConfig
from bertune.data.corpus import Corpus
from bertune.data.encoding import TextEncoder
from bertune.data.sampling import RandomBatches, scoring_batches
from bertune.data.tokenized import TokenizedSplit


class PrefetchedBatches:
    """A thread packs and pins the next batch while this one is in use.

    A DataLoader would do so in a worker process, which a Ctrl-C at the terminal kills before the run is saved.
    """

    batch_sampler = None  # Lightning looks for a DataLoader's attributes

    def __init__(self, split: TokenizedSplit, sampler: RandomBatches | list[np.ndarray], pin: bool) -> None:
        self.split, self.sampler, self.pin = split, sampler, pin

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Batch]:
        if not self.pin:  # on a CPU no core is free to work ahead
            yield from map(self.split.__getitem__, self.sampler)
            return
        with ThreadPoolExecutor(1) as pool:
            coming = (pool.submit(lambda rows: self.split[rows].pinned(), rows) for rows in self.sampler)
            for current, _ in pairwise(chain(coming, [None])):
                assert current is not None
                yield current.result()


class TextData(LightningDataModule):
    def __init__(self, corpus: Corpus, encoder: TextEncoder, config: DataConfig, seed: int) -> None:
        super().__init__()
        self.corpus, self.encoder = corpus, encoder
        self.splits = {
            name: TokenizedSplit(split, encoder, config.train_length if name == "train" else config.max_length)
            for name, split in corpus.splits.items()
        }
        weights = self.splits["train"].lengths if config.order == "long_first" else None
        self.batches = RandomBatches(corpus.splits["train"].keys, config.batch_size, seed, weights)

    def fingerprint(self) -> str:
        """Changes if any text, label or split does."""
        digest = xxhash.xxh3_128(repr(self.corpus.labels).encode())
        for part in self.splits.values():
            digest.update(part.digest.encode())
            if part.split.targets is not None:
                digest.update(part.split.targets.astype(np.int64).tobytes())
        return digest.hexdigest()

    def train_dataloader(self) -> PrefetchedBatches:
        return self._loader("train")

    def val_dataloader(self) -> PrefetchedBatches:
        return self._loader("validation")

    def test_dataloader(self) -> PrefetchedBatches:
        return self._loader("test")

    def _loader(self, name: str) -> PrefetchedBatches:
        assert self.trainer is not None
        split, device = self.splits[name], self.trainer.strategy.root_device
        sampler = self.batches if name == "train" else scoring_batches(split.lengths, device)
        return PrefetchedBatches(split, sampler, pin=device.type == "cuda")

    def state_dict(self) -> dict[str, Any]:
        assert self.trainer is not None
        done = self.trainer.fit_loop.epoch_loop.batch_progress.current.completed
        return {"epoch": self.batches.epoch, "batches_done": done}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.batches.epoch = state_dict["epoch"]
        self.batches.resumed_at = state_dict["epoch"], state_dict["batches_done"]
