"""Which examples go in which batch, and to which rank."""

from collections.abc import Iterator

import numpy as np

from bertune.errors import UserError


class RandomBatches:
    """Batches of example indices, shuffled in an order that depends only on the seed and the epoch.

    Pass it as a loader's `sampler`: Lightning does not call `set_epoch` on a `batch_sampler`.
    """

    def __init__(self, keys: np.ndarray, batch_size: int, seed: int, limit: float = 1.0) -> None:
        """`limit` ends each epoch early: after that many batches if it is an int, or that share if it is a float."""
        self.examples = np.argsort(keys, kind="stable")  # so that the order of the file does not matter
        self.batch_size, self.seed, self.epoch = batch_size, seed, 0
        self.resumed_at = (0, 0)  # the epoch that was interrupted, and how many of its batches were done
        batches = -(-len(keys) // batch_size)
        self._count = min(batches, limit if isinstance(limit, int) else int(batches * limit))
        if self._count < 1:
            raise UserError(f"limit_train_batches={limit} leaves no batch.")

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[np.ndarray]:
        order = np.random.default_rng([self.seed, self.epoch]).permutation(self.examples)
        epoch, done = self.resumed_at
        for number in range(done if epoch == self.epoch else 0, len(self)):
            yield order[number * self.batch_size : (number + 1) * self.batch_size]


def shard(lengths: np.ndarray, ranks: int) -> np.ndarray:
    """The rank for each example. Longest first, each goes to the rank with the fewest tokens, which balances them."""
    rank_of, loads = np.zeros(len(lengths), int), np.zeros(ranks, int)
    for example in np.argsort(-lengths, kind="stable") if ranks > 1 else ():
        rank_of[example] = loads.argmin()
        loads[rank_of[example]] += lengths[example]
    return rank_of
