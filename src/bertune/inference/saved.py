"""The stored form of a model: a stock transformers folder, plus `bertune.json`. Plain data, no pickles."""

import shutil
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from bertune.data.encoding import stock_settings
from bertune.errors import UserError, first_line
from bertune.inference.manifest import Manifest
from bertune.inference.stock_tokenizer import save_tokenizer
from bertune.nn.assembly import stored_network
from bertune.nn.heads import Head, ScoreHead, build_head
from bertune.nn.lora import lora_merged
from bertune.nn.network import Network
from bertune.nn.pooled import PooledNetwork
from bertune.nn.pretrained import load_config, load_pretrained
from bertune.tasks import TASK_TYPES

CUSTOM_HEAD_WEIGHTS = "head.safetensors"
STOCK_TASKS = {
    "ForSequenceClassification": "classification",
    "ForTokenClassification": "tagging",
    "ForQuestionAnswering": "qa",
    "ForMaskedLM": "pretrain",
}


class Loaded(NamedTuple):
    network: Network
    tokenizer: PreTrainedTokenizerBase
    manifest: Manifest


def above_encoder_weights(network: Network) -> dict[str, Tensor]:
    prefix = f"model.{network.model.base_model_prefix}."
    return {name: value for name, value in network.state_dict().items() if not name.startswith(prefix)}


def save_model(
    folder: Path, network: Network, tokenizer: PreTrainedTokenizerBase, manifest: Manifest, temperature: float = 1.0
) -> None:
    with lora_merged(network.model):
        if manifest.head == "custom":
            network.model.base_model.save_pretrained(folder)
            save_file(above_encoder_weights(network), folder / CUSTOM_HEAD_WEIGHTS)
        else:
            with network.stock_form(manifest.labels, temperature) as model:
                model.save_pretrained(folder)
    save_tokenizer(folder, tokenizer, manifest)
    manifest.write(folder)
    for file in folder.glob("*.safetensors"):  # safetensors makes files that only their owner can read
        shutil.copymode(folder / "config.json", file)


def load_model(folder: Path, head: str | type[Head] | None) -> Loaded:
    manifest = Manifest.read(folder)
    custom, head_spec = manifest.head == "custom", manifest.fitted_task.head_spec()
    if not custom:
        _refuse_head(folder, head)
    elif head is None:
        raise UserError(
            f"{folder} was trained with the head class {manifest.head_class}. Loading a model never runs code "
            "that it names, so name the class yourself: --head CLASS, or load(..., head=CLASS)."
        )
    model, tokenizer, untrained = load_pretrained(str(folder), head_spec.stock_class, safetensors_only=True)
    if head is not None:
        arguments = head_spec.classes, manifest.head_options
        network = PooledNetwork(
            model, lambda output: build_head(head, output.in_features, *arguments), manifest.pooling
        )
        _load_custom_head(network, folder / CUSTOM_HEAD_WEIGHTS)
        return Loaded(network.eval(), tokenizer, manifest)
    if untrained or head_spec.classes not in (0, model.config.num_labels):
        raise UserError(f"{folder} is damaged: its weights are not those of a model for {manifest.task}.")
    return Loaded(stored_network(model, head_spec).eval(), tokenizer, manifest)


def _load_custom_head(network: Network, file: Path) -> None:
    try:
        weights = load_file(file)
        if differing := weights.keys() ^ above_encoder_weights(network).keys():
            raise RuntimeError(f"only one of them has {min(differing)}")
        network.load_state_dict(weights, strict=False)
    except (OSError, RuntimeError, SafetensorError) as error:
        raise UserError(f"{file} is damaged, or does not fit this head class: {first_line(error)}") from error


def _refuse_head(model: Path | str, head: str | type[Head] | None) -> None:
    if head is not None:
        raise UserError(f"{model} has a built-in head, so a head class would be ignored. Leave the class out.")


def load_stock(name: str, head: str | type[Head] | None = None) -> Loaded:
    """A model that bertune did not train."""
    _refuse_head(name, head)
    config = load_config(name)
    architecture = "".join(config.architectures or ())
    if (task := next((task for end, task in STOCK_TASKS.items() if architecture.endswith(end)), None)) is None:
        raise UserError(f"{name} has not been trained for a task. Fine-tune it first, with model.name={name}.")
    if task == "classification" and config.problem_type == "multi_label_classification":
        task = "multilabel"
    elif task == "classification" and (config.problem_type == "regression" or config.num_labels == 1):
        task = "regression"
        if config.num_labels > 1:
            raise UserError(f"{name} gives {config.num_labels} numbers for a text, and bertune's regression gives one.")
    labels = [config.id2label[index] for index in range(config.num_labels)]
    if len(set(labels)) < len(labels):
        raise UserError(f"{name} gives two of its classes the same name. Correct id2label in its config.json.")

    head_spec = TASK_TYPES[task](labels).head_spec()
    model, tokenizer, untrained = load_pretrained(name, head_spec.stock_class)
    network = stored_network(model, head_spec).eval()
    if task == "regression" and config.problem_type != "regression":  # such as a reranker
        network.head = ScoreHead(network.head)
    # A masked language model may lack its pooler, which it freezes and never uses.
    needed = any(parameter.requires_grad for key, parameter in model.named_parameters() if key in untrained)
    if needed or (untrained and isinstance(network, PooledNetwork)):
        raise UserError(f"{name} lacks some of its weights, such as {min(untrained)}.")
    text = stock_settings(tokenizer, network.max_length or 512)
    return Loaded(network, tokenizer, Manifest(task, labels, "softmax", "pooler", text, None))
