"""The data loaders, and the batches that they give.

They are plain iterables, because a DataLoader's worker processes would die on Ctrl-C before the run is saved.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain, pairwise
from typing import NamedTuple

import numpy as np

from bertune.core.batch import Batch
from bertune.core.sequences import Encoded, group_by_length
from bertune.data.sampling import RandomBatches, shard
from bertune.data.splits import Split
from bertune.inference.scoring import inference_tokens
from bertune.tasks.examples import Examples


class Process(NamedTuple):
    """The process that a loader serves."""

    rank: int = 0
    world_size: int = 1
    device_type: str = "cpu"


@dataclass(eq=False)
class TrainingBatch(Batch):
    """One rank's part of a batch."""

    examples: Examples  # of the whole split
    accumulate: int  # the batches in an optimiser step, as the loader took them to be
    global_examples: int  # in the batch, over all ranks
    global_tokens: int
    step_share: float  # the batch's share of the loss of its optimiser step, which is below 1 with accumulation
    loss_scale: float  # multiplies this part's summed loss, so that the step's gradient is that of the mean loss


@dataclass(eq=False)
class EvaluationBatch(Batch):
    examples: Examples  # of the whole split
    split: Split
    sequences: list[Encoded]


@dataclass
class TrainingLoader:
    examples: Examples
    sampler: RandomBatches  # Lightning calls its `set_epoch`
    accumulate: int
    process: Process
    reshuffle: bool = True  # False repeats the first epoch's batches

    batch_sampler = None  # Lightning expects this attribute beside `sampler`

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[TrainingBatch]:
        if self.process.device_type != "cuda":  # on a CPU, no core is free to work ahead
            yield from (pack() for pack in self._pack_jobs())
            return
        with ThreadPoolExecutor(1) as pool:  # packs and pins the next batch while this one is in use
            futures = (pool.submit(lambda pack: pack().pin_memory(), pack) for pack in self._pack_jobs())
            for current, _ in pairwise(chain(futures, [None])):
                assert current is not None
                yield current.result()

    def _pack_jobs(self) -> Iterator[Callable[[], TrainingBatch]]:
        if not self.reshuffle:
            self.sampler.set_epoch(0)
        seed = self.sampler.seed, self.sampler.epoch
        terms = self.examples.task.loss_terms(self.examples.windows)  # how many each example adds to the loss
        for step in batched(self.sampler, self.accumulate):
            step_terms = max(1, int(terms[np.concatenate(step)].sum()))
            for indices in step:
                yield partial(self._pack, indices, float(terms[indices].sum() / step_terms), step_terms, seed)

    def _pack(self, indices: np.ndarray, step_share: float, step_terms: int, seed: tuple[int, int]) -> TrainingBatch:
        lengths, (rank, world_size, _) = self.examples.lengths[indices], self.process
        own = indices[shard(lengths, world_size) == rank]
        # Lightning averages over ranks and over accumulated batches. The scale turns those averages into sums.
        scale = world_size * self.accumulate / step_terms
        if not len(own):  # every rank must take every step, so this one runs an example with a weight of 0
            own, scale = indices[:1], 0.0
        packed = Batch.pack(*self.examples.encode(own, seed))
        return TrainingBatch(
            **vars(packed),
            examples=self.examples,
            accumulate=self.accumulate,
            global_examples=len(indices),
            global_tokens=int(lengths.sum()),
            step_share=step_share,
            loss_scale=scale,
        )


@dataclass
class EvaluationLoader:
    examples: Examples
    split: Split
    batches: list[np.ndarray]  # the indices of the examples in each

    @classmethod
    def by_length(cls, examples: Examples, split: Split, process: Process) -> "EvaluationLoader":
        """For scoring. Ranks need equally many batches, so the last may be repeated; its rows still count once."""
        size = inference_tokens(process.device_type)
        batches = group_by_length(examples.lengths, size, size)
        batches += batches[-1:] * (-len(batches) % process.world_size)
        return cls(examples, split, batches[process.rank :: process.world_size])

    @classmethod
    def in_order(cls, examples: Examples, split: Split, process: Process) -> "EvaluationLoader":
        """For predicting. A batch holds whole rows, in the order of the data."""
        rows = examples.windows.rows
        batch_of_row = np.bincount(rows, examples.lengths).cumsum() // inference_tokens(process.device_type)
        batches = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(batch_of_row[rows])) + 1)
        return cls(examples, split, batches[process.rank :: process.world_size])

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[EvaluationBatch]:
        for indices in self.batches:
            sequences, example_indices = self.examples.encode(indices)
            packed = Batch.pack(sequences, example_indices)
            yield EvaluationBatch(**vars(packed), examples=self.examples, split=self.split, sequences=sequences)
