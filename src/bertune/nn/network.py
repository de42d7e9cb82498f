"""A transformers model and a head as one network: what every task's network has in common."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from torch import Tensor, nn
from transformers import PreTrainedModel

from bertune.errors import UserError
from bertune.nn.encoders import encoder_for
from bertune.nn.encoders.base import max_positions
from bertune.nn.heads import Head
from bertune.nn.lora import add_lora


def task_modules(model: PreTrainedModel) -> Iterator[tuple[str, nn.Module]]:
    """What a transformers model puts on top of its base model."""
    base = set(model.base_model.modules())
    return ((name, module) for name, module in model.named_modules() if name and module not in base)


def output_layer(model: PreTrainedModel) -> tuple[str, nn.Linear]:
    """The name and module of the linear layer that gives a transformers model's logits."""
    for name, module in reversed(list(task_modules(model))):
        if isinstance(module, nn.Linear) and module.out_features in (1, model.config.num_labels):
            return name, module
    raise UserError(f"{type(model).__name__} does not end in a linear layer, so no head can replace it.")


def _layer_number(parameter_name: str) -> int | None:
    return next((int(part) for part in parameter_name.split(".") if part.isdigit()), None)


class Network(nn.Module):
    """`forward` maps a batch to its [N, ...] outputs, which the head turns into a loss or into scores.

    `model` is the transformers model, which owns the weights. `encoder` is the code that runs its layers on a batch.
    """

    head: Head

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model
        self.encoder = encoder_for(model)

    def prepacked(self) -> Self:
        """An inference copy for bf16 on a CPU. It shares this network's modules; rebuild it after an update."""
        network = copy.copy(self)
        network.encoder = self.encoder.prepacked()
        return network

    def padded(self, inputs: dict[str, Tensor]) -> Tensor:
        """The outputs for a tokenizer's padded inputs: [B, ...], or one for every token, [B, L, ...]."""
        raise NotImplementedError

    @contextmanager
    def stock_form(self, labels: Sequence[str], temperature: float = 1.0) -> Iterator[PreTrainedModel]:
        """Yields the transformers model, set up to give this network's answers by itself, for saving."""
        if labels:
            self.model.config.id2label = dict(enumerate(labels))
            self.model.config.label2id = {label: index for index, label in enumerate(labels)}
        yield self.model

    @property
    def max_length(self) -> int | None:
        """The most tokens that the encoder has positions for."""
        return max_positions(self.model)

    def depths(self) -> dict[nn.Parameter, int]:
        """Each parameter's depth: 0 for the embeddings, 1 to N for the layers, N + 1 above them."""
        count = self.model.config.num_hidden_layers
        depths = dict.fromkeys(self.parameters(), count + 1)
        for name, parameter in self.model.base_model.named_parameters():
            if (layer := _layer_number(name)) is not None:
                depths[parameter] = layer + 1
            elif "embed" in name:
                depths[parameter] = 0
        return depths

    def use_lora(self, rank: int) -> None:
        """Freeze the encoder but for its pooler, and give low-rank updates to the layers that were being trained."""
        weights = {name: p for name, p in self.model.base_model.named_parameters() if "pooler" not in name}
        in_layers = {p for name, p in weights.items() if _layer_number(name) is not None and p.requires_grad}
        if not add_lora(self.model.base_model, in_layers, rank):
            raise UserError("model.lora has no linear layer to adapt that is not frozen. Set model.freeze=0.")
        for parameter in weights.values():
            parameter.requires_grad_(False)

    def freeze(self, bottom: int | float | str) -> None:
        """Freeze the embeddings and this number or share of the lowest layers. "all" freezes the whole encoder."""
        if isinstance(bottom, str):
            self.model.base_model.requires_grad_(False)
            return
        count = self.model.config.num_hidden_layers
        layers = bottom if isinstance(bottom, int) else int(bottom * count)
        if layers > count:
            raise UserError(f"model.freeze={layers} is more than the model's {count} layers.")
        for parameter, depth in self.depths().items():
            if layers and depth <= layers:
                parameter.requires_grad_(False)
