"""A network for answers alone, in bf16 on a CPU, whose weights are laid out for oneDNN once and for all."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import GELUActivation

from bertune.nn.families import family_of
from bertune.nn.network import Network


class _Prepacked(nn.Module):
    """Uses the operators that `torch.compile` emits for frozen weights, without the minute that compiling takes."""

    def __init__(self, linear: nn.Linear, gelu: bool) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().bfloat16(), 1024)
        self._bias = linear.bias.detach().bfloat16()
        self._then: tuple[str, list, str] = ("gelu", [], "none") if gelu else ("none", [], "")

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x.bfloat16(), self._weight, self._bias, *self._then)


def prepacked(network: Network) -> Network:
    """A twin that is right until the weights change. Where it would gain nothing, the network itself."""
    family = family_of(network.model.config)
    if not (family and torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return network
    # What the copy finds in its memo, it takes in the place of the original.
    memo: dict[int, Any] = {id(part): part for part in (network.head, *network.parameters())}
    for layer in map(family.parts, family.stack(network.model.base_model)):
        if gelu := isinstance(layer.activation, GELUActivation):
            memo[id(layer.activation)] = nn.Identity()
        memo |= {id(one): _Prepacked(one, gelu and one is layer.expand) for one in layer if isinstance(one, nn.Linear)}
    return copy.deepcopy(network, memo)
