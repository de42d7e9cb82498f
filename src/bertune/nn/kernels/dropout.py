"""Dropout at a fraction of the cost of torch's on a CPU, where its Bernoulli sampler dominates."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn


def dropout_rate(module: nn.Dropout | None) -> float:
    return module.p if module is not None and module.training else 0.0


def dropout_signs(like: Tensor, p: float) -> Tensor:
    """Random numbers of `like`'s shape and type, each negative with probability `p`.

    Each element costs one random byte. The cut-off `256 * p` is rounded up or down at random, so the
    rate is exactly `p` on average. The seed comes from torch, so `torch.manual_seed` governs it.
    """
    bits = np.random.SFC64(int(torch.randint(2**62, ())))
    cutoff = math.floor(256 * p + bits.random_raw() / 2**64)
    draws = bits.random_raw(-(-like.numel() // 8)).view(np.uint8)[: like.numel()]
    return torch.from_numpy(draws).view(like.shape).to(like.dtype).sub_(cutoff)


def dropout(x: Tensor, p: float) -> Tensor:
    if p == 0 or x.device.type != "cpu":
        return F.dropout(x, p)
    return x * dropout_signs(x, p).ge_(0).div_(1 - p)


def dropout_add(x: Tensor, residual: Tensor, p: float) -> Tensor:
    """`residual + dropout(x)`, scaled in the residual's precision: bf16 cannot hold 1 / 0.9 well."""
    if p == 0 or x.device.type != "cpu":
        return residual + F.dropout(x, p)
    return residual.add(x * dropout_signs(x, p).ge_(0), alpha=1 / (1 - p))
