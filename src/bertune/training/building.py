"""Finding the pretrained model that a run starts from, and building its network."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import xxhash
from transformers import PreTrainedTokenizerBase

from bertune.config.presets import preset
from bertune.config.schema import HeadConfig, ModelConfig
from bertune.data.cleaning import remove_cleaning
from bertune.errors import UserError
from bertune.inference.export import export_obstacle
from bertune.inference.manifest import Manifest, find_model
from bertune.inference.runtime import is_export
from bertune.nn.assembly import start_network
from bertune.nn.heads import Head
from bertune.nn.network import Network
from bertune.nn.pretrained import load_pretrained
from bertune.runs import Run
from bertune.tasks import Task
from bertune.training.warm_start import TrainedHead


class BuiltModel(NamedTuple):
    network: Network
    tokenizer: PreTrainedTokenizerBase
    manifest: Manifest
    notes: list[str]  # for the user


def resolve_model(model: str | os.PathLike[str]) -> str:
    """What transformers should load, given a Hub id, a model's folder, a run's folder or a name in `conf/model/`."""
    name = os.fspath(model)
    if not Path(name).expanduser().is_dir():
        return settings["model"]["name"] if (settings := preset("model", name)) else name
    found = find_model(name)
    if is_export(Path(found)):
        raise UserError(f"{name} is an export, which cannot be trained. Name the run that it was made from.")
    return str(found)


def vocabulary_digest(tokenizer: PreTrainedTokenizerBase) -> str:
    vocabulary = tokenizer.get_vocab()
    return xxhash.xxh3_128_hexdigest("\n".join(sorted(vocabulary, key=vocabulary.__getitem__)).encode())


def build_model(task: Task, model: ModelConfig, head: HeadConfig, head_class: type[Head] | None) -> BuiltModel:
    """The pretrained encoder with a head for `task`. If the model has a trained head already, it is carried over."""
    name, spec, data = resolve_model(model.name), task.head_spec(), task.training_data
    assert data is not None
    pretrained = load_pretrained(name, spec.stock_class, model.pretrained, revision=model.revision)
    remove_cleaning(pretrained.tokenizer.backend_tokenizer)  # a model that bertune saved has its run's built in
    trained_head = TrainedHead.of(name, pretrained) if model.pretrained and not head.reset else None
    network = start_network(pretrained, spec, model, head, head_class)
    if vocabulary_digest(pretrained.tokenizer) != data.tokenizer_digest:
        raise UserError(f"The data was tokenised for another model than {model.name}. Give both the same model=.")

    manifest = Manifest(
        task=task.NAME,
        labels=task.labels,
        head="custom" if head_class else head.name,
        pooling=head.pooling,
        text=data.text,
        columns=data.columns,
        head_class=head._target_,
        head_options=json.loads(json.dumps(head.options)),
        task_options=task.options,
    )
    notes = [export_obstacle(network), trained_head and trained_head.carry_over(network, manifest)]
    if model.pretrained and (run := Run(Path(name).absolute().parent)).model == Path(name).absolute():
        notes.insert(0, run.unfinished_note())
    return BuiltModel(network, pretrained.tokenizer, manifest, [note for note in notes if note])
