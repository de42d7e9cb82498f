"""Which rows go in which batch."""

from collections.abc import Iterator

import numpy as np
import torch

from bertune.batch import group_by_length


class RandomBatches:
    """Every row once an epoch, in an order set by the seed and the epoch alone. Heavier rows tend to come first.

    Lightning calls `set_epoch` on a loader's `sampler`, and never on its `batch_sampler`.
    """

    def __init__(self, keys: np.ndarray, batch_size: int, seed: int, weights: np.ndarray | None = None) -> None:
        self.rows = np.argsort(keys, kind="stable")  # so that the order of the file does not matter
        self.weights = None if weights is None else weights[self.rows]
        self.batch_size, self.seed, self.epoch = batch_size, seed, 0
        self.resumed_at = (0, 0)  # the epoch that was broken off, and how many of its batches were done

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return -(-len(self.rows) // self.batch_size)

    def __iter__(self) -> Iterator[np.ndarray]:
        rng = np.random.default_rng([self.seed, self.epoch])
        if self.weights is None:
            order = rng.permutation(self.rows)
        else:  # sorting exponential waiting times is drawing without replacement
            order = self.rows[np.argsort(rng.exponential(1 / self.weights))]
        epoch, done = self.resumed_at
        for start in range(done * self.batch_size if epoch == self.epoch else 0, len(order), self.batch_size):
            yield order[start : start + self.batch_size]


def scoring_batches(lengths: np.ndarray, device: torch.device) -> list[np.ndarray]:
    """Rows of like length together, in batches that fit a CPU's cache or keep a GPU busy."""
    size = 2048 if device.type == "cpu" else 16384
    return group_by_length(lengths, waste=size, size=size)
