"""The packed batch: every sequence's tokens end to end, with no padding."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Batch(NamedTuple):
    """B sequences of T tokens in all. As a named tuple, Lightning can move it to a device."""

    ids: Tensor  # [T]
    segments: Tensor  # [T], 0 in the first text and 1 in the second
    positions: Tensor  # [T], from 0 in each sequence
    bounds: Tensor  # [B + 1], int32; sequence i is ids[bounds[i] : bounds[i + 1]]
    lengths: np.ndarray  # [B], kept on the host so that planning a step never waits for a GPU
    rows: np.ndarray  # [B], each sequence's place in its split
    targets: Tensor | None = None  # [B]

    @classmethod
    def pack(cls, ids: Sequence[np.ndarray], segments: Sequence[np.ndarray], rows: np.ndarray) -> "Batch":
        lengths = np.array([len(sequence) for sequence in ids])
        bounds = np.concatenate([[0], lengths.cumsum()])
        return cls(
            ids=torch.from_numpy(np.concatenate(ids, dtype=np.int64)),
            segments=torch.from_numpy(np.concatenate(segments, dtype=np.int64)),
            positions=torch.from_numpy(np.arange(bounds[-1]) - bounds[:-1].repeat(lengths)),
            bounds=torch.from_numpy(bounds).int(),
            lengths=lengths,
            rows=rows,
        )

    def split(self, tokens: int) -> list["Batch"]:
        """As few even parts as hold about `tokens` each at most. The batch must be on the CPU."""
        count = -(-len(self.ids) // tokens)
        if count == 1:
            return [self]
        bounds = self.bounds.numpy()
        cuts = np.unique(np.abs(bounds - np.linspace(0, len(self.ids), count + 1)[:, None]).argmin(1))
        return [
            Batch(
                ids=self.ids[bounds[first] : bounds[end]],
                segments=self.segments[bounds[first] : bounds[end]],
                positions=self.positions[bounds[first] : bounds[end]],
                bounds=self.bounds[first : end + 1] - self.bounds[first],
                lengths=self.lengths[first:end],
                rows=self.rows[first:end],
                targets=None if self.targets is None else self.targets[first:end],
            )
            for first, end in pairwise(cuts)
        ]

    def moved(self, device: torch.device) -> "Batch":
        return self._with(lambda tensor: tensor.to(device))

    def pinned(self) -> "Batch":
        return self._with(Tensor.pin_memory)

    def _with(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        parts: list[Any] = [change(part) if isinstance(part, Tensor) else part for part in self]
        return Batch(*parts)

    def grid(self) -> tuple[Tensor, Tensor]:
        """The padded view: each cell's index into the T tokens, and whether the cell is real. Both [B, L]."""
        index = self.bounds[:-1, None] + torch.arange(int(self.lengths.max()), device=self.bounds.device)
        return index.clamp(max=len(self.ids) - 1), index < self.bounds[1:, None]


def group_by_length(lengths: np.ndarray, waste: int, size: int) -> list[np.ndarray]:
    """Indices of sequences in groups of like length, longest first.

    Padded to its longest member, a group holds at most `waste` tokens of padding and, unless it is a
    single sequence, at most `size` tokens.
    """
    order = np.argsort(-lengths, kind="stable")
    cuts: list[int] = []
    width = padding = tokens = 0
    for place, length in enumerate(lengths[order].tolist()):
        padding, tokens = padding + width - length, tokens + width
        if place == 0 or padding > waste or tokens > size:
            cuts.append(place)
            width, padding, tokens = length, 0, length
    return np.split(order, cuts)[1:]
