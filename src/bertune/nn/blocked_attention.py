"""Attention for CPUs: sequences of like length share a block, and a block stays in cache while in use."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bertune.batch import group_by_length
from bertune.nn.dropout import dropout_signs

# Block widths are multiples of this. It suits the vector units and bounds the shapes that oneDNN compiles.
WIDTH_STEP = 16
BLOCK_WASTE = 64  # padding tokens worth about one more block's overhead
BLOCK_TOKENS = 512


class Layout:
    """Moves packed [T, heads, D] tensors to and from blocks of [sequences * heads, width, D]."""

    def __init__(self, lengths: np.ndarray, groups: list[np.ndarray], widths: list[int], heads: int) -> None:
        starts = lengths.cumsum() - lengths
        sources, reals = [], []
        for group, width in zip(groups, widths, strict=True):
            place, length = np.arange(width), lengths[group, None, None]
            token = starts[group, None, None] + np.minimum(place, length - 1)  # padding repeats the last token
            source = token * heads + np.arange(heads)[:, None]  # [sequences, heads, width]
            sources.append(source.ravel())
            reals.append(np.broadcast_to(place < length, source.shape).ravel())
        source, real = np.concatenate(sources), np.concatenate(reals)
        inverse = np.empty(lengths.sum() * heads, dtype=np.int64)
        inverse[source[real]] = np.flatnonzero(real)

        self.heads, self.widths, self.sizes = heads, widths, [len(block) for block in sources]
        self.source, self.inverse = torch.from_numpy(source), torch.from_numpy(inverse)
        self.padding = torch.from_numpy(np.flatnonzero(~real))

    def spread(self, packed: Tensor) -> Tensor:
        return packed.flatten(0, 1).index_select(0, self.source)

    def collect(self, spread: Tensor) -> Tensor:
        return spread.index_select(0, self.inverse).unflatten(0, (-1, self.heads))

    def blocks(self, spread: Tensor) -> list[Tensor]:
        parts = spread.split(self.sizes)
        return [part.unflatten(0, (-1, width)) for part, width in zip(parts, self.widths, strict=True)]


@dataclass
class BlockPlan:
    """How one batch is cut into blocks. Built once and shared by all layers."""

    tokens: Layout
    firsts: Layout  # one query a sequence
    masks: list[Tensor]  # per block, -inf at the padding among its last keys: [sequences * heads, 1, last]

    @classmethod
    def build(cls, lengths: np.ndarray, heads: int) -> "BlockPlan":
        rounded = -(-lengths // WIDTH_STEP) * WIDTH_STEP
        groups = group_by_length(rounded, BLOCK_WASTE, BLOCK_TOKENS)
        widths = [int(rounded[group[0]]) for group in groups]
        masks = []
        for group, width in zip(groups, widths, strict=True):
            real = np.arange(lengths[group].min(), width) < lengths[group].repeat(heads)[:, None, None]
            masks.append(torch.from_numpy(np.where(real, 0, -np.inf)).float())
        firsts = Layout(np.ones_like(lengths), groups, [1] * len(groups), heads)
        return cls(Layout(lengths, groups, widths, heads), firsts, masks)


class BlockedAttention(torch.autograd.Function):
    """softmax(q k' / sqrt(D)) v with dropout, on packed [T, heads, D] tensors.

    Autograd would keep three tensors the size of the attention weights: the weights, the mask and their
    product. Weights are never negative, so we keep one, with the dropped ones marked by their sign.
    """

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, p: float, plan: BlockPlan, firsts: bool) -> Tensor:
        queries, keys = plan.firsts if firsts else plan.tokens, plan.tokens
        q, k, v = queries.spread(q).mul_(q.shape[-1] ** -0.5), keys.spread(k), keys.spread(v)
        out, signed = torch.empty_like(q), []
        for bq, bk, bv, bout, mask in zip(
            queries.blocks(q), keys.blocks(k), keys.blocks(v), queries.blocks(out), plan.masks, strict=True
        ):
            scores = bq @ bk.mT
            scores[..., scores.shape[-1] - mask.shape[-1] :] += mask.to(scores.dtype)
            weights = scores.softmax(-1)
            if p:
                weights.copysign_(dropout_signs(weights, p))
            torch.bmm(weights.relu() if p else weights, bv, out=bout)
            if any(ctx.needs_input_grad):
                signed.append(weights)
        ctx.save_for_backward(q, k, v, *signed)
        ctx.queries, ctx.keys, ctx.p = queries, keys, p
        return queries.collect(out).div_(1 - p)

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, *signed = ctx.saved_tensors
        queries, keys = ctx.queries, ctx.keys
        grad = queries.spread(grad).index_fill_(0, queries.padding, 0).div_(1 - ctx.p)
        dq, dk, dv = map(torch.empty_like, (q, k, v))
        for weights, bgrad, bq, bdq, bk, bdk, bv, bdv in zip(
            signed, *map(queries.blocks, (grad, q, dq)), *map(keys.blocks, (k, dk, v, dv)), strict=True
        ):
            torch.bmm(weights.relu().mT, bgrad, out=bdv)
            dweights = torch.ops.aten.threshold_backward(bgrad @ bv.mT, weights, 0)  # 0 where dropped
            dscores = torch.ops.aten._softmax_backward_data(dweights, weights.abs(), -1, weights.dtype)
            torch.bmm(dscores, bk, out=bdq)
            torch.bmm(dscores.mT, bq, out=bdk)
        dq = queries.collect(dq).mul_(q.shape[-1] ** -0.5)
        return dq, keys.collect(dk), keys.collect(dv), None, None, None
