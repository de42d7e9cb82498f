"""A transformers model and a head as one network: what every task's network has in common."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from bertune.core.batch import Batch
from bertune.errors import UserError
from bertune.nn.families import family_of, max_positions
from bertune.nn.heads import Head
from bertune.nn.packed import encode
from bertune.nn.padded import encode_padded
from bertune.nn.stock import stock_forward


def task_modules(model: Any) -> Iterator[tuple[str, nn.Module]]:
    """What a transformers model puts on top of its base model."""
    base = set(model.base_model.modules())
    return ((name, module) for name, module in model.named_modules() if name and module not in base)


def output_layer(model: Any) -> tuple[str, nn.Linear]:
    """The name and module of the linear layer that gives a transformers model's logits."""
    for name, module in reversed(list(task_modules(model))):
        if isinstance(module, nn.Linear) and module.out_features in (1, model.config.num_labels):
            return name, module
    raise UserError(f"{type(model).__name__} does not end in a linear layer, so no head can replace it.")


class Network(nn.Module):
    """`forward` maps a batch to its [N, ...] outputs, which the head turns into a loss or into scores."""

    head: Head

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def states(self, batch: Batch, cls_only: bool = False) -> Tensor:
        """The encoder's last hidden states: [T, hidden], or with `cls_only` each sequence's first, [B, hidden]."""
        if family := family_of(self.model.config):
            return encode(self.model, family, batch, cls_only)
        base = self.model.base_model
        states = stock_forward(lambda inputs: base(**inputs)[0], base, batch, per_token=True)
        return states[batch.cu_seqlens[:-1]] if cls_only else states

    def padded_states(self, inputs: dict[str, Tensor], cls_only: bool = False) -> Tensor:
        """[B, L, hidden], of which with `cls_only` only the first token's need be there."""
        if family := family_of(self.model.config):
            return encode_padded(self.model, family, inputs, cls_only)
        return self.model.base_model(**inputs)[0]

    def padded(self, inputs: dict[str, Tensor]) -> Tensor:
        """The outputs for a tokenizer's padded inputs: [B, ...], or one for every token, [B, L, ...]."""
        raise NotImplementedError

    @contextmanager
    def stock_form(self, labels: Sequence[str], temperature: float = 1.0) -> Iterator[Any]:
        """Within the block, the transformers model by itself gives this network's answers."""
        if labels:
            self.model.config.id2label = dict(enumerate(labels))
            self.model.config.label2id = {label: index for index, label in enumerate(labels)}
        yield self.model

    @property
    def max_length(self) -> int | None:
        """The most tokens that the encoder has positions for."""
        return max_positions(self.model)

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
