"""The one LightningDataModule."""

from typing import Any

import numpy as np
import xxhash
from lightning import LightningDataModule
from torch.utils.data import DataLoader

from bertune.batch import Batch
from bertune.config import DataConfig
from bertune.data.corpus import Corpus
from bertune.data.encoding import TextEncoder
from bertune.data.sampling import RandomBatches, scoring_batches
from bertune.data.tokenized import TokenizedSplit


def _as_is(batch: Any) -> Batch:
    return batch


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

    def train_dataloader(self) -> DataLoader:
        return self._loader("train")

    def val_dataloader(self) -> DataLoader:
        return self._loader("validation")

    def test_dataloader(self) -> DataLoader:
        return self._loader("test")

    def _loader(self, name: str) -> DataLoader:
        assert self.trainer is not None
        split, device = self.splits[name], self.trainer.strategy.root_device
        sampler = self.batches if name == "train" else scoring_batches(split.lengths, device)
        # On a GPU a worker packs the coming batches while this process launches kernels.
        ahead = device.type == "cuda" and name == "train"
        return DataLoader(
            split,
            sampler=sampler,
            batch_size=None,
            collate_fn=_as_is,
            pin_memory=device.type == "cuda",
            num_workers=int(ahead),
            persistent_workers=ahead,
        )

    def state_dict(self) -> dict[str, Any]:
        assert self.trainer is not None
        done = self.trainer.fit_loop.epoch_loop.batch_progress.current.completed
        return {"epoch": self.batches.epoch, "batches_done": done}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.batches.epoch = state_dict["epoch"]
        self.batches.resumed_at = state_dict["epoch"], state_dict["batches_done"]
