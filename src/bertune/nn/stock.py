"""Running transformers' own forward passes: a whole model's, or only the part above its encoder."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutputWithPooling

from bertune.core.batch import Batch
from bertune.core.sequences import group_by_length

GROUP_WASTE = 128  # padding tokens worth about one more pass
# These mix neighbouring positions without the attention mask, so padding changes their answers.
READS_PADDING = {"convbert", "fnet", "funnel", "mobilebert", "nystromformer", "yoso"}


def takes_segments(config: Any) -> bool:
    return getattr(config, "type_vocab_size", 0) > 1


def stock_forward(
    forward: Callable[[dict[str, Tensor]], Tensor], model: Any, batch: Batch, per_token: bool = False
) -> Tensor:
    """Run `forward` on padded groups of like length. Gives [B, ...] in the batch's order, or `per_token` [T, ...]."""
    config, (index, real) = model.config, batch.grid()
    unpadded = config.model_type in READS_PADDING and not model.training
    inputs = {"input_ids": batch.ids[index].masked_fill(~real, config.pad_token_id), "attention_mask": real.long()}
    if takes_segments(config):
        inputs["token_type_ids"] = batch.segments[index] * real

    if (
        not index.is_cpu and not unpadded
    ):  # on a GPU one pass is the cheapest, and picking rows would make the host wait
        outputs = forward(inputs)
        return outputs[batch.sequence_of_token(), batch.positions] if per_token else outputs

    rows: dict[int, Tensor] = {}
    for group in group_by_length(batch.lengths, 0 if unpadded else GROUP_WASTE, size=index.numel()):
        outputs = forward({name: x[group, : batch.lengths[group[0]]] for name, x in inputs.items()})
        rows |= dict(zip(group, outputs.unbind(), strict=True))
    return torch.cat([rows[i][:length] if per_token else rows[i][None] for i, length in enumerate(batch.lengths)])


class _Encoded(nn.Module):
    """Stands in for an encoder whose work is done: its `inputs_embeds` are its last hidden states."""

    def __init__(self, pooler: nn.Module | None) -> None:
        super().__init__()
        self.pooler = pooler

    def forward(self, *_: Any, inputs_embeds: Tensor, **__: Any) -> Any:
        pooled = None if self.pooler is None else self.pooler(inputs_embeds)
        return BaseModelOutputWithPooling(last_hidden_state=inputs_embeds, pooler_output=pooled)


def is_separable(config: Any) -> bool:
    """Whether `above_encoder` works. The task classes of Longformer and BART need the tokens themselves."""
    return config.model_type != "longformer" and not getattr(config, "is_encoder_decoder", False)


def above_encoder(model: Any) -> Any:
    """A view of `model`, on the same weights, that takes the encoder's output as its `inputs_embeds`."""
    view = copy.copy(model)
    view._modules = model._modules | {model.base_model_prefix: _Encoded(getattr(model.base_model, "pooler", None))}
    return view
