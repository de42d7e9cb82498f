"""ModernBERT, Ettin and mmBERT without padding: rotary positions, sliding windows, a gated MLP and pre-norm layers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn
from transformers import PretrainedConfig

from bertune.core.batch import Batch
from bertune.nn.encoders.linear import PrepackedLinear
from bertune.nn.encoders.packed import PackedEncoder
from bertune.nn.encoders.stock import StockEncoder
from bertune.nn.kernels.attention import Attention, attention_for, gather


@dataclass(frozen=True)
class ModernBertLayer:
    """One layer's computation, on the transformers model's own modules."""

    heads: int
    attention_norm: nn.Module
    qkv: nn.Module
    attention_dropout: float
    attention_output: nn.Module
    attention_output_dropout: nn.Module
    mlp_norm: nn.Module
    up_projection: nn.Module
    activation: Callable[[Tensor], Tensor]
    mlp_dropout: nn.Module
    down_projection: nn.Module

    def packed(self, hidden: Tensor, attend: Attention, rotation: tuple[Tensor, Tensor], kept: Tensor | None) -> Tensor:
        """[T, hidden] to the same or, if `kept` gives the indices of some tokens, to the states of those alone."""
        q, k, v = self.qkv(self.attention_norm(hidden)).unflatten(1, (3, self.heads, -1)).unbind(1)
        context = attend(_rotate(q, *rotation), _rotate(k, *rotation), v, self.attention_dropout).flatten(1)
        if kept is not None:
            hidden, context = gather(hidden, kept), gather(context, kept)
        hidden = hidden + self.attention_output_dropout(self.attention_output(context))
        activated, gate = self.up_projection(self.mlp_norm(hidden)).chunk(2, -1)
        return hidden + self.down_projection(self.mlp_dropout(self.activation(activated) * gate))

    def prepacked(self) -> Self:
        return replace(
            self,
            qkv=PrepackedLinear(self.qkv),
            attention_output=PrepackedLinear(self.attention_output),
            up_projection=PrepackedLinear(self.up_projection),
            down_projection=PrepackedLinear(self.down_projection),
        )


class ModernBertEncoder(PackedEncoder[ModernBertLayer], StockEncoder):
    """Packed for training and scoring. For ONNX exports it inherits the padded methods of `StockEncoder`."""

    @classmethod
    def supports(cls, config: PretrainedConfig) -> bool:
        """Only the default rotary embedding: with others, a text's angles can depend on the longest in its batch."""
        rope_types = {config.rope_parameters[kind]["rope_type"] for kind in config.layer_types}
        return super().supports(config) and rope_types == {"default"}

    def layers(self) -> list[ModernBertLayer]:
        return [
            ModernBertLayer(
                heads=self.model.config.num_attention_heads,
                attention_norm=layer.attn_norm,
                qkv=layer.attn.Wqkv,
                attention_dropout=layer.attn.attention_dropout if layer.attn.training else 0.0,
                attention_output=layer.attn.Wo,
                attention_output_dropout=layer.attn.out_drop,
                mlp_norm=layer.mlp_norm,
                up_projection=layer.mlp.Wi,
                activation=layer.mlp.act,
                mlp_dropout=layer.mlp.drop,
                down_projection=layer.mlp.Wo,
            )
            for layer in self.model.base_model.layers
        ]

    def states(self, batch: Batch, cls_only: bool = False) -> Tensor:
        base, config, layers = self.model.base_model, self.model.config, self._prepacked_layers or self.layers()
        heads, hidden = config.num_attention_heads, base.embeddings(input_ids=batch.ids)
        attentions, rotations = {}, {}
        for kind in sorted(set(config.layer_types)):
            window = config.sliding_window if kind == "sliding_attention" else None
            attentions[kind] = attention_for(batch, heads, config.hidden_size // heads, window)
            cos, sin = (part[0, :, None] for part in base.rotary_emb(hidden, batch.positions[None], kind))  # [T, 1, D]
            half = sin.chunk(2, -1)[0]
            rotations[kind] = cos, torch.cat([-half, half], -1)
        for layer, kind in zip(layers, config.layer_types, strict=True):
            kept = batch.cu_seqlens[:-1] if cls_only and layer is layers[-1] else None
            hidden = layer.packed(hidden, attentions[kind], rotations[kind], kept)
        return base.final_norm(hidden)

    def pooled(self, batch: Batch) -> Tensor:
        cls_only = self.model.config.classifier_pooling == "cls"
        states = self.states(batch, cls_only).float()
        if not cls_only:
            sums = states.new_zeros(len(batch.lengths), states.shape[1]).index_add(0, batch.sequence_of_token(), states)
            states = sums / batch.cu_seqlens.diff()[:, None]
        with torch.autocast(states.device.type, enabled=False):  # with one row a text, fp32 costs little
            return self.model.drop(self.model.head(states))


def _rotate(x: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    """Turn each pair of dimensions i and i + D/2 by its token's angle, in fp32."""
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), signed_sin).to(x.dtype)
