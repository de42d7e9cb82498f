"""Heads turn a network's features into outputs. A head owns its loss and its activation."""

import pkgutil
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bertune.core.batch import Batch
from bertune.errors import UserError, first_line


class Head(nn.Module):
    """Subclass this for a head of your own: it is built as `YourHead(features, classes, **options)`.

    `forward` maps [B, features] to outputs. If those are [B, classes] logits, nothing else is needed. If not, override
    `loss` and `probabilities`. bertune calls those through `losses` and `activate`, which other tasks' heads override.
    """

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss, given [B] class indices."""
        return F.cross_entropy(outputs, targets, reduction="none")

    def probabilities(self, outputs: Tensor) -> Tensor:
        """[B, classes], each row summing to 1."""
        return outputs.softmax(-1)

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """The loss of each of the batch's outputs."""
        assert batch.targets is not None
        return self.loss(outputs, batch.targets)

    def activate(self, outputs: Tensor) -> Tensor:
        """The values that the task makes its predictions from: probabilities, by default."""
        return self.probabilities(outputs)


class LinearHead(Head):
    """One logit for each class, and cross-entropy. It and its subclasses are saved as a stock output layer."""

    PROBLEM_TYPE: str | None = "single_label_classification"  # tells the stock pipeline which activation to apply

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, classes)
        nn.init.normal_(self.linear.weight, std=0.02)  # as BERT starts its own layers
        nn.init.zeros_(self.linear.bias)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.linear(pooled)

    def as_stock(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of the stock output layer that gives this head's answers."""
        return self.linear.weight, self.linear.bias


class BceHead(LinearHead):
    """One logit for the second of two classes, and binary cross-entropy."""

    def __init__(self, features: int, classes: int) -> None:
        if classes != 2:
            raise UserError(f"head=bce tells two classes apart, but the data has {classes}. Use head=softmax.")
        super().__init__(features, 1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs[:, 0], targets.float(), reduction="none")

    def probabilities(self, outputs: Tensor) -> Tensor:
        return torch.cat([-outputs, outputs], dim=1).sigmoid()

    def as_stock(self) -> tuple[Tensor, Tensor]:
        # sigmoid(z) is the second entry of softmax(0, z).
        return F.pad(self.linear.weight, (0, 0, 1, 0)), F.pad(self.linear.bias, (1, 0))


class MultilabelHead(LinearHead):
    """One logit for each label. The bias starts at the label's frequency, which it would take long to learn."""

    PROBLEM_TYPE = "multi_label_classification"

    def __init__(self, features: int, classes: int, shares: Sequence[float] = (0.5,)) -> None:
        super().__init__(features, classes)
        self.linear.bias.data += torch.tensor(shares).logit(eps=1e-4)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs, targets, reduction="none").sum(1)

    def activate(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()


class RegressionHead(LinearHead):
    """Squared error. It learns standardised labels, so their unit does not matter."""

    PROBLEM_TYPE = "regression"

    def __init__(self, features: int, classes: int, mean: float = 0.0, spread: float = 1.0) -> None:
        super().__init__(features, 1)
        self.mean, self.spread = mean, spread

    def forward(self, pooled: Tensor) -> Tensor:
        return self.linear(pooled) * self.spread + self.mean

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return ((outputs[:, 0] - targets) / self.spread).square()

    def activate(self, outputs: Tensor) -> Tensor:
        return outputs

    def as_stock(self) -> tuple[Tensor, Tensor]:
        return self.linear.weight * self.spread, self.linear.bias * self.spread + self.mean


class ScoreHead(Head):
    """A stock model's single logit as a score from 0 to 1, which is how `pipeline()` reads it."""

    def __init__(self, logit: Head) -> None:
        super().__init__()
        self.logit = logit

    def forward(self, pooled: Tensor) -> Tensor:
        return self.logit(pooled)

    def activate(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()


class ListwiseHead(Head):
    """Cross-entropy over the outputs of one example: its candidates, or the tokens that might begin an answer.

    The softmax runs down each column, within each example. The targets are one-hot in the same way.
    """

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        assert batch.targets is not None
        examples = batch.example_of_output[:, None].expand_as(outputs)
        zeros = outputs.new_zeros(len(batch.example_indices), outputs.shape[1])
        highest = zeros.scatter_reduce(0, examples, outputs.detach(), "amax", include_self=False)
        shifted = outputs - highest.gather(0, examples)
        totals = zeros.scatter_add(0, examples, shifted.exp()).gather(0, examples)
        return ((totals.log() - shifted) * batch.targets).mean(1)

    def activate(self, outputs: Tensor) -> Tensor:
        return outputs


class MultipleChoiceHead(ListwiseHead, LinearHead):
    """One logit for each candidate's sequence."""

    PROBLEM_TYPE = None

    def __init__(self, features: int, classes: int) -> None:
        super().__init__(features, 1)


class MaskedHead(Head):
    """Cross-entropy over the vocabulary, plus next-sentence prediction if two more logits follow."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        parts = enumerate(outputs.split(self.vocabulary, -1))
        return torch.stack([F.cross_entropy(part, targets[:, i], reduction="none") for i, part in parts]).sum(0)

    def activate(self, outputs: Tensor) -> Tensor:
        return torch.cat([part.log_softmax(-1) for part in outputs.split(self.vocabulary, -1)], -1)


LINEAR_HEADS: dict[str, type[LinearHead]] = {
    "softmax": LinearHead,
    "bce": BceHead,
    "multilabel": MultilabelHead,
    "regression": RegressionHead,
    "choice": MultipleChoiceHead,
}


def resolve_head(path: str) -> type[Head]:
    """The head class at a dotted path. Never pass a path read from a file: importing it runs code."""
    try:
        return _require_head(pkgutil.resolve_name(path))
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise UserError(f"Cannot build the head {path}: {first_line(error)}.") from error


def _require_head(head_class: object) -> type[Head]:
    if not (isinstance(head_class, type) and issubclass(head_class, Head)):
        raise TypeError("it is not a subclass of bertune.nn.heads.Head")
    return head_class


def build_head(kind: str | type[Head], features: int, classes: int, options: Mapping[str, object]) -> Head:
    """`kind` is a class, or its dotted path."""
    try:
        head_class = resolve_head(kind) if isinstance(kind, str) else _require_head(kind)
        return head_class(features, classes, **options)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise UserError(f"Cannot build the head {kind}: {first_line(error)}.") from error
