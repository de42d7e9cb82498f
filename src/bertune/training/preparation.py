"""Everything that is loaded and checked before the first step, so that mistakes surface at once."""

from dataclasses import asdict, dataclass
from typing import Any

import torch

from bertune.config import Config
from bertune.data.encoding import TextEncoder, TextSettings
from bertune.errors import UserError
from bertune.inference.manifest import Manifest
from bertune.nn.assembly import start_network
from bertune.nn.network import Network
from bertune.nn.pretrained import load_pretrained
from bertune.training.corpus import Corpus, load_corpus
from bertune.training.datamodule import TextData
from bertune.training.placement import Placement


@dataclass
class Prepared:
    config: Config
    placement: Placement
    network: Network
    tokenizer: Any
    data: TextData
    manifest: Manifest
    monitor: str


def prepare(config: Config) -> Prepared:
    placement = Placement.of(config.trainer)
    corpus = load_corpus(config)
    task, blueprint = corpus.task, corpus.task.blueprint()
    monitor = _choose_monitor(config, corpus)

    torch.manual_seed(config.seed)  # before any new weight is drawn
    pretrained = load_pretrained(
        config.model.name, blueprint.stock_class, config.model.pretrained, revision=config.model.revision
    )
    network = start_network(pretrained, blueprint, config.model, config.head)
    text = TextSettings(config.data.clean and not task.USES_SPANS, config.data.max_length, config.data.truncation)
    encoder = TextEncoder.like(pretrained.tokenizer, text)
    texts = min(2, len(corpus.columns.texts) + config.data.next_sentence)  # in one sequence
    _check_lengths(config, network, shortest=encoder.templates[texts].specials + texts)

    data = TextData(corpus, encoder, config)
    _check_epoch(config, len(data.batches))
    head, options = config.head, asdict(task)
    manifest = Manifest(
        task=task.NAME,
        labels=options.pop("labels"),
        head="custom" if head._target_ else head.name,
        pooling=head.pooling,
        text=text,
        columns=corpus.columns,
        head_class=head._target_,
        head_options=head.options,
        task_options=options,
        precision="32" if config.trainer.precision.startswith("32") else "auto",
    )
    return Prepared(config, placement, network, pretrained.tokenizer, data, manifest, monitor)


def _choose_monitor(config: Config, corpus: Corpus) -> str:
    task = corpus.task
    monitor = config.monitor or task.default_monitor(config)
    allowed = [name for name, one in task.METRICS.items() if one.sign]
    if monitor not in allowed:
        raise UserError(f"monitor={monitor} is not allowed: for {task.NAME} it must be one of {', '.join(allowed)}.")
    if monitor == "auroc" and len(set(task.strata(corpus.splits["validation"].labels))) == 1:
        raise UserError("monitor=auroc needs two classes in the validation split, which has one.")
    return monitor


def _check_lengths(config: Config, network: Network, shortest: int) -> None:
    longest = network.max_length
    if longest and config.data.max_length > longest:
        raise UserError(f"data.max_length={config.data.max_length} is past this model's limit of {longest} tokens.")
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
