"""Putting a transformers model and a head together: with a new head for training, or as they were saved."""

from collections.abc import Callable

from torch import nn
from transformers import PreTrainedModel

from bertune.config.schema import HeadConfig, ModelConfig
from bertune.core.head_spec import HeadSpec
from bertune.errors import UserError
from bertune.nn.heads import LINEAR_HEADS, Head, LinearHead, ListwiseHead, MaskedHead, build_head
from bertune.nn.network import Network, output_layer, task_modules
from bertune.nn.per_token import MaskedNetwork, TokenNetwork
from bertune.nn.pooled import PooledNetwork, is_pass_through
from bertune.nn.pretrained import Pretrained
from bertune.nn.vocabulary import add_words


def _masked_network(model: PreTrainedModel, next_sentence: bool) -> Network:
    if next_sentence and model.config.model_type != "bert":
        raise UserError(f"Only BERT models predict the next sentence, and this is a {model.config.model_type}.")
    return MaskedNetwork(model, MaskedHead(model.config.vocab_size), next_sentence)


# These keep the transformers model's output layer, so their heads have no weights: only a loss and an activation.
_PER_TOKEN_NETWORKS: dict[str, Callable[..., Network]] = {
    "tags": lambda model: TokenNetwork(model, Head()),
    "span": lambda model: TokenNetwork(model, ListwiseHead()),
    "masked": _masked_network,
}


def start_network(
    pretrained: Pretrained,
    head_spec: HeadSpec,
    settings: ModelConfig,
    head: HeadConfig,
    head_class: type[Head] | None = None,
) -> Network:
    """The network to fine-tune. Whatever depends on the labels is new, whatever the checkpoint was trained for.

    A `head_class` is used in the place of the class that `head._target_` names.
    """
    model, tokenizer, untrained = pretrained
    if words := settings.extra_words():
        add_words(model, tokenizer, words)
    if model.config.model_type == "bert" and model.bert.pooler and is_pass_through(model.bert.pooler):
        nn.init.normal_(model.bert.pooler.dense.weight, std=model.config.initializer_range)
        untrained = untrained | {"bert.pooler.dense.weight", "bert.pooler.dense.bias"}
    task_layers = {module for _, module in task_modules(model)}
    for module in model.modules():
        rate = head.dropout if module in task_layers else settings.dropout
        if isinstance(module, nn.Dropout) and rate is not None:
            module.p = rate

    if head_spec.head in _PER_TOKEN_NETWORKS:
        if head_spec.classes:
            name, output = output_layer(model)
            model.set_submodule(name, LinearHead(output.in_features, head_spec.classes).linear)
        network = _PER_TOKEN_NETWORKS[head_spec.head](model, **head_spec.options)
    else:
        custom = head_class or head._target_
        kind = custom or LINEAR_HEADS["bce" if head.name == "bce" else head_spec.head]
        options = head.options if custom else head_spec.options
        network = PooledNetwork(
            model, lambda output: build_head(kind, output.in_features, head_spec.classes, options), head.pooling
        )
    untrained_parameters = [
        parameter for name, parameter in model.named_parameters() if name in untrained and parameter.requires_grad
    ]
    network.freeze(settings.freeze)
    if settings.lora:
        network.use_lora(settings.lora)
    for parameter in untrained_parameters:  # a pooler with random weights must learn, even in a frozen encoder
        parameter.requires_grad_(True)
    return network.train()  # transformers returns models in eval mode, and Lightning would keep it


def stored_network(model: PreTrainedModel, head_spec: HeadSpec) -> Network:
    """The network of a model in its stock form, where the output layer holds all that the head learnt."""
    if head_spec.head in _PER_TOKEN_NETWORKS:
        return _PER_TOKEN_NETWORKS[head_spec.head](model, **head_spec.options)

    def reuse_output_layer(output: nn.Linear) -> Head:
        head = LINEAR_HEADS[head_spec.head](output.in_features, output.out_features)
        head.linear = output
        return head

    return PooledNetwork(model, reuse_output_layer)
