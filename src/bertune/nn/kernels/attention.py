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

MAX_BLOCKED_SEQLEN = 512  # blocks keep their attention weights, whose size grows with the square of the length


def attention_for(batch: Batch, heads: int, head_size: int, window: int | None = None) -> Attention:
    """With a `window`, each token attends only to that many tokens on either side of it, and to itself."""
    device = batch.ids.device
    if (
        device.type == "cuda"
        and torch.is_autocast_enabled("cuda")
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and head_size in (32, 64, 128)
    ):
        return flash(batch, window)
    if window is not None and batch.max_seqlen > window + 1:
        return windowed(batch, window)
    if device.type != "cpu":
        return padded(batch)
    return blocked(batch, heads) if batch.max_seqlen <= MAX_BLOCKED_SEQLEN else by_sequence(batch)


def blocked(batch: Batch, heads: int) -> Attention:
    layout = BlockLayout(batch.lengths, heads)
    return lambda q, k, v, dropout: BlockedAttention.apply(q, k, v, dropout, layout)


def flash(batch: Batch, window: int | None = None) -> Attention:
    """FlashAttention on the packed tensors, in half precision on Ampere or later.

    The public `varlen_attn` wraps this same operator but fixes its dropout at 0.
    """
    cu_seqlens, longest = batch.cu_seqlens, batch.max_seqlen
    options = {"is_causal": False, "return_debug_mask": False, "window_size_left": window, "window_size_right": window}
    return lambda q, k, v, dropout: torch.ops.aten._flash_attention_forward(
        q, k, v, cu_seqlens, cu_seqlens, longest, longest, dropout, **options
    )[0]


def padded(batch: Batch) -> Attention:
    """torch's own attention on a padded view, which runs on any device and in any precision."""
    index, is_token = batch.padded_view()
    token_cells = batch.sequence_of_token() * index.shape[1] + batch.positions

    def attend(q: Tensor, k: Tensor, v: Tensor, dropout: float) -> Tensor:
        q, k, v = (gather(x, index).transpose(1, 2) for x in (q, k, v))  # [B, heads, L, D]
        out = _masked_attention(q, k, v, is_token[:, None, None], dropout)
        return gather(out.transpose(1, 2).flatten(0, 1), token_cells)

    return attend


def by_sequence(batch: Batch) -> Attention:
    """torch's own attention, one sequence at a time. Without dropout, its memory is linear in the length."""
    lengths = batch.lengths.tolist()

    def attend(q: Tensor, k: Tensor, v: Tensor, dropout: float) -> Tensor:
        sequences = zip(*(x.transpose(0, 1)[None].split(lengths, 2) for x in (q, k, v)), strict=True)
        outputs = [F.scaled_dot_product_attention(sq, sk, sv, dropout_p=dropout) for sq, sk, sv in sequences]
        return torch.cat([out[0].transpose(0, 1) for out in outputs])

    return attend


def windowed(batch: Batch, window: int) -> Attention:
    """Sliding windows in linear time and memory, on any device.

    The packed tokens are cut into chunks of W = `window`, each of which attends to itself and to its two neighbours.
    """
    tokens, size = len(batch.ids), max(window, 1)

    def chunks(x: Tensor, fill: int = 0) -> Tensor:
        """[T, ...] to [chunks + 2, W, ...], with an empty chunk at each end."""
        return F.pad(x, (0, 0) * (x.ndim - 1) + (size, size + -tokens % size), value=fill).unflatten(0, (-1, size))

    def with_neighbours(x: Tensor) -> Tensor:
        return torch.cat([x[:-2], x[1:-1], x[2:]], 1)  # [chunks, 3W, ...]

    sequence, places = chunks(batch.sequence_of_token(), -1), torch.arange(3 * size, device=batch.ids.device)
    is_near = (places - places[size : 2 * size, None]).abs() <= window  # [W, 3W]
    mask = ((sequence[1:-1, :, None] == with_neighbours(sequence)[:, None]) & is_near)[:, None]  # [chunks, 1, W, 3W]

    def attend(q: Tensor, k: Tensor, v: Tensor, dropout: float) -> Tensor:
        q, k, v = (x.transpose(1, 2) for x in (chunks(q)[1:-1], with_neighbours(chunks(k)), with_neighbours(chunks(v))))
        return _masked_attention(q, k, v, mask, dropout).transpose(1, 2).flatten(0, 1)[:tokens]

    return attend


def _masked_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, dropout: float) -> Tensor:
    if dropout and q.device.type in NO_FUSED_ATTENTION_DROPOUT:
        scores = (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(~mask, -torch.inf)
        return F.dropout(scores.softmax(-1), dropout) @ v
    return F.scaled_dot_product_attention(q, k, v, mask, dropout)


def gather(x: Tensor, index: Tensor) -> Tensor:
    """`x[index]`, with a far cheaper backward pass."""
    return x.index_select(0, index.flatten()).unflatten(0, index.shape)
