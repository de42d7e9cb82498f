"""LoRA (Hu et al. 2021): the weights stay frozen, and a low-rank update is trained beside each matrix."""

from contextlib import AbstractContextManager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bertune.nn.swapping import linear_with, swapped

ALPHA = 16  # the update is scaled by this over the rank, so that one learning rate suits every rank


class LoraLinear(nn.Module):
    """`x @ (weight + scale * up @ down).T + bias`. `forward` does not form that sum, and `weight` is frozen."""

    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self.weight, self.bias, self.scale = linear.weight, linear.bias, ALPHA / rank
        self.down = nn.Linear(linear.in_features, rank, bias=False).weight
        self.up = nn.Parameter(torch.zeros(linear.out_features, rank))
        self._half_weight: tuple[object, Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        weight, rows = self.weight, x.flatten(0, -2)
        if torch.is_autocast_enabled(x.device.type):
            weight = self._weight_in(torch.get_autocast_dtype(x.device.type))
            rows = rows.to(weight.dtype)  # once, for both products
        update = F.linear(rows, self.down)
        out = torch.addmm(F.linear(rows, weight, self.bias), update, self.up.T, alpha=self.scale)
        return out.unflatten(0, x.shape[:-1])

    def _weight_in(self, dtype: torch.dtype) -> Tensor:
        """Autocast would cast the frozen weight again for every batch."""
        if self.weight.requires_grad:  # a callback has unfrozen it
            self._half_weight = None
            return self.weight.to(dtype)
        key = dtype, self.weight.data_ptr(), self.weight._version
        if self._half_weight is None or self._half_weight[0] != key:
            with torch.inference_mode(False):  # a copy that validation makes must also serve in training
                self._half_weight = key, self.weight.to(dtype)
        return self._half_weight[1]

    def merged_weight(self) -> Tensor:
        with torch.autocast(self.weight.device.type, enabled=False):
            return torch.addmm(self.weight, self.up, self.down, alpha=self.scale)


def add_lora(model: nn.Module, layer_weights: set[nn.Parameter], rank: int) -> int:
    """Give an update to each linear layer whose weight is one of `layer_weights`, and return how many there are."""
    chosen = {name: m for name, m in model.named_modules() if type(m) is nn.Linear and m.weight in layer_weights}
    for name, linear in chosen.items():
        model.set_submodule(name, LoraLinear(linear, rank))
    return len(chosen)


def lora_merged(model: nn.Module) -> AbstractContextManager[None]:
    """Within the block, the model has plain linear layers that include their updates."""
    adapted = {name: module for name, module in model.named_modules() if isinstance(module, LoraLinear)}
    return swapped(model, {name: linear_with(one.merged_weight(), one.bias) for name, one in adapted.items()})
