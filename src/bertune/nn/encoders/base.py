"""What a network needs from an encoder."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import torch
from torch import Tensor
from transformers import PretrainedConfig, PreTrainedModel

from bertune.core.batch import Batch
from bertune.nn.task_layers import above_encoder, output_features


class Encoder(ABC):
    """Runs a transformers model's encoder, on a packed batch or, for export, on a tokenizer's padded inputs.

    It is not a module and has no weights of its own, so checkpoints and saved models keep transformers' names.
    """

    PACKED: ClassVar[bool] = False  # whether bertune's own code runs the layers, without padding
    ONNX_OPSET: ClassVar[int] = 23  # the first with an Attention operator

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model

    @classmethod
    def supports(cls, config: PretrainedConfig) -> bool:
        """Whether it can run this model of its family. The packed encoders have no causal mask."""
        return not getattr(config, "is_decoder", False)

    @abstractmethod
    def states(self, batch: Batch, cls_only: bool = False) -> Tensor:
        """The last hidden states: [T, hidden], or with `cls_only` each sequence's first, [B, hidden]."""

    @abstractmethod
    def padded_states(self, inputs: dict[str, Tensor], cls_only: bool = False) -> Tensor:
        """The last hidden states: [B, L, hidden], or with `cls_only` each sequence's first, [B, hidden]."""

    def pooled(self, batch: Batch) -> Tensor:
        """What a sequence classifier's output layer reads, [B, features], in fp32. By default it comes from [CLS]."""
        states = self.states(batch, cls_only=True)
        with torch.autocast(states.device.type, enabled=False):  # with one row a text, fp32 costs little
            return self._pool(states.float())

    def padded_pooled(self, inputs: dict[str, Tensor]) -> Tensor:
        return self._pool(self.padded_states(inputs, cls_only=True))

    def _pool(self, cls_states: Tensor) -> Tensor:
        return output_features(above_encoder(self.model), {"inputs_embeds": cls_states[:, None]})

    def prepacked(self) -> Self:
        """An inference copy for bf16 on a CPU, or this encoder if it has none. Rebuild it after the weights change."""
        return self


def first_position(model: PreTrainedModel) -> int:
    """The position id of a sequence's first token. In RoBERTa and related models it follows the padding id."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else padding + 1


def max_positions(model: PreTrainedModel) -> int | None:
    """The most tokens that the encoder has positions for, or None if it has no limit."""
    positions = getattr(model.config, "max_position_embeddings", 0)
    return positions - first_position(model) if positions > 0 else None
