"""Padding a packed batch up to one of a few shapes, since a CUDA graph can only replay the shape that it captured."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bertune.core.batch import Batch

MIN_TOKEN_STEP = 128
SEQUENCE_STEP = 8
MIN_SEQLEN = 64


def pad_to_bucket(batch: Batch) -> Batch:
    """The batch with dummy sequences at its end, on the same device. Its own outputs come first, and are unchanged.

    Padding tokens must belong to a sequence: attention leaves the others unwritten, and they could then be NaN.
    """
    tokens, sequences, outputs = len(batch.ids), len(batch.lengths), len(batch.example_of_output)
    max_seqlen = max(MIN_SEQLEN, 1 << (batch.max_seqlen - 1).bit_length())  # a power of two
    token_step = max(MIN_TOKEN_STEP, (1 << tokens.bit_length()) // 16)  # eight buckets for each doubling
    # The model may have fewer positions than `max_seqlen`, so no dummy is much longer than half of that.
    dummies = _round_up(sequences + max(1, 2 * token_step // max_seqlen), SEQUENCE_STEP) - sequences
    padding = _round_up(tokens + dummies, token_step) - tokens
    dummy_lengths = (padding + np.arange(dummies)) // dummies
    lengths = np.concatenate([batch.lengths, dummy_lengths])

    extra_outputs = dummies
    if batch.output_tokens is not None:  # round the outputs up to an eighth, a quarter, half or all of the tokens
        sizes = ((tokens + padding) // share for share in (8, 4, 2, 1))
        extra_outputs = next(size for size in sizes if size >= outputs) - outputs

    dummy_positions = np.arange(padding) - (dummy_lengths.cumsum() - dummy_lengths).repeat(dummy_lengths)
    return Batch(
        ids=_pad(batch.ids, padding),
        segments=_pad(batch.segments, padding),
        positions=torch.cat([batch.positions, send(dummy_positions, batch.ids.device)]),
        cu_seqlens=send(np.concatenate([[0], lengths.cumsum()], dtype=np.int32), batch.ids.device),
        output_tokens=None if batch.output_tokens is None else _pad(batch.output_tokens, extra_outputs),
        example_of_output=_pad(batch.example_of_output, extra_outputs, value=len(lengths) - 1),
        targets=None if batch.targets is None else _pad(batch.targets, extra_outputs),
        lengths=lengths,
        max_seqlen=max_seqlen,
        example_indices=np.concatenate([batch.example_indices, np.full(dummies, -1)]),
        cu_outputs=np.concatenate([batch.cu_outputs, np.full(dummies, outputs)]),
    )


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to a device. From pinned memory, the copy does not wait for the work that a GPU has queued."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def _pad(tensor: Tensor, rows: int, value: int = 0) -> Tensor:
    return F.pad(tensor, (0, 0) * (tensor.ndim - 1) + (0, rows), value=value)


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step
