"""Which examples go in which batch, and to which rank."""

from collections.abc import Iterator

import numpy as np


class RandomBatches:
    """Every example once an epoch, in an order set by the seed and the epoch alone.

    Lightning calls `set_epoch` on a loader's `sampler`, and never on its `batch_sampler`.
    """

    def __init__(self, keys: np.ndarray, batch_size: int, seed: int, limit: float = 1.0) -> None:
        """`limit` ends each epoch early: after that many batches if it is an int, and else after that share."""
        self.rows = np.argsort(keys, kind="stable")  # so that the order of the file does not matter
        self.batch_size, self.seed, self.epoch = batch_size, seed, 0
        self.resumed_at = (0, 0)  # the epoch that was broken off, and how many of its batches were done
        whole = -(-len(keys) // batch_size)
        self._count = min(whole, limit if isinstance(limit, int) else int(whole * limit))

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[np.ndarray]:
        order = np.random.default_rng([self.seed, self.epoch]).permutation(self.rows)
        epoch, done = self.resumed_at
        for number in range(done if epoch == self.epoch else 0, len(self)):
            yield order[number * self.batch_size : (number + 1) * self.batch_size]


def shard(lengths: np.ndarray, ranks: int) -> np.ndarray:
    """The rank of each example, such that all get about as many tokens: the longest goes to whoever has fewest."""
    owners, loads = np.zeros(len(lengths), int), np.zeros(ranks, int)
    for example in np.argsort(-lengths, kind="stable") if ranks > 1 else ():
        owners[example] = loads.argmin()
        loads[owners[example]] += lengths[example]
    return owners
