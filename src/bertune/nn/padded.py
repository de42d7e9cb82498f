"""The classic encoders on padded inputs, in few and plain operations that an ONNX runtime fuses."""

from typing import Any

import torch
from torch import Tensor

from bertune.nn.families import Family
from bertune.nn.packed import after_attention, embed


def encode_padded(model: Any, family: Family, inputs: dict[str, Tensor], cls_only: bool) -> Tensor:
    """The last hidden states, [B, L, hidden]; with `cls_only` the last layer computes the first token alone."""
    ids, heads = inputs["input_ids"], model.config.num_attention_heads
    hidden = embed(model, ids, inputs.get("token_type_ids", torch.zeros_like(ids)), torch.arange(ids.shape[1]))
    hidden_keys = (inputs["attention_mask"][:, None, None] - 1) * 1e4  # [B, 1, 1, L], added to the scores
    layers = list(map(family.parts, family.stack(model.base_model)))
    for layer in layers:
        asking = hidden[:, :1] if cls_only and layer is layers[-1] else hidden
        q, k, v = layer.query(asking), layer.key(hidden), layer.value(hidden)
        mask = hidden_keys.expand(-1, -1, asking.shape[1], -1)
        context, *_ = torch.onnx.ops.attention(q, k, v, mask, q_num_heads=heads, kv_num_heads=heads)
        hidden = after_attention(layer, asking, context)
    return hidden
