"""From a run's settings to its data module and its module. Mistakes surface here, before the first step."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch

from bertune.config.schema import Config
from bertune.core.batch import Batch
from bertune.core.hardware import AUTOCAST_TYPES
from bertune.data.files import Table
from bertune.errors import UserError
from bertune.nn.dry_run import forward_error
from bertune.nn.heads import resolve_head
from bertune.tasks import TASK_TYPES
from bertune.tasks.corpus import Corpus
from bertune.training.datamodule import TextDataModule
from bertune.training.module import FineTuneModule
from bertune.training.trainer import Placement


@dataclass
class TrainingSetup:
    config: Config
    placement: Placement
    data: TextDataModule
    module: FineTuneModule
    monitor: str  # the validation metric that picks the best model
    notes: list[str]  # for the user

    @property
    def monitor_sign(self) -> int:
        """1 if higher is better, and -1 if lower is."""
        return self.data.task.scorer.METRICS[self.monitor].sign


def set_up(config: Config, tables: Mapping[str, Table], overridden: Collection[str] = ()) -> TrainingSetup:
    """`tables` are the splits that are in memory. `overridden` holds the keys that were set on the command line.

    Any other setting that the model cannot meet is changed in `config`, so that the run records what it really used.
    """
    placement = Placement.of(config.trainer)
    TASK_TYPES[config.task].check_head(config.head)
    data_options: dict = asdict(config.data) | dict(tables)
    data = TextDataModule(
        **data_options,
        model=config.model.name,
        model_revision=config.model.revision,
        extra_tokens=config.model.extra_tokens,
        task=config.task,
        seed=config.seed,
        limit_train_batches=config.trainer.limit_train_batches,
        verbose=False,
    )
    if data.config.max_length < config.data.max_length and "data.max_length" in overridden:
        raise UserError(
            f"data.max_length={config.data.max_length} is past this model's limit of {data.config.max_length} tokens."
        )
    config.data.max_length = data.config.max_length
    monitor = _choose_monitor(config, data.corpus)

    torch.manual_seed(config.seed)  # for the weights of the new head
    model, head = config.model, config.head
    module = FineTuneModule(
        model.name,
        data.task,
        head=resolve_head(head._target_) if head._target_ else head.name,
        head_options=head.options,
        pooling=head.pooling,
        class_weights=head.class_weights,
        head_dropout=head.dropout,
        reset_head=head.reset,
        freeze=model.freeze,
        lora=model.lora,
        dropout=model.dropout,
        pretrained=model.pretrained,
        revision=model.revision,
        **asdict(config.optim),
        cuda_graphs=config.cuda_graphs,
        log_metrics=False,  # the run's callbacks log, by optimiser step
        verbose=False,
    )
    setup = TrainingSetup(config, placement, data, module, monitor, data.notes + module.notes)
    _check_epoch(config, len(data.sampler))
    _check_forward(setup)
    module.inference_precision = "32" if config.trainer.precision.startswith("32") else "auto"
    return setup


def _choose_monitor(config: Config, corpus: Corpus) -> str:
    task = corpus.task
    monitor = config.monitor or task.scorer.default_monitor(own_data=config.data.name == "file")
    allowed = [name for name, metric in task.scorer.METRICS.items() if metric.sign]
    if monitor not in allowed:
        raise UserError(f"monitor={monitor} is not allowed: for {task.NAME} it must be one of {', '.join(allowed)}.")
    labels = corpus.splits["validation"].labels
    if monitor == "auroc" and labels is not None and len(set(task.strata(labels))) == 1:
        raise UserError("monitor=auroc needs two classes in the validation split, which has one.")
    return monitor


def _check_epoch(config: Config, batches: int) -> None:
    trainer = config.trainer
    if isinstance(trainer.val_check_interval, int) and trainer.val_check_interval > batches:
        raise UserError(f"trainer.val_check_interval={trainer.val_check_interval} is more batches than an epoch has.")


def _check_forward(setup: TrainingSetup) -> None:
    """Refuse an architecture that cannot run. If only the precision that `auto` chose fails, fall back to fp32."""
    config, network, examples = setup.config, setup.module.network, setup.data.examples("train")
    batch = Batch.pack(*examples.encode(np.argmin(examples.lengths, keepdims=True)))
    model_type, cpu = network.model.config.model_type, torch.device("cpu")
    if (error := forward_error(network, AUTOCAST_TYPES[setup.placement.precision], cpu, batch)) is None:
        return
    if fp32_error := forward_error(network, None, cpu, batch):
        raise UserError(f"bertune cannot run this {model_type} for task={config.task}: {fp32_error}")
    if config.trainer.precision != "auto":
        raise UserError(f"This {model_type} fails in half precision ({error}). Use trainer.precision=32.")
    config.trainer.precision, setup.placement = "32", replace(setup.placement, precision="32-true")
    setup.notes.append(f"Training in fp32, since this architecture fails in half precision ({error}).")
