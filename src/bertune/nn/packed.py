"""The padding-free encoder. It computes on a transformers model's own parameters, so files stay stock."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bertune.batch import Batch
from bertune.nn.attention import Attention, attention_for
from bertune.nn.dropout import dropout, dropout_add
from bertune.nn.families import Family, Layer, first_position


def encode(model: Any, family: Family, batch: Batch, cls_only: bool) -> Tensor:
    """The last hidden states: [T, hidden], or with `cls_only` each sequence's first, [B, hidden]."""
    heads = model.config.num_attention_heads
    attend = attention_for(batch, heads, model.config.hidden_size // heads)
    *layers, last = map(family.parts, family.stack(model.base_model))

    hidden = _embed(model, batch)
    for layer in layers:
        hidden = _layer(layer, hidden, heads, attend)
    return _layer(last, hidden, heads, attend, firsts=batch.bounds[:-1] if cls_only else None)


def _embed(model: Any, batch: Batch) -> Tensor:
    embeddings = model.base_model.embeddings
    words = embeddings.word_embeddings
    # Where there is a gradient to add to, only the batch's rows are added: a CPU is spared a new table of zeros.
    sparse = words.weight.grad is not None and words.weight.is_cpu
    hidden = F.embedding(batch.ids, words.weight, words.padding_idx, sparse=sparse)
    if hasattr(embeddings, "token_type_embeddings"):
        hidden = hidden + embeddings.token_type_embeddings(batch.segments)
    hidden = hidden + embeddings.position_embeddings(batch.positions + first_position(model))
    return dropout(embeddings.LayerNorm(hidden), _rate(embeddings.dropout))


def _layer(layer: Layer, hidden: Tensor, heads: int, attend: Attention, firsts: Tensor | None = None) -> Tensor:
    """One layer. With `firsts`, the other tokens give keys and values but are not computed themselves."""
    asking = sources = _for_products(hidden)
    if firsts is not None:
        hidden, asking = hidden.index_select(0, firsts), sources.index_select(0, firsts)
    projections = layer.query(asking), layer.key(sources), layer.value(sources)
    q, k, v = (x.unflatten(1, (heads, -1)) for x in projections)  # [T, heads, D]
    context = attend(q, k, v, _rate(layer.attention_dropout), firsts is not None).flatten(1)
    hidden = layer.merge_norm(dropout_add(layer.merge(context), hidden, _rate(layer.merge_dropout)))

    update = layer.contract(layer.activation(layer.expand(hidden)))
    return layer.contract_norm(dropout_add(update, hidden, _rate(layer.contract_dropout)))


def _for_products(hidden: Tensor) -> Tensor:
    """Cast once what autocast would cast, and keep for the backward pass, once for each projection."""
    device = hidden.device.type
    return hidden.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else hidden


def _rate(module: nn.Dropout | None) -> float:
    return module.p if module is not None and module.training else 0.0
