"""Everything that is loaded and checked before the first step, so that mistakes surface at once."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.plugins.environments import LightningEnvironment

from bertune.config import Config
from bertune.data.corpus import Corpus, load_corpus
from bertune.data.encoding import TextEncoder, TextSettings
from bertune.errors import UserError, first_line
from bertune.hardware import choose_precision, describe_device
from bertune.inference.saved import Manifest
from bertune.nn.classifier import Classifier
from bertune.nn.pretrained import load_pretrained, start_classifier
from bertune.tasks.classification import Classification
from bertune.training.checkpoints import SafeCheckpointIO
from bertune.training.datamodule import TextData
from bertune.training.optimizer import batches_per_epoch


@dataclass
class Prepared:
    classifier: Classifier
    data: TextData
    manifest: Manifest
    monitor: str
    device: torch.device
    hardware: dict[str, str]


def build_trainer(config: Config, callbacks: Sequence[Callback] = (), **changes: Any) -> Trainer:
    """A silent Trainer with no end of its own: a callback stops it."""
    arguments: dict[str, Any] = asdict(config.trainer) | {
        "max_epochs": -1,
        "max_steps": -1,
        "precision": "32-true",
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "use_distributed_sampler": False,
    }
    try:
        # Which device `auto` stands for is Lightning's choice, and the precision depends on it.
        plain = Trainer(**arguments, plugins=[LightningEnvironment()])
        if plain.world_size > 1:
            raise UserError(f"trainer.devices={config.trainer.devices} is several devices, and bertune uses one.")
        arguments["precision"] = choose_precision(config.trainer.precision, plain.strategy.root_device.type)
        arguments["plugins"] = [LightningEnvironment(), SafeCheckpointIO()]
        return Trainer(**arguments | changes, callbacks=list(callbacks))
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"Lightning refuses the trainer settings: {first_line(error)}") from error


def prepare(config: Config) -> Prepared:
    trainer = build_trainer(config)
    device = trainer.strategy.root_device
    hardware = {"device": describe_device(device), "precision": trainer.precision}
    corpus = load_corpus(config.data, config.seed)
    monitor = _choose_monitor(config, corpus)

    torch.manual_seed(config.seed)  # before any new weight is drawn
    pretrained = load_pretrained(config.model.name)
    classifier = start_classifier(pretrained, config.model, config.head, len(corpus.labels))
    text = TextSettings(config.data.clean, config.data.max_length, config.data.truncation)
    encoder, pairs = TextEncoder(pretrained.tokenizer, text), corpus.columns.text_pair is not None
    _check_lengths(config, classifier, shortest=encoder.templates[1 + pairs].specials + 1 + pairs)

    data = TextData(corpus, encoder, config.data, config.seed)
    _check_epoch(config, len(data.batches))
    head = config.head
    kind = "custom" if head._target_ else head.name
    manifest = Manifest(
        config.task, corpus.labels, kind, head.pooling, text, corpus.columns, head._target_, head.options
    )
    return Prepared(classifier, data, manifest, monitor, device, hardware)


def _choose_monitor(config: Config, corpus: Corpus) -> str:
    monitor = config.monitor or Classification.DEFAULT_MONITOR
    if monitor not in Classification.MONITORS:
        raise UserError(f"monitor={monitor} is not allowed: it must be one of {', '.join(Classification.MONITORS)}.")
    targets = corpus.splits["validation"].targets
    if monitor == "auroc" and targets is not None and targets.min() == targets.max():
        raise UserError("monitor=auroc needs two classes in the validation split, which has one.")
    return monitor


def _check_lengths(config: Config, classifier: Classifier, shortest: int) -> None:
    longest = classifier.max_length
    if longest and config.data.max_length > longest:
        raise UserError(f"data.max_length={config.data.max_length} is past this model's limit of {longest} tokens.")
    if config.data.train_length < shortest:
        raise UserError(
            f"A length of {config.data.train_length} leaves no room beside the special tokens: "
            f"data.max_length and data.train_max_length must be at least {shortest}."
        )


def _check_epoch(config: Config, batches: int) -> None:
    trainer = config.trainer
    if not (used := batches_per_epoch(trainer, batches)):
        raise UserError(f"trainer.limit_train_batches={trainer.limit_train_batches} leaves none of {batches} batches.")
    if isinstance(trainer.val_check_interval, int) and trainer.val_check_interval > used:
        raise UserError(f"trainer.val_check_interval={trainer.val_check_interval} is more batches than an epoch has.")
