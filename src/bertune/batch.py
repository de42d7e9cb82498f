"""The packed batch: every sequence's tokens end to end, with no padding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Batch(NamedTuple):
    """B sequences of T tokens in all. As a named tuple, torch can pin it and Lightning can move it."""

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

    def moved(self, device: torch.device) -> "Batch":
        tensors = {name: part for name, part in self._asdict().items() if isinstance(part, Tensor)}
        moved: dict[str, Any] = {name: part.to(device) for name, part in tensors.items()}
        return self._replace(**moved)

    def grid(self) -> tuple[Tensor, Tensor]:
        """The padded view: each cell's index into the T tokens, and whether the cell is real. Both [B, L]."""
        index = self.bounds[:-1, None] + torch.arange(int(self.lengths.max()), device=self.bounds.device)
        real = index < self.bounds[1:, None]
        return index * real, real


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
