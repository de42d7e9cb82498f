"""The packed batch: every sequence's tokens end to end, with no padding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from bertune.core.sequences import Encoded


@dataclass(eq=False)
class Batch:
    """B sequences with T tokens in all. The network gives N outputs for them: one per sequence or per chosen token.

    An example is what one label applies to. Most are a single sequence, but a multiple-choice question is several.
    """

    ids: Tensor  # [T]
    segments: Tensor  # [T], 0 in the first text and 1 in the second
    positions: Tensor  # [T], from 0 in each sequence
    cu_seqlens: Tensor  # [B + 1], int32; sequence i is ids[cu_seqlens[i] : cu_seqlens[i + 1]]
    output_tokens: Tensor | None  # [N], the tokens that give outputs; None where each sequence gives one
    example_of_output: Tensor  # [N], the example that each output belongs to, from 0 in this batch
    targets: Tensor | None  # [N, ...]
    # These stay on the host, so that planning a step never waits for a GPU.
    lengths: np.ndarray  # [B]
    max_seqlen: int  # no sequence is longer
    example_indices: np.ndarray  # [B], each sequence's index in `Examples`; the sequences of one example are adjacent
    cu_outputs: np.ndarray  # [B + 1]; sequence i gives outputs[cu_outputs[i] : cu_outputs[i + 1]]

    @staticmethod
    def pack(sequences: Sequence[Encoded], example_indices: np.ndarray | None = None) -> "Batch":
        indices = np.arange(len(sequences)) if example_indices is None else example_indices
        lengths, outputs = np.array([(len(sequence.ids), sequence.output_count) for sequence in sequences]).T
        cu_seqlens = np.concatenate([[0], lengths.cumsum()])

        def concatenate(name: str, dtype: type | None = None) -> Tensor:
            return torch.from_numpy(np.concatenate([getattr(sequence, name) for sequence in sequences], dtype=dtype))

        output_tokens = None
        if sequences[0].output_tokens is not None:
            output_tokens = concatenate("output_tokens", np.int64) + torch.from_numpy(cu_seqlens[:-1].repeat(outputs))
        return Batch(
            ids=concatenate("ids", np.int64),
            segments=concatenate("segments", np.int64),
            positions=torch.from_numpy(np.arange(cu_seqlens[-1]) - cu_seqlens[:-1].repeat(lengths)),
            cu_seqlens=torch.from_numpy(cu_seqlens).int(),
            output_tokens=output_tokens,
            example_of_output=torch.from_numpy((np.diff(indices, prepend=indices[0]) != 0).cumsum().repeat(outputs)),
            targets=None if sequences[0].targets is None else concatenate("targets"),
            lengths=lengths,
            max_seqlen=int(lengths.max()),
            example_indices=indices,
            cu_outputs=np.concatenate([[0], outputs.cumsum()]),
        )

    def micro_batches(self, max_tokens: int) -> list["Batch"]:
        """Split into similar parts of up to about `max_tokens`, between examples. A batch on a GPU is not split."""
        count = -(-len(self.ids) // max_tokens)
        if count == 1 or not self.ids.is_cpu:
            return [self]
        # Each example's first sequence, and then B.
        starts = np.flatnonzero(np.diff(self.example_indices, prepend=-1, append=-1))
        ideal_cuts = np.linspace(0, len(self.ids), count + 1)[:, None]
        cuts = np.unique(np.abs(self.cu_seqlens.numpy()[starts] - ideal_cuts).argmin(1))
        return [self._slice(starts[first], starts[end], first) for first, end in pairwise(cuts)]

    def _slice(self, first: int, end: int, examples_before: int) -> "Batch":
        tokens, outputs = (
            slice(*self.cu_seqlens[[first, end]].tolist()),
            slice(self.cu_outputs[first], self.cu_outputs[end]),
        )
        return Batch(
            ids=self.ids[tokens],
            segments=self.segments[tokens],
            positions=self.positions[tokens],
            cu_seqlens=self.cu_seqlens[first : end + 1] - tokens.start,
            output_tokens=None if self.output_tokens is None else self.output_tokens[outputs] - tokens.start,
            example_of_output=self.example_of_output[outputs] - examples_before,
            targets=None if self.targets is None else self.targets[outputs],
            lengths=self.lengths[first:end],
            max_seqlen=int(self.lengths[first:end].max()),
            example_indices=self.example_indices[first:end],
            cu_outputs=self.cu_outputs[first : end + 1] - outputs.start,
        )

    def to(self, device: torch.device) -> Self:
        return self._map_tensors(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))

    def pin_memory(self) -> Self:
        return self._map_tensors(Tensor.pin_memory)

    def _map_tensors(self, function: Callable[[Tensor], Tensor]) -> Self:
        return self.with_tensors({name: function(tensor) for name, tensor in self.tensors().items()})

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def with_tensors(self, tensors: dict) -> Self:
        return replace(self, **tensors)

    def padded_view(self) -> tuple[Tensor, Tensor]:
        """The batch as if it were padded: each cell's index into the T tokens, and its attention mask. Both [B, L]."""
        index = self.cu_seqlens[:-1, None] + torch.arange(self.max_seqlen, device=self.cu_seqlens.device)
        return index.clamp(max=len(self.ids) - 1), index < self.cu_seqlens[1:, None]

    def sequence_of_token(self) -> Tensor:
        """The index of the sequence that each token is in, [T]."""
        tokens = torch.arange(len(self.ids), dtype=self.cu_seqlens.dtype, device=self.ids.device)
        return torch.searchsorted(self.cu_seqlens[1:], tokens, right=True)
