"""Attention for CPUs: sequences of like length share a block, and a block stays in cache while in use."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bertune.core.sequences import group_by_length
from bertune.nn.kernels.dropout import dropout_signs

# Block widths are multiples of this. It suits the vector units and bounds the shapes that oneDNN compiles.
WIDTH_STEP = 16
BLOCK_WASTE = 64  # padding tokens worth about one more block's overhead
BLOCK_TOKENS = 512


class BlockLayout:
    """Moves one batch's [T, heads, D] tensors to and from blocks of [sequences * heads, width, D]."""

    def __init__(self, lengths: np.ndarray, heads: int) -> None:
        starts, rounded = lengths.cumsum() - lengths, -(-lengths // WIDTH_STEP) * WIDTH_STEP
        self.heads = heads
        self.widths: list[int] = []
        self.masks: list[Tensor] = []  # -inf at the padding among a block's last keys: [sequences * heads, 1, last]
        sources, reals = [], []
        for group in group_by_length(rounded, BLOCK_WASTE, BLOCK_TOKENS):
            place, length = np.arange(rounded[group[0]]), lengths[group, None, None]
            token = starts[group, None, None] + np.minimum(place, length - 1)  # padding repeats the last token
            source = token * heads + np.arange(heads)[:, None]  # [sequences, heads, width]
            real = np.broadcast_to(place < length, source.shape).reshape(-1, 1, len(place))
            self.widths.append(len(place))
            self.masks.append(torch.from_numpy(np.where(real[..., length.min() :], 0, -np.inf)))
            sources.append(source.ravel())
            reals.append(real.ravel())

        tokens, is_real = np.concatenate(sources), np.concatenate(reals)
        inverse = np.empty(lengths.sum() * heads, dtype=np.int64)
        inverse[tokens[is_real]] = np.flatnonzero(is_real)
        self.sizes = [len(block) for block in sources]
        self.source, self.inverse, self.padding = map(torch.from_numpy, (tokens, inverse, np.flatnonzero(~is_real)))

    def spread(self, packed: Tensor) -> Tensor:
        return packed.flatten(0, 1).index_select(0, self.source)

    def collect(self, spread: Tensor) -> Tensor:
        return spread.index_select(0, self.inverse).unflatten(0, (-1, self.heads))

    def blocks(self, spread: Tensor) -> list[Tensor]:
        parts = spread.split(self.sizes)
        return [part.unflatten(0, (-1, width)) for part, width in zip(parts, self.widths, strict=True)]


class BlockedAttention(torch.autograd.Function):
    """softmax(q k' / sqrt(D)) v with dropout, on packed [T, heads, D] tensors.

    Autograd would keep three tensors the size of the attention weights: the weights, the mask and their
    product. Weights are never negative, so we keep one, with the dropped ones marked by their sign.
    """

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, p: float, layout: BlockLayout) -> Tensor:
        q, k, v = layout.spread(q).mul_(q.shape[-1] ** -0.5), layout.spread(k), layout.spread(v)
        out, signed = torch.empty_like(q), []
        for mask, bq, bk, bv, bout in zip(layout.masks, *map(layout.blocks, (q, k, v, out)), strict=True):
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
        return layout.collect(out).div_(1 - p)

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (q, k, v, *signed), layout = ctx.saved_tensors, ctx.layout
        grad = layout.spread(grad).index_fill_(0, layout.padding, 0).div_(1 - ctx.p)
        dq, dk, dv = map(torch.empty_like, (q, k, v))
        for weights, bgrad, bq, bk, bv, bdq, bdk, bdv in zip(
            signed, *map(layout.blocks, (grad, q, k, v, dq, dk, dv)), strict=True
        ):
            scratch = weights.relu()  # one buffer serves in turn, and so stays in cache
            torch.bmm(scratch.mT, bgrad, out=bdv)
            dweights = torch.bmm(bgrad, bv.mT, out=scratch)
            torch.ops.aten.threshold_backward(dweights, weights, 0, grad_input=dweights)  # 0 where dropped
            dscores = torch.ops.aten._softmax_backward_data(dweights, weights.abs(), -1, weights.dtype)
            torch.bmm(dscores, bk, out=bdq)
            torch.bmm(dscores.mT, bq, out=bdk)
        return layout.collect(dq).mul_(q.shape[-1] ** -0.5), layout.collect(dk), layout.collect(dv), None, None
