"""Running the layers that a transformers model has on top of its encoder, such as a pooler and a classifier."""

import copy

from torch import Tensor, nn
from transformers import PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPooling


class _SkippedEncoder(nn.Module):
    """Stands in for an encoder that has already run: it returns its `inputs_embeds` as the last hidden states."""

    def __init__(self, pooler: nn.Module | None) -> None:
        super().__init__()
        self.pooler = pooler

    def forward(self, *_: object, inputs_embeds: Tensor, **__: object) -> BaseModelOutputWithPooling:
        pooled = None if self.pooler is None else self.pooler(inputs_embeds)
        return BaseModelOutputWithPooling(last_hidden_state=inputs_embeds, pooler_output=pooled)


def is_separable(config: PretrainedConfig) -> bool:
    """Whether `above_encoder` works. The task classes of Longformer and BART need the token ids themselves."""
    return config.model_type != "longformer" and not getattr(config, "is_encoder_decoder", False)


def above_encoder(model: PreTrainedModel) -> PreTrainedModel:
    """A view of `model`, on the same weights, that takes the encoder's output as its `inputs_embeds`."""
    view, pooler = copy.copy(model), getattr(model.base_model, "pooler", None)
    view._modules = model._modules | {model.base_model_prefix: _SkippedEncoder(pooler)}
    return view


def output_features(model: PreTrainedModel, inputs: dict[str, Tensor]) -> Tensor:
    """The [B, features] of a sequence classifier whose output layer has been replaced by the identity."""
    count = next(iter(inputs.values())).shape[0]
    if type(model).__name__.endswith("ForMultipleChoice"):  # each sequence is passed as a question with one choice
        inputs = {name: x[:, None] for name, x in inputs.items()}
    return model(**inputs).logits.reshape(count, -1)
