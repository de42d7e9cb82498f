"""The packed batch: every sequence's tokens end to end, with no padding."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bertune.core.sequences import Encoded


class GlobalBatch(NamedTuple):
    """The training batch over all ranks, of which a `Batch` may be one rank's part."""

    examples: int
    tokens: int
    share: float  # of the loss of its optimiser step
    scale: float  # turns this part's summed loss into its term of that step's mean


class Batch(NamedTuple):
    """B sequences of T tokens in all, which give N outputs. As a named tuple, Lightning can move it to a device."""

    ids: Tensor  # [T]
    segments: Tensor  # [T], 0 in the first text and 1 in the second
    positions: Tensor  # [T], from 0 in each sequence
    cu_seqlens: Tensor  # [B + 1], int32; sequence i is ids[cu_seqlens[i] : cu_seqlens[i + 1]]
    picks: Tensor | None  # [N], the tokens that give outputs; None where each sequence gives one
    owners: Tensor  # [N], each output's example, from 0 in this batch
    targets: Tensor | None  # [N, ...]
    # These stay on the host, so that planning a step never waits for a GPU.
    lengths: np.ndarray  # [B]
    rows: np.ndarray  # [B], each sequence's example; those of one example are neighbours
    edges: np.ndarray  # [B + 1]; sequence i gives outputs[edges[i] : edges[i + 1]]
    whole: GlobalBatch | None = None

    @classmethod
    def pack(cls, sequences: Sequence[Encoded], rows: np.ndarray | None = None) -> "Batch":
        rows = np.arange(len(sequences)) if rows is None else rows
        lengths, outputs = np.array([(len(sequence.ids), sequence.outputs) for sequence in sequences]).T
        cu_seqlens = np.concatenate([[0], lengths.cumsum()])

        def joined(name: str, dtype: Any = None) -> Any:
            parts = [getattr(sequence, name) for sequence in sequences]
            return None if parts[0] is None else torch.from_numpy(np.concatenate(parts, dtype=dtype))

        picks = joined("picks", np.int64)
        return cls(
            ids=joined("ids", np.int64),
            segments=joined("segments", np.int64),
            positions=torch.from_numpy(np.arange(cu_seqlens[-1]) - cu_seqlens[:-1].repeat(lengths)),
            cu_seqlens=torch.from_numpy(cu_seqlens).int(),
            picks=None if picks is None else picks + torch.from_numpy(cu_seqlens[:-1].repeat(outputs)),
            owners=torch.from_numpy((np.diff(rows, prepend=rows[0]) != 0).cumsum().repeat(outputs)),
            targets=joined("targets"),
            lengths=lengths,
            rows=rows,
            edges=np.concatenate([[0], outputs.cumsum()]),
        )

    def split(self, tokens: int) -> list["Batch"]:
        """As few even parts, of whole examples, as hold about `tokens` each at most. The batch must be on the CPU."""
        count = -(-len(self.ids) // tokens)
        if count == 1:
            return [self]
        firsts = np.flatnonzero(np.diff(self.rows, prepend=-1, append=-1))  # each example's, and the end
        wanted = np.linspace(0, len(self.ids), count + 1)[:, None]
        cuts = np.unique(np.abs(self.cu_seqlens.numpy()[firsts] - wanted).argmin(1))
        return [self._part(firsts[first], firsts[end], first) for first, end in pairwise(cuts)]

    def _part(self, first: int, end: int, examples_before: int) -> "Batch":
        tokens, outputs = slice(*self.cu_seqlens[[first, end]].tolist()), slice(self.edges[first], self.edges[end])
        return Batch(
            ids=self.ids[tokens],
            segments=self.segments[tokens],
            positions=self.positions[tokens],
            cu_seqlens=self.cu_seqlens[first : end + 1] - tokens.start,
            picks=None if self.picks is None else self.picks[outputs] - tokens.start,
            owners=self.owners[outputs] - examples_before,
            targets=None if self.targets is None else self.targets[outputs],
            lengths=self.lengths[first:end],
            rows=self.rows[first:end],
            edges=self.edges[first : end + 1] - outputs.start,
        )

    def moved(self, device: torch.device) -> "Batch":
        return self._with(lambda tensor: tensor.to(device))

    def pinned(self) -> "Batch":
        return self._with(Tensor.pin_memory)

    def _with(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        parts: list[Any] = [change(part) if isinstance(part, Tensor) else part for part in self]
        return Batch(*parts)

    def grid(self) -> tuple[Tensor, Tensor]:
        """The padded view: each cell's index into the T tokens, and whether the cell is real. Both [B, L]."""
        index = self.cu_seqlens[:-1, None] + torch.arange(int(self.lengths.max()), device=self.cu_seqlens.device)
        return index.clamp(max=len(self.ids) - 1), index < self.cu_seqlens[1:, None]

    def sequence_of_token(self) -> Tensor:
        """[T]"""
        tokens = torch.arange(len(self.ids), dtype=self.cu_seqlens.dtype, device=self.ids.device)
        return torch.searchsorted(self.cu_seqlens[1:], tokens, right=True)
