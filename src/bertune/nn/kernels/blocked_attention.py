"""Attention for CPUs: sequences of similar length share a block, and a block stays in cache while in use."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bertune.core.sequences import group_by_length
from bertune.nn.kernels.dropout import dropout_signs

# Block widths are multiples of this. It suits the vector units and bounds the shapes that oneDNN compiles.
WIDTH_STEP = 16
MAX_BLOCK_PADDING = 64  # this many padding tokens cost about as much as one more block
BLOCK_TOKENS = 512


class BlockLayout:
    """Moves one batch's [T, heads, D] tensors to and from blocks of [sequences * heads, width, D]."""

    def __init__(self, lengths: np.ndarray, heads: int) -> None:
        starts, widths = lengths.cumsum() - lengths, -(-lengths // WIDTH_STEP) * WIDTH_STEP
        self.heads = heads
        self.widths: list[int] = []
        self.masks: list[Tensor] = []  # -inf at the padding among a block's last keys: [sequences * heads, 1, last]
        sources, reals = [], []
        for group in group_by_length(widths, MAX_BLOCK_PADDING, BLOCK_TOKENS):
            positions, length = np.arange(widths[group[0]]), lengths[group, None, None]
            token = starts[group, None, None] + np.minimum(positions, length - 1)  # padding repeats the last token
            source = token * heads + np.arange(heads)[:, None]  # [sequences, heads, width]
            real = np.broadcast_to(positions < length, source.shape).reshape(-1, 1, len(positions))
            self.widths.append(len(positions))
            self.masks.append(torch.from_numpy(np.where(real[..., length.min() :], 0, -np.inf)))
            sources.append(source.ravel())
            reals.append(real.ravel())

        tokens, is_real = np.concatenate(sources), np.concatenate(reals)
        inverse = np.empty(lengths.sum() * heads, dtype=np.int64)
        inverse[tokens[is_real]] = np.flatnonzero(is_real)
        self.sizes = [len(block) for block in sources]
        self.source, self.inverse, self.padding = map(torch.from_numpy, (tokens, inverse, np.flatnonzero(~is_real)))

    def to_blocks(self, packed: Tensor) -> Tensor:
        return packed.flatten(0, 1).index_select(0, self.source)

    def to_packed(self, blocked: Tensor) -> Tensor:
        return blocked.index_select(0, self.inverse).unflatten(0, (-1, self.heads))

    def split(self, blocked: Tensor) -> list[Tensor]:
        parts = blocked.split(self.sizes)
        return [part.unflatten(0, (-1, width)) for part, width in zip(parts, self.widths, strict=True)]


class BlockedAttention(torch.autograd.Function):
    """softmax(q k' / sqrt(D)) v with dropout, on packed [T, heads, D] tensors.

    Autograd would keep three tensors the size of the attention weights: the weights, the mask and their
    product. Weights are never negative, so we keep one, with the dropped ones marked by their sign.
    """

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, p: float, layout: BlockLayout) -> Tensor:
        q, k, v = layout.to_blocks(q).mul_(q.shape[-1] ** -0.5), layout.to_blocks(k), layout.to_blocks(v)
        out, signed = torch.empty_like(q), []
        # A name with b in it is one block of the tensor.
        for mask, bq, bk, bv, bout in zip(layout.masks, *map(layout.split, (q, k, v, out)), strict=True):
            scores = bq @ bk.mT
            scores[..., scores.shape[-1] - mask.shape[-1] :].add_(mask.to(scores.dtype))
            weights = torch.softmax(scores, -1, out=scores)
            if p:
                kept = dropout_signs(weights, p)
                torch.clamp(weights.copysign_(kept), min=0, out=kept)
            torch.bmm(kept if p else weights, bv, out=bout)
            if any(ctx.needs_input_grad):
                signed.append(weights)
        ctx.save_for_backward(q, k, v, *signed)
        ctx.layout, ctx.p = layout, p
        return layout.to_packed(out).div_(1 - p)

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (q, k, v, *signed), layout = ctx.saved_tensors, ctx.layout
        grad = layout.to_blocks(grad).index_fill_(0, layout.padding, 0).div_(1 - ctx.p)
        dq, dk, dv = map(torch.empty_like, (q, k, v))
        for weights, bgrad, bq, bk, bv, bdq, bdk, bdv in zip(
            signed, *map(layout.split, (grad, q, k, v, dq, dk, dv)), strict=True
        ):
            scratch = weights.relu()  # this buffer is reused below, and so stays in cache
            torch.bmm(scratch.mT, bgrad, out=bdv)
            dweights = torch.bmm(bgrad, bv.mT, out=scratch)
            torch.ops.aten.threshold_backward(dweights, weights, 0, grad_input=dweights)  # 0 where dropped
            dscores = torch.ops.aten._softmax_backward_data(dweights, weights.abs(), -1, weights.dtype)
            torch.bmm(dscores, bk, out=bdq)
            torch.bmm(dscores.mT, bq, out=bdk)
        return layout.to_packed(dq).mul_(q.shape[-1] ** -0.5), layout.to_packed(dk), layout.to_packed(dv), None, None
