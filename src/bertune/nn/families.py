"""Where each classic post-norm encoder in transformers keeps its parts."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from torch import Tensor, nn


class Layer(NamedTuple):
    """One encoder layer's own modules, under the same names for every family."""

    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    attention_dropout: nn.Dropout
    merge: nn.Linear
    merge_dropout: nn.Dropout | None
    merge_norm: nn.LayerNorm
    expand: nn.Linear
    activation: Callable[[Tensor], Tensor]
    contract: nn.Linear
    contract_dropout: nn.Dropout
    contract_norm: nn.LayerNorm


@dataclass(frozen=True)
class Family:
    stack: Callable[[Any], nn.ModuleList]  # the base model's layers
    parts: Callable[[Any], Layer]


def _bert_parts(layer: Any) -> Layer:
    attention, merge, output = layer.attention.self, layer.attention.output, layer.output
    return Layer(
        *(attention.query, attention.key, attention.value, attention.dropout),
        *(merge.dense, merge.dropout, merge.LayerNorm),
        *(layer.intermediate.dense, layer.intermediate.intermediate_act_fn),
        *(output.dense, output.dropout, output.LayerNorm),
    )


def _distilbert_parts(layer: Any) -> Layer:
    attention, ffn = layer.attention, layer.ffn
    return Layer(
        *(attention.q_lin, attention.k_lin, attention.v_lin, attention.dropout),
        *(attention.out_lin, None, layer.sa_layer_norm),
        *(ffn.lin1, ffn.activation),
        *(ffn.lin2, ffn.dropout, layer.output_layer_norm),
    )


_BERT = Family(attrgetter("encoder.layer"), _bert_parts)
_DISTILBERT = Family(attrgetter("transformer.layer"), _distilbert_parts)
_FAMILIES = {"bert": _BERT, "roberta": _BERT, "xlm-roberta": _BERT, "distilbert": _DISTILBERT}


def family_of(config: Any) -> Family | None:
    """The family that the packed encoder serves this model as, if any."""
    return None if getattr(config, "is_decoder", False) else _FAMILIES.get(config.model_type)


def first_position(model: Any) -> int:
    """The position id of a sequence's first token. RoBERTa and its kin count on from their padding id."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else padding + 1


def max_positions(model: Any) -> int | None:
    """The most tokens that the encoder has positions for, or None if it has no limit."""
    positions = getattr(model.config, "max_position_embeddings", 0)
    return positions - first_position(model) if positions > 0 else None
