"""BERT, RoBERTa and XLM-RoBERTa without padding: learnt positions, and a layer norm after each sublayer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn
from transformers.activations import GELUActivation

from bertune.core.batch import Batch
from bertune.nn.encoders.base import first_position
from bertune.nn.encoders.linear import PrepackedLinear, project_together, weight_and_bias
from bertune.nn.encoders.packed import PackedEncoder
from bertune.nn.kernels.attention import Attention, attention_for, gather
from bertune.nn.kernels.dropout import dropout, dropout_add, dropout_rate


@dataclass(frozen=True)
class BertLayer:
    """One layer's computation, on the transformers model's own modules."""

    heads: int
    query: nn.Module
    key: nn.Module
    value: nn.Module
    attention_dropout: nn.Dropout
    attention_output: nn.Module
    attention_output_dropout: nn.Dropout | None
    attention_norm: nn.LayerNorm
    up_projection: nn.Module
    activation: Callable[[Tensor], Tensor]
    down_projection: nn.Module
    output_dropout: nn.Dropout
    output_norm: nn.LayerNorm

    def packed(self, hidden: Tensor, attend: Attention) -> Tensor:
        """[T, hidden] to [T, hidden]."""
        x, linears = _cast_for_autocast(hidden), (self.query, self.key, self.value)
        # On a CPU, copying the weights together costs about what the one product saves.
        projections = project_together(x, linears) if x.is_cuda else [linear(x) for linear in linears]
        q, k, v = (projection.unflatten(1, (self.heads, -1)) for projection in projections)
        return self._after_attention(hidden, attend(q, k, v, dropout_rate(self.attention_dropout)).flatten(1))

    def packed_cls(self, hidden: Tensor, batch: Batch) -> Tensor:
        """[T, hidden] to the [B, hidden] of [CLS] alone, with no key or value computed for any token.

        As q . (W x) = (W' q) . x, the key projection can be applied to the one query, and likewise the value
        projection to the weighted sum of the states.
        """
        cls = gather(hidden, batch.cu_seqlens[:-1])
        index, is_token = batch.padded_view()
        states = gather(_cast_for_autocast(hidden), index)  # [B, L, hidden]
        w_key, b_key, w_value, b_value = (
            part.unflatten(0, (self.heads, -1)) for part in (*weight_and_bias(self.key), *weight_and_bias(self.value))
        )
        q = self.query(cls).unflatten(1, (self.heads, -1))  # [B, heads, D]
        scores = (torch.einsum("bhd,hdc->bhc", q, w_key) @ states.mT).float() + (q * b_key).sum(-1, keepdim=True)
        weights = (
            (scores * q.shape[-1] ** -0.5).masked_fill(~is_token[:, None], -torch.inf).softmax(-1)
        )  # [B, heads, L]
        weights = dropout(weights, dropout_rate(self.attention_dropout))
        context = torch.einsum("bhc,hdc->bhd", weights @ states, w_value) + weights.sum(-1, keepdim=True) * b_value
        return self._after_attention(cls, context.flatten(1))

    def padded(self, hidden: Tensor, mask: Tensor, cls_only: bool) -> Tensor:
        """[B, L, hidden] to the same, or to [B, 1, hidden], in operations that ONNX Runtime fuses."""
        queries = hidden[:, :1] if cls_only else hidden
        q, k, v = self.query(queries), self.key(hidden), self.value(hidden)
        mask = mask.expand(-1, -1, queries.shape[1], -1)
        context, *_ = torch.onnx.ops.attention(q, k, v, mask, q_num_heads=self.heads, kv_num_heads=self.heads)
        return self._after_attention(queries, context)

    def _after_attention(self, hidden: Tensor, context: Tensor) -> Tensor:
        update = self.attention_output(context)
        hidden = self.attention_norm(dropout_add(update, hidden, dropout_rate(self.attention_output_dropout)))
        update = self.down_projection(self.activation(self.up_projection(hidden)))
        return self.output_norm(dropout_add(update, hidden, dropout_rate(self.output_dropout)))

    def prepacked(self) -> Self:
        fuse_gelu = isinstance(self.activation, GELUActivation)
        return replace(
            self,
            query=PrepackedLinear(self.query),
            key=PrepackedLinear(self.key),
            value=PrepackedLinear(self.value),
            attention_output=PrepackedLinear(self.attention_output),
            up_projection=PrepackedLinear(self.up_projection, fuse_gelu),
            activation=nn.Identity() if fuse_gelu else self.activation,
            down_projection=PrepackedLinear(self.down_projection),
        )


class BertEncoder(PackedEncoder[BertLayer]):
    def layers(self) -> list[BertLayer]:
        return [
            BertLayer(
                heads=self.model.config.num_attention_heads,
                query=layer.attention.self.query,
                key=layer.attention.self.key,
                value=layer.attention.self.value,
                attention_dropout=layer.attention.self.dropout,
                attention_output=layer.attention.output.dense,
                attention_output_dropout=layer.attention.output.dropout,
                attention_norm=layer.attention.output.LayerNorm,
                up_projection=layer.intermediate.dense,
                activation=layer.intermediate.intermediate_act_fn,
                down_projection=layer.output.dense,
                output_dropout=layer.output.dropout,
                output_norm=layer.output.LayerNorm,
            )
            for layer in self.model.base_model.encoder.layer
        ]

    def states(self, batch: Batch, cls_only: bool = False) -> Tensor:
        *layers, last = self._prepacked_layers or self.layers()
        attend = attention_for(batch, last.heads, self.model.config.hidden_size // last.heads)
        hidden = self._embed(batch.ids, batch.segments, batch.positions)
        for layer in layers:
            hidden = layer.packed(hidden, attend)
        return last.packed_cls(hidden, batch) if cls_only else last.packed(hidden, attend)

    def padded_states(self, inputs: dict[str, Tensor], cls_only: bool = False) -> Tensor:
        ids, layers = inputs["input_ids"], self.layers()
        hidden = self._embed(ids, inputs.get("token_type_ids", torch.zeros_like(ids)), torch.arange(ids.shape[1]))
        mask = (inputs["attention_mask"][:, None, None] - 1) * 1e4  # [B, 1, 1, L], added to the attention scores
        for layer in layers:
            hidden = layer.padded(hidden, mask, cls_only and layer is layers[-1])
        return hidden[:, 0] if cls_only else hidden

    def _embed(self, ids: Tensor, segments: Tensor, positions: Tensor) -> Tensor:
        embeddings = self.model.base_model.embeddings
        hidden = embeddings.word_embeddings(ids)
        if hasattr(embeddings, "token_type_embeddings"):
            hidden = hidden + embeddings.token_type_embeddings(segments)
        hidden = hidden + embeddings.position_embeddings(positions + first_position(self.model))
        return dropout(embeddings.LayerNorm(hidden), dropout_rate(embeddings.dropout))


def _cast_for_autocast(hidden: Tensor) -> Tensor:
    """Cast once. Autocast would make a copy for each projection, and keep them all for the backward pass."""
    device = hidden.device.type
    return hidden.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else hidden
