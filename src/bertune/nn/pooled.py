"""Networks with one output per sequence. A head takes the place of the transformers model's output layer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from bertune.core.batch import Batch
from bertune.errors import UserError
from bertune.nn.heads import Head, LinearHead
from bertune.nn.network import Network, output_layer
from bertune.nn.swapping import linear_with, swapped

# BERT's stock class always applies its tanh pooler. At this scale tanh is linear to about 1e-5, so a
# scaled identity there, undone in the output layer, passes the raw [CLS] state through.
PASS_THROUGH_SCALE = 2.0**-10


def is_pass_through(pooler: nn.Module) -> bool:
    weight = pooler.get_parameter("dense.weight")
    return torch.equal(weight, torch.eye(len(weight), device=weight.device) * PASS_THROUGH_SCALE)


class PooledNetwork(Network):
    """Wraps a transformers model for sequence classification or multiple choice."""

    def __init__(self, model: PreTrainedModel, make_head: Callable[[nn.Linear], Head], pooling: str = "pooler") -> None:
        super().__init__(model)
        if pooling == "cls" and (model.config.model_type != "bert" or not self.encoder.PACKED):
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
        if self.pooling == "cls":
            features = self.model.dropout(self.encoder.states(batch, cls_only=True).float())
        else:
            features = self.encoder.pooled(batch)
        with torch.autocast(features.device.type, enabled=False):  # fp32 logits cost little, at one row a text
            return self.head(features)

    def padded(self, inputs: dict[str, Tensor]) -> Tensor:
        if self.pooling == "cls":
            return self.head(self.encoder.padded_states(inputs, cls_only=True))
        return self.head(self.encoder.padded_pooled(inputs))

    @contextmanager
    def stock_form(self, labels: Sequence[str], temperature: float = 1.0) -> Iterator[PreTrainedModel]:
        assert isinstance(self.head, LinearHead)
        weight, bias = (part / temperature for part in self.head.as_stock())
        replacements = {}
        if self.pooling == "cls":
            identity = torch.eye(weight.shape[1]) * PASS_THROUGH_SCALE
            replacements["bert.pooler.dense"] = linear_with(identity, torch.zeros(len(identity)))
            weight = weight / PASS_THROUGH_SCALE
        replacements[self.output_name] = linear_with(weight, bias)

        self.model.config.problem_type = self.head.PROBLEM_TYPE
        # A multiple-choice model gets no label names: they would make it expect an output for each.
        with swapped(self.model, replacements), super().stock_form(labels if self.head.PROBLEM_TYPE else ()) as model:
            yield model
