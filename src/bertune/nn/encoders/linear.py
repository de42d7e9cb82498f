"""Reading the weights of linear layers, to run several at once or to prepack them for inference on a CPU."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bertune.nn.lora import LoraLinear


def weight_and_bias(linear: nn.Module) -> tuple[Tensor, Tensor]:
    """The W and b for which `linear(x)` is `x @ W.T + b`, with their gradients.

    Encoders read weights nowhere else. Any other kind of module is refused, since a wrapper's `weight` may not be
    all that it computes.
    """
    if isinstance(linear, LoraLinear):
        return linear.merged_weight(), linear.bias
    if isinstance(linear, PrepackedLinear):
        return weight_and_bias(linear.source)
    if not isinstance(linear, nn.Linear):
        raise TypeError(f"Cannot read the weights of a {type(linear).__name__} as those of a linear layer.")
    return linear.weight, linear.bias


def project_together(x: Tensor, linears: Sequence[nn.Module]) -> Sequence[Tensor]:
    """The output of each layer, from one matrix product. Wrapped layers, and those with hooks, are called singly."""
    if any(type(one) is not nn.Linear or one._forward_hooks or one._forward_pre_hooks for one in linears):
        return [linear(x) for linear in linears]
    weights, biases = zip(*map(weight_and_bias, linears), strict=True)
    return F.linear(x, torch.cat(weights), torch.cat(biases)).split([len(bias) for bias in biases], -1)


def can_prepack() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


class PrepackedLinear(nn.Module):
    """A linear layer for inference in bf16 on a CPU, whose weight is converted to oneDNN's layout only once.

    It uses the operators that `torch.compile` emits for frozen weights, without the minute that compiling takes.
    """

    def __init__(self, linear: nn.Module, fuse_gelu: bool = False) -> None:
        super().__init__()
        self.source, (weight, bias) = linear, weight_and_bias(linear)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach().bfloat16(), 1024)
        self._bias = None if bias is None else bias.detach().bfloat16()
        self._activation: tuple[str, list, str] = ("gelu", [], "none") if fuse_gelu else ("none", [], "")

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x.bfloat16(), self._weight, self._bias, *self._activation)
