"""Everything that is loaded and checked before the first step, so that mistakes surface at once."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from bertune.config.schema import Config
from bertune.core.batch import Batch
from bertune.core.hardware import AUTOCAST_TYPES
from bertune.data.cleaning import remove_cleaning
from bertune.data.encoding import TextEncoder, TextSettings
from bertune.errors import UserError
from bertune.inference.export import export_obstacle
from bertune.inference.manifest import Manifest
from bertune.nn.assembly import start_network
from bertune.nn.network import Network
from bertune.nn.pretrained import load_pretrained
from bertune.nn.trial import forward_error
from bertune.tasks.corpus import Corpus, load_corpus
from bertune.training.datamodule import TextDataModule
from bertune.training.trainer import Placement
from bertune.training.warm_start import TrainedHead, starting_point


@dataclass
class TrainingSetup:
    config: Config
    placement: Placement
    network: Network
    tokenizer: Any
    data: TextDataModule
    manifest: Manifest
    monitor: str


def prepare(config: Config, overridden: Collection[str] = ()) -> TrainingSetup:
    """Defaults that the model cannot meet are changed in `config`, so that the run records what it really used.

    `overridden` holds the keys that the user set on the command line, which are never changed.
    """
    placement = Placement.of(config.trainer)
    corpus = load_corpus(config)
    task, head_spec = corpus.task, corpus.task.head_spec()
    monitor = _choose_monitor(config, corpus)

    torch.manual_seed(config.seed)  # before any new weight is drawn
    name = starting_point(config.model.name)
    pretrained = load_pretrained(name, head_spec.stock_class, config.model.pretrained, revision=config.model.revision)
    remove_cleaning(pretrained.tokenizer.backend_tokenizer)  # an earlier run's; this one has its own settings
    trained_head = TrainedHead.of(name, pretrained) if config.model.pretrained and not config.head.reset else None
    network = start_network(pretrained, head_spec, config.model, config.head)
    corpus.notes.extend(_fit_length(config, network, "data.max_length" in overridden))
    text = TextSettings(config.data.clean and not task.USES_SPANS, config.data.max_length, config.data.truncation)
    encoder = TextEncoder.like(pretrained.tokenizer, text)
    texts = min(2, len(corpus.columns.texts) + config.data.next_sentence)  # in one sequence
    _check_room(config, shortest=encoder.templates[texts].specials + texts)

    data = TextDataModule(corpus, encoder, config)
    _check_epoch(config, len(data.batches))
    if error := _check_forward(config, network, data, placement.precision):
        config.trainer.precision, placement = "32", replace(placement, precision="32-true")
        corpus.notes.append(f"Training in fp32, since this architecture fails in half precision ({error}).")
    if obstacle := export_obstacle(network):
        corpus.notes.append(obstacle)
    head = config.head
    manifest = Manifest(
        task=task.NAME,
        labels=task.labels,
        head="custom" if head._target_ else head.name,
        pooling=head.pooling,
        text=text,
        columns=corpus.columns,
        head_class=head._target_,
        head_options=head.options,
        task_options=task.options,
        precision="32" if config.trainer.precision.startswith("32") else "auto",
    )
    if trained_head:
        corpus.notes.append(trained_head.carry_over(network, manifest))
    return TrainingSetup(config, placement, network, pretrained.tokenizer, data, manifest, monitor)


def _choose_monitor(config: Config, corpus: Corpus) -> str:
    task = corpus.task
    monitor = config.monitor or task.default_monitor(config)
    allowed = [name for name, one in task.scorer.METRICS.items() if one.sign]
    if monitor not in allowed:
        raise UserError(f"monitor={monitor} is not allowed: for {task.NAME} it must be one of {', '.join(allowed)}.")
    if monitor == "auroc" and len(set(task.strata(corpus.splits["validation"].labels))) == 1:
        raise UserError("monitor=auroc needs two classes in the validation split, which has one.")
    return monitor


def _fit_length(config: Config, network: Network, overridden: bool) -> list[str]:
    """Lower a default length to the model's limit. Returns a note if it did."""
    wanted, longest = config.data.max_length, network.max_length
    if longest is None or wanted <= longest:
        return []
    if overridden:
        raise UserError(f"data.max_length={wanted} is past this model's limit of {longest} tokens.")
    config.data.max_length = longest
    return [f"data.max_length is {longest}, this model's limit, instead of {wanted}."]


def _check_forward(config: Config, network: Network, data: TextDataModule, precision: str) -> str | None:
    """Refuse an architecture that cannot run. Returns the error if only the precision that `auto` chose fails."""
    batch = Batch.pack(*data.train.encode(np.argmin(data.train.lengths, keepdims=True)))
    kind, cpu = network.model.config.model_type, torch.device("cpu")
    if (error := forward_error(network, AUTOCAST_TYPES[precision], cpu, batch)) is None:
        return None
    if exact_error := forward_error(network, None, cpu, batch):
        raise UserError(f"bertune cannot run this {kind} for task={config.task}: {exact_error}")
    if config.trainer.precision != "auto":
        raise UserError(f"This {kind} fails in half precision ({error}). Use trainer.precision=32.")
    return error


def _check_room(config: Config, shortest: int) -> None:
    if config.data.train_length < shortest:
        raise UserError(
            f"A length of {config.data.train_length} leaves no room beside the special tokens: "
            f"data.max_length and data.train_max_length must be at least {shortest}."
        )


def _check_epoch(config: Config, batches: int) -> None:
    trainer = config.trainer
    if not batches:
        raise UserError(f"trainer.limit_train_batches={trainer.limit_train_batches} leaves no batch.")
    if isinstance(trainer.val_check_interval, int) and trainer.val_check_interval > batches:
        raise UserError(f"trainer.val_check_interval={trainer.val_check_interval} is more batches than an epoch has.")
