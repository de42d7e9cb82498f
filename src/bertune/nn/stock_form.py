"""Expressing a built-in head in the stock transformers class, so that any tool can load the result."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from bertune.nn.classifier import Classifier
from bertune.nn.heads import SoftmaxHead

# BERT's stock class always applies its tanh pooler. At this scale tanh is linear to about 1e-5, so a
# scaled identity there, undone in the output layer, passes the raw [CLS] state through.
PASS_THROUGH_SCALE = 2.0**-10


def is_pass_through(pooler: Any) -> bool:
    weight = pooler.dense.weight
    return torch.equal(weight, torch.eye(len(weight), device=weight.device) * PASS_THROUGH_SCALE)


def _linear(weight: torch.Tensor, bias: torch.Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")  # draws no random numbers
    layer.weight, layer.bias = nn.Parameter(weight.detach()), nn.Parameter(bias.detach())
    return layer


@contextmanager
def stock_form(classifier: Classifier, labels: Sequence[str]) -> Iterator[Any]:
    """Within the block, the transformers model gives the classifier's probabilities by a plain softmax."""
    model, head = classifier.model, classifier.head
    assert isinstance(head, SoftmaxHead)
    weight, bias = head.as_softmax()
    swaps = {}
    if classifier.pooling == "cls":
        identity = torch.eye(weight.shape[1]) * PASS_THROUGH_SCALE
        swaps["bert.pooler.dense"] = _linear(identity, torch.zeros(len(identity)))
        weight = weight / PASS_THROUGH_SCALE
    swaps[classifier.output_name] = _linear(weight, bias)

    model.config.id2label = dict(enumerate(labels))
    model.config.label2id = {label: index for index, label in enumerate(labels)}
    model.config.problem_type = "single_label_classification"
    originals = {name: model.get_submodule(name) for name in swaps}
    try:
        for name, module in swaps.items():
            model.set_submodule(name, module)
        yield model
    finally:
        for name, module in originals.items():
            model.set_submodule(name, module)
