"""Heads turn pooled features into answers. A head owns its loss and its activation."""

import pkgutil
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bertune.errors import UserError, first_line


class Head(nn.Module):
    """Subclass this for a head of your own: it is built as `YourHead(features, classes, **options)`.

    `forward` maps [B, features] to outputs. If those are [B, classes] logits, nothing else is needed.
    """

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss, given [B] class indices."""
        return F.cross_entropy(outputs, targets, reduction="none")

    def probabilities(self, outputs: Tensor) -> Tensor:
        """[B, classes], each row summing to 1."""
        return outputs.softmax(-1)


class SoftmaxHead(Head):
    """One logit a class, and cross-entropy."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, classes)
        nn.init.normal_(self.linear.weight, std=0.02)  # as BERT starts its own layers
        nn.init.zeros_(self.linear.bias)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.linear(pooled)

    def as_softmax(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of a linear layer whose softmax gives this head's probabilities."""
        return self.linear.weight, self.linear.bias


class BceHead(SoftmaxHead):
    """One logit for the second of two classes, and binary cross-entropy."""

    def __init__(self, features: int, classes: int) -> None:
        if classes != 2:
            raise UserError(f"head=bce tells two classes apart, but the data has {classes}. Use head=softmax.")
        super().__init__(features, 1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs[:, 0], targets.float(), reduction="none")

    def probabilities(self, outputs: Tensor) -> Tensor:
        return torch.cat([-outputs, outputs], dim=1).sigmoid()

    def as_softmax(self) -> tuple[Tensor, Tensor]:
        # sigmoid(z) is the second entry of softmax(0, z).
        return F.pad(self.linear.weight, (0, 0, 1, 0)), F.pad(self.linear.bias, (1, 0))


BUILT_IN_HEADS: dict[str, type[Head]] = {"softmax": SoftmaxHead, "bce": BceHead}


def build_head(kind: str | type[Head], features: int, classes: int, options: Mapping[str, Any]) -> Head:
    """`kind` is a class, or its dotted path. Never pass a path read from a file: importing it runs code."""
    try:
        cls = pkgutil.resolve_name(kind) if isinstance(kind, str) else kind
        if not (isinstance(cls, type) and issubclass(cls, Head)):
            raise TypeError("it is not a subclass of bertune.nn.heads.Head")
        return cls(features, classes, **options)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise UserError(f"Cannot build the head {kind}: {first_line(error)}.") from error
