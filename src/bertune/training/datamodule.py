"""The one LightningDataModule."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
from lightning import LightningDataModule

from bertune.config.schema import Config
from bertune.core.batch import Batch, GlobalBatch
from bertune.data.encoding import TextEncoder
from bertune.data.sampling import RandomBatches, shard
from bertune.data.tokenized import TokenizedSplit
from bertune.tasks.corpus import Corpus
from bertune.tasks.examples import Examples


def examples_of(corpus: Corpus, name: str, encoder: TextEncoder, max_length: int | None = None) -> Examples:
    split, task = corpus.splits[name], corpus.task
    return Examples(task, encoder, TokenizedSplit(split, encoder, task.USES_SPANS), split.labels, max_length)


class TrainingBatches:
    """One rank's part of each batch. With `pin`, a thread packs and pins the next while this one is in use.

    A DataLoader would do so in a worker process, which a Ctrl-C at the terminal kills before the run is saved.
    """

    batch_sampler = None  # Lightning looks for a DataLoader's attributes

    def __init__(
        self, examples: Examples, sampler: RandomBatches, accumulate: int, rank: int, ranks: int, pin: bool
    ) -> None:
        self.examples, self.sampler, self.accumulate = examples, sampler, accumulate
        self.rank, self.ranks, self.pin = rank, ranks, pin
        self._terms = examples.task.loss_terms(examples.windows)

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Batch]:
        if not self.pin:  # on a CPU no core is free to work ahead
            yield from (pack() for pack in self._orders())
            return
        with ThreadPoolExecutor(1) as pool:
            coming = (pool.submit(lambda pack: pack().pinned(), pack) for pack in self._orders())
            for current, _ in pairwise(chain(coming, [None])):
                assert current is not None
                yield current.result()

    def _orders(self) -> Iterator[Callable[[], Batch]]:
        batches, seed = iter(self.sampler), (self.sampler.seed, self.sampler.epoch)
        while step := list(islice(batches, self.accumulate)):
            terms = max(1, int(self._terms[np.concatenate(step)].sum()))
            yield from (partial(self._pack, chosen, terms, seed) for chosen in step)

    def _pack(self, chosen: np.ndarray, step_terms: int, seed: tuple[int, int]) -> Batch:
        lengths = self.examples.lengths[chosen]
        own = chosen[shard(lengths, self.ranks) == self.rank]
        # Lightning averages over ranks and over accumulated batches, so the scale makes those into sums.
        # A rank that is dealt nothing must still take the step, on an example that counts for nothing.
        scale = self.ranks * self.accumulate / step_terms if len(own) else 0.0
        whole = GlobalBatch(len(chosen), int(lengths.sum()), float(self._terms[chosen].sum() / step_terms), scale)
        return Batch.pack(*self.examples.encode(own if len(own) else chosen[:1], seed))._replace(whole=whole)


class TextDataModule(LightningDataModule):
    def __init__(self, corpus: Corpus, encoder: TextEncoder, config: Config) -> None:
        super().__init__()
        self.corpus, self.encoder, self.accumulate = corpus, encoder, config.trainer.accumulate_grad_batches
        self.train = examples_of(corpus, "train", encoder, config.data.train_length)
        self.validation = examples_of(corpus, "validation", encoder)
        keys = corpus.splits["train"].keys[self.train.windows.rows]
        self.batches = RandomBatches(keys, config.data.batch_size, config.seed, config.trainer.limit_train_batches)

    def train_dataloader(self) -> TrainingBatches:
        trainer: Any = self.trainer
        pin = trainer.strategy.root_device.type == "cuda"
        return TrainingBatches(self.train, self.batches, self.accumulate, trainer.global_rank, trainer.world_size, pin)

    def val_dataloader(self) -> Any:
        """The examples in each of this rank's batches.

        Ranks must take equally many, so the last batch is repeated. Results are kept by example, and count once.
        """
        trainer: Any = self.trainer
        batches = trainer.lightning_module.scoring.batches()
        batches += batches[-1:] * (-len(batches) % trainer.world_size)
        return _Listed(batches[trainer.global_rank :: trainer.world_size])

    def state_dict(self) -> dict[str, Any]:
        assert self.trainer is not None
        done = self.trainer.fit_loop.epoch_loop.batch_progress.current.completed
        return {"epoch": self.batches.epoch, "batches_done": done}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.batches.epoch = state_dict["epoch"]
        self.batches.resumed_at = state_dict["epoch"], state_dict["batches_done"]


class _Listed:
    """Lightning would take a plain list for several loaders."""

    def __init__(self, batches: list[np.ndarray]) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.batches)
