"""Networks with one output a sequence. A head takes the place of the transformers model's output layer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from bertune.core.batch import Batch
from bertune.errors import UserError
from bertune.nn.families import family_of
from bertune.nn.heads import Head, LinearHead
from bertune.nn.network import Network, output_layer
from bertune.nn.stock import above_encoder, stock_forward

# BERT's stock class always applies its tanh pooler. At this scale tanh is linear to about 1e-5, so a
# scaled identity there, undone in the output layer, passes the raw [CLS] state through.
PASS_THROUGH_SCALE = 2.0**-10


def is_pass_through(pooler: Any) -> bool:
    weight = pooler.dense.weight
    return torch.equal(weight, torch.eye(len(weight), device=weight.device) * PASS_THROUGH_SCALE)


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")  # draws no random numbers
    layer.weight, layer.bias = nn.Parameter(weight.detach()), nn.Parameter(bias.detach())
    return layer


class PooledNetwork(Network):
    """Takes over a transformers model for sequence classification or multiple choice."""

    def __init__(self, model: Any, make_head: Callable[[nn.Linear], Head], pooling: str = "pooler") -> None:
        super().__init__(model)
        if pooling == "cls" and (model.config.model_type != "bert" or family_of(model.config) is None):
            raise UserError(
                f"head.pooling=cls works with BERT models only, and this is a {model.config.model_type}. "
                "Use head.pooling=pooler."
            )
        self.pooling = pooling
        self.output_name, output = output_layer(model)
        model.set_submodule(self.output_name, nn.Identity())
        self.head = make_head(output)
        if pooling == "cls":
            model.bert.pooler.requires_grad_(False)

    def forward(self, batch: Batch) -> Tensor:
        packed = family_of(self.model.config) is not None
        if packed:
            features = self.states(batch, cls_only=True)
        else:
            features = stock_forward(lambda inputs: self._features(self.model, inputs), self.model, batch)
        # What is left is one row a text, so full precision costs nothing and keeps the logits sharp.
        with torch.autocast(features.device.type, enabled=False):
            return self.from_cls(features.float()) if packed else self.head(features.float())

    def from_cls(self, states: Tensor) -> Tensor:
        if self.pooling == "cls":
            return self.head(self.model.dropout(states))
        return self.head(self._features(above_encoder(self.model), {"inputs_embeds": states[:, None]}))

    def padded(self, inputs: dict[str, Tensor]) -> Tensor:
        if family_of(self.model.config):
            return self.from_cls(self.padded_states(inputs, cls_only=True)[:, 0])
        return self.head(self._features(self.model, inputs))

    @staticmethod
    def _features(model: Any, inputs: dict[str, Tensor]) -> Tensor:
        """What the output layer would read, [B, features]."""
        count = next(iter(inputs.values())).shape[0]
        if type(model).__name__.endswith("ForMultipleChoice"):  # each sequence goes as a question with one choice
            inputs = {name: x[:, None] for name, x in inputs.items()}
        return model(**inputs).logits.reshape(count, -1)

    @contextmanager
    def stock_form(self, labels: Sequence[str], temperature: float = 1.0) -> Iterator[Any]:
        assert isinstance(self.head, LinearHead)
        weight, bias = (part / temperature for part in self.head.as_stock())
        swaps = {}
        if self.pooling == "cls":
            identity = torch.eye(weight.shape[1]) * PASS_THROUGH_SCALE
            swaps["bert.pooler.dense"] = _linear(identity, torch.zeros(len(identity)))
            weight = weight / PASS_THROUGH_SCALE
        swaps[self.output_name] = _linear(weight, bias)

        self.model.config.problem_type = self.head.PROBLEM_TYPE
        originals = {name: self.model.get_submodule(name) for name in swaps}
        try:
            for name, module in swaps.items():
                self.model.set_submodule(name, module)
            # A multiple-choice model has no use for names, and they would make it expect an output for each.
            with super().stock_form(labels if self.head.PROBLEM_TYPE else ()) as model:
                yield model
        finally:
            for name, module in originals.items():
                self.model.set_submodule(name, module)
