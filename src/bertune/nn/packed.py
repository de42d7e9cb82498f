"""The padding-free encoder. It computes on a transformers model's own parameters, so files stay stock."""

from typing import Any

import torch
from torch import Tensor, nn

from bertune.core.batch import Batch
from bertune.nn.families import Family, Layer, first_position
from bertune.nn.kernels.attention import Attention, attention_for, gather
from bertune.nn.kernels.dropout import dropout, dropout_add


def encode(model: Any, family: Family, batch: Batch, cls_only: bool) -> Tensor:
    """The last hidden states: [T, hidden], or with `cls_only` each sequence's first, [B, hidden]."""
    heads = model.config.num_attention_heads
    attend = attention_for(batch, heads, model.config.hidden_size // heads)
    *layers, last = map(family.parts, family.stack(model.base_model))

    hidden = embed(model, batch.ids, batch.segments, batch.positions)
    for layer in layers:
        hidden = after_attention(layer, hidden, _context(layer, hidden, heads, attend))
    if cls_only:
        cls = gather(hidden, batch.cu_seqlens[:-1])
        return after_attention(last, cls, _cls_context(last, cls, hidden, heads, batch))
    return after_attention(last, hidden, _context(last, hidden, heads, attend))


def embed(model: Any, ids: Tensor, segments: Tensor, positions: Tensor) -> Tensor:
    embeddings = model.base_model.embeddings
    hidden = embeddings.word_embeddings(ids)
    if hasattr(embeddings, "token_type_embeddings"):
        hidden = hidden + embeddings.token_type_embeddings(segments)
    hidden = hidden + embeddings.position_embeddings(positions + first_position(model))
    return dropout(embeddings.LayerNorm(hidden), _rate(embeddings.dropout))


def _context(layer: Layer, hidden: Tensor, heads: int, attend: Attention) -> Tensor:
    x = _for_products(hidden)
    q, k, v = (project(x).unflatten(1, (heads, -1)) for project in (layer.query, layer.key, layer.value))
    return attend(q, k, v, _rate(layer.attention_dropout)).flatten(1)


def _cls_context(layer: Layer, cls: Tensor, hidden: Tensor, heads: int, batch: Batch) -> Tensor:
    """The context of [CLS] alone, with no key or value computed for any token.

    As q . (W x) = (W' q) . x, the key projection can be applied to the one query, and likewise the value
    projection to the weighted sum of the states.
    """
    index, real = batch.grid()
    states = gather(_for_products(hidden), index)  # [B, L, hidden]
    w_key, b_key, w_value, b_value = (
        part.unflatten(0, (heads, -1)) for linear in (layer.key, layer.value) for part in (linear.weight, linear.bias)
    )
    q = layer.query(cls).unflatten(1, (heads, -1))  # [B, heads, D]
    scores = (torch.einsum("bhd,hdc->bhc", q, w_key) @ states.mT).float() + (q * b_key).sum(-1, keepdim=True)
    weights = (scores * q.shape[-1] ** -0.5).masked_fill(~real[:, None], -torch.inf).softmax(-1)  # [B, heads, L]
    weights = dropout(weights, _rate(layer.attention_dropout))
    context = torch.einsum("bhc,hdc->bhd", weights @ states, w_value) + weights.sum(-1, keepdim=True) * b_value
    return context.flatten(1)


def after_attention(layer: Layer, hidden: Tensor, context: Tensor) -> Tensor:
    hidden = layer.merge_norm(dropout_add(layer.merge(context), hidden, _rate(layer.merge_dropout)))
    update = layer.contract(layer.activation(layer.expand(hidden)))
    return layer.contract_norm(dropout_add(update, hidden, _rate(layer.contract_dropout)))


def _for_products(hidden: Tensor) -> Tensor:
    """Cast once what autocast would cast, and keep for the backward pass, once for each projection."""
    device = hidden.device.type
    return hidden.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else hidden


def _rate(module: nn.Dropout | None) -> float:
    return module.p if module is not None and module.training else 0.0
