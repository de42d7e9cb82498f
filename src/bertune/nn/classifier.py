"""A pretrained encoder, its pooling and a head, as one network."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from bertune.batch import Batch
from bertune.errors import UserError
from bertune.nn.families import family_of, first_position
from bertune.nn.heads import Head
from bertune.nn.packed import encode
from bertune.nn.stock import stock_forward


def task_modules(model: Any) -> Iterator[tuple[str, nn.Module]]:
    """What a transformers classifier puts on top of its base model."""
    base = set(model.base_model.modules())
    return ((name, module) for name, module in model.named_modules() if name and module not in base)


def output_layer(model: Any) -> tuple[str, nn.Linear]:
    """The name and module of the linear layer that gives a transformers classifier's logits."""
    for name, module in reversed(list(task_modules(model))):
        if isinstance(module, nn.Linear) and module.out_features == model.config.num_labels:
            return name, module
    raise UserError(f"{type(model).__name__} does not end in a linear layer, so no head can replace it.")


class Classifier(nn.Module):
    """Takes over a transformers sequence classifier, with a head in the place of its output layer."""

    def __init__(self, model: Any, make_head: Callable[[int], Head], pooling: str = "pooler") -> None:
        super().__init__()
        if pooling == "cls" and (model.config.model_type != "bert" or family_of(model.config) is None):
            raise UserError(
                f"head.pooling=cls works with BERT models only, and this is a {model.config.model_type}. "
                "Use head.pooling=pooler."
            )
        self.model, self.pooling = model, pooling
        self.output_name, output = output_layer(model)
        model.set_submodule(self.output_name, nn.Identity())
        self.head = make_head(output.in_features)
        if pooling == "cls":
            model.bert.pooler.requires_grad_(False)

    def forward(self, batch: Batch) -> Tensor:
        family = family_of(self.model.config)
        features = encode(self.model, family, batch, cls_only=True) if family else stock_forward(self.model, batch)
        # What is left is one row a text, so full precision costs nothing and keeps the logits sharp.
        with torch.autocast(features.device.type, enabled=False):
            features = features.float()
            if self.pooling == "cls":
                features = self.model.dropout(features)
            elif family:
                features = family.pool(self.model, features)
            return self.head(features)

    @property
    def max_length(self) -> int | None:
        """The most tokens that the encoder has positions for."""
        positions = getattr(self.model.config, "max_position_embeddings", 0)
        return positions - first_position(self.model) if positions > 0 else None

    def depths(self) -> dict[nn.Parameter, int]:
        """Each parameter's height: 0 for the embeddings, 1 to N for the layers, N + 1 above them."""
        count = self.model.config.num_hidden_layers
        depths = dict.fromkeys(self.parameters(), count + 1)
        for name, parameter in self.model.base_model.named_parameters():
            numbers = [int(part) for part in name.split(".") if part.isdigit()]
            if numbers:
                depths[parameter] = numbers[0] + 1
            elif "embed" in name:
                depths[parameter] = 0
        return depths

    def freeze(self, bottom: int | float | str) -> None:
        """Freeze the embeddings with a number or share of the layers, or with "all" the whole encoder."""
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
