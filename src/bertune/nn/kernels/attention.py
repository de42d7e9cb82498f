"""Attention over packed sequences: the one place where a kernel is chosen."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from bertune.core.batch import Batch
from bertune.core.hardware import NO_FUSED_ATTENTION_DROPOUT
from bertune.nn.kernels.blocked_attention import BlockedAttention, BlockLayout

# (q, k, v, dropout rate) -> context, all [T, heads, D]
Attention = Callable[[Tensor, Tensor, Tensor, float], Tensor]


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
    layout = BlockLayout(batch.lengths, heads)
    return lambda q, k, v, dropout: BlockedAttention.apply(q, k, v, dropout, layout)


def flash(batch: Batch) -> Attention:
    """FlashAttention on the packed tensors, in half precision on Ampere or later.

    The public `varlen_attn` wraps this same operator but fixes its dropout at 0.
    """
    cu_seqlens, longest = batch.cu_seqlens, batch.max_seqlen
    return lambda q, k, v, dropout: torch.ops.aten._flash_attention_forward(
        q, k, v, cu_seqlens, cu_seqlens, longest, longest, dropout, is_causal=False, return_debug_mask=False
    )[0]


def padded(batch: Batch) -> Attention:
    """torch's own attention on a padded view, which runs on any device and in any precision."""
    index, is_token = batch.padded_view()
    token_cells = batch.sequence_of_token() * index.shape[1] + batch.positions

    def attend(q: Tensor, k: Tensor, v: Tensor, dropout: float) -> Tensor:
        q, k, v = (gather(x, index).transpose(1, 2) for x in (q, k, v))  # [B, heads, L, D]
        if dropout and q.device.type in NO_FUSED_ATTENTION_DROPOUT:
            scores = (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(~is_token[:, None, None], -torch.inf)
            out = F.dropout(scores.softmax(-1), dropout) @ v
        else:
            out = F.scaled_dot_product_attention(q, k, v, is_token[:, None, None], dropout)
        return gather(out.transpose(1, 2).flatten(0, 1), token_cells)

    return attend


def gather(x: Tensor, index: Tensor) -> Tensor:
    """`x[index]`, with a far cheaper backward pass."""
    return x.index_select(0, index.flatten()).unflatten(0, index.shape)
