"""Attention over packed sequences: the one place where a kernel is chosen."""

from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from bertune.batch import Batch
from bertune.nn.blocked_attention import BlockedAttention, BlockPlan


class Attention(Protocol):
    def __call__(self, q: Tensor, k: Tensor, v: Tensor, dropout: float, firsts: bool) -> Tensor:
        """All are [T, heads, D]. With `firsts`, `q` and the result hold each sequence's first token alone."""


def attention_for(batch: Batch, heads: int, head_size: int) -> Attention:
    device = batch.ids.device
    if device.type == "cpu":
        return blocked(batch, heads)
    if (
        device.type == "cuda"
        and torch.is_autocast_enabled("cuda")
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and head_size in (32, 64, 128)
    ):
        return flash(batch)
    return padded(batch)


def blocked(batch: Batch, heads: int) -> Attention:
    plan = BlockPlan.build(batch.lengths, heads)
    return lambda q, k, v, dropout, firsts: BlockedAttention.apply(q, k, v, dropout, plan, firsts)


def flash(batch: Batch) -> Attention:
    """FlashAttention on the packed tensors, in half precision on Ampere or later.

    The public `varlen_attn` wraps this same operator but fixes its dropout at 0.
    """
    longest = int(batch.lengths.max())
    first_bounds = torch.arange(len(batch.bounds), dtype=torch.int32, device=batch.bounds.device)

    def attend(q: Tensor, k: Tensor, v: Tensor, dropout: float, firsts: bool) -> Tensor:
        bounds, width = (first_bounds, 1) if firsts else (batch.bounds, longest)
        return torch.ops.aten._flash_attention_forward(
            q, k, v, bounds, batch.bounds, width, longest, dropout, is_causal=False, return_debug_mask=False
        )[0]

    return attend


def padded(batch: Batch) -> Attention:
    """torch's own attention on a padded view, which runs on any device and in any precision."""
    index, real = batch.grid()
    sequence = torch.searchsorted(batch.bounds[1:], torch.arange(len(batch.ids), device=index.device), right=True)

    def attend(q: Tensor, k: Tensor, v: Tensor, dropout: float, firsts: bool) -> Tensor:
        views = (q[:, None] if firsts else q[index], k[index], v[index])  # [B, L, heads, D]
        q, k, v = (view.transpose(1, 2) for view in views)
        out = F.scaled_dot_product_attention(q, k, v, real[:, None, None], dropout).transpose(1, 2)
        return out[:, 0] if firsts else out[sequence, batch.positions]

    return attend
