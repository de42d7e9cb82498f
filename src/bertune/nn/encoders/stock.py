"""The fallback for any other architecture: transformers' own forward pass, on padded inputs."""

from collections.abc import Callable

import torch
from torch import Tensor
from transformers import PretrainedConfig, PreTrainedModel

from bertune.core.batch import Batch
from bertune.core.sequences import group_by_length
from bertune.nn.encoders.base import Encoder
from bertune.nn.task_layers import output_features

MAX_GROUP_PADDING = 128  # this many padding tokens cost about as much as one more pass
# These mix neighbouring positions without the attention mask, so padding changes their answers.
READS_PADDING = {"convbert", "fnet", "funnel", "mobilebert", "nystromformer", "yoso"}


class StockEncoder(Encoder):
    ONNX_OPSET = 20  # from 23 on, torch fuses the attention of some models wrongly

    def states(self, batch: Batch, cls_only: bool = False) -> Tensor:
        states = run_padded(self.padded_states, self.model, batch, per_token=True)
        return states[batch.cu_seqlens[:-1]] if cls_only else states

    def padded_states(self, inputs: dict[str, Tensor], cls_only: bool = False) -> Tensor:
        states = self.model.base_model(**inputs)[0]
        return states[:, 0] if cls_only else states

    def pooled(self, batch: Batch) -> Tensor:
        return run_padded(self.padded_pooled, self.model, batch).float()

    def padded_pooled(self, inputs: dict[str, Tensor]) -> Tensor:
        """The whole model runs, since its pooling may read any token."""
        return output_features(self.model, inputs)


def takes_segments(config: PretrainedConfig) -> bool:
    return getattr(config, "type_vocab_size", 0) > 1


def run_padded(
    forward: Callable[[dict[str, Tensor]], Tensor], model: PreTrainedModel, batch: Batch, per_token: bool = False
) -> Tensor:
    """Run `forward` on padded groups of similar length. Gives [B, ...] in batch order, or `per_token` [T, ...]."""
    config, (index, is_token) = model.config, batch.padded_view()
    avoid_padding = config.model_type in READS_PADDING and not model.training
    inputs = {
        "input_ids": batch.ids[index].masked_fill(~is_token, config.pad_token_id),
        "attention_mask": is_token.long(),
    }
    if takes_segments(config):
        inputs["token_type_ids"] = batch.segments[index] * is_token

    # On a GPU a single pass is the fastest, and selecting rows would make the host wait.
    if not index.is_cpu and not avoid_padding:
        outputs = forward(inputs)
        return outputs[batch.sequence_of_token(), batch.positions] if per_token else outputs

    rows: dict[int, Tensor] = {}
    for group in group_by_length(batch.lengths, 0 if avoid_padding else MAX_GROUP_PADDING, index.numel()):
        outputs = forward({name: x[group, : batch.lengths[group[0]]] for name, x in inputs.items()})
        rows |= dict(zip(group, outputs.unbind(), strict=True))
    return torch.cat([rows[i][:length] if per_token else rows[i][None] for i, length in enumerate(batch.lengths)])
