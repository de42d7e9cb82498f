"""The LightningModule: a pretrained encoder with a head for any task."""

import os
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from bertune.config.presets import defaults, preset, rate_for_new_weights
from bertune.config.schema import HeadConfig, ModelConfig, OptimConfig, validate
from bertune.core import terminal
from bertune.core.batch import Batch
from bertune.core.hardware import GRAPH_DEVICES, NO_FUSED_ATTENTION_DROPOUT
from bertune.core.overwriting import writing
from bertune.core.quiet import quiet_libraries
from bertune.core.records import Record
from bertune.errors import UserError
from bertune.inference.engine import TorchEngine
from bertune.inference.manifest import BEST_RECORD
from bertune.inference.runtime import is_export
from bertune.inference.saved import save_model
from bertune.nn.heads import Head
from bertune.runs import Run
from bertune.tasks import Task, task_from_dict
from bertune.training import graphed_step
from bertune.training.building import build_model
from bertune.training.callbacks.cpu import SparseEmbeddingGradients
from bertune.training.evaluation import Evaluator
from bertune.training.loaders import EvaluationBatch, TrainingBatch
from bertune.training.optimizer import Schedule, build_optimizer, check_finite, clip_in_step

# A CPU runs a larger batch as several micro-batches. The gradient is the same, and memory stops growing with the batch.
CPU_MICRO_BATCH_TOKENS = 2560


class FineTuneModule(LightningModule):
    """Fine-tunes `model` with AdamW, and logs the task's metrics as `validation/NAME` and `test/NAME`.

    Args:
        model: A Hub id, a folder, a run, or a name in `conf/model/` such as "bert_tiny".
        task: The `task` of a `TextDataModule`.
        head: "softmax", "bce", or your own subclass of `bertune.nn.heads.Head`, which is given `head_options`.
        pooling, class_weights, head_dropout, reset_head: As the `head.*` keys.
        freeze, lora, dropout, pretrained, revision: As the `model.*` keys.
        lr, weight_decay, schedule, warmup, layer_decay: As the `optim.*` keys. By default `lr` is what `train.py`
            would use for this `model`, `freeze` and `lora`.
        total_steps: The length of the learning rate schedule. By default, as many steps as the Trainer will take.
        inference_precision: "32", or "auto" for half precision where it is faster. By default as in training.
        cuda_graphs: Whether to replay the training step as CUDA graphs, where that is possible.
        log_metrics: Whether metrics go to the Trainer's loggers. Callbacks can always monitor the scores.
        verbose: Whether to print the `notes`, such as what was kept of a fine-tuned model's head.

    Attributes:
        metrics: The scores of the latest validation or test.
        step_summary: After training on a CUDA GPU, how many batches were replayed and why the others were not.
    """

    class_weights: Tensor | None

    def __init__(
        self,
        model: str | os.PathLike[str],
        task: Task | dict,
        *,
        head: str | type[Head] = "softmax",
        head_options: dict[str, object] | None = None,
        pooling: str = "pooler",
        class_weights: str | None = None,
        head_dropout: float | None = None,
        reset_head: bool = False,
        freeze: int | float | str = 0,
        lora: int | None = None,
        dropout: float | None = None,
        pretrained: bool = True,
        revision: str | None = None,
        lr: float | None = None,
        weight_decay: float = 0.01,
        schedule: str = "linear",
        warmup: float = 0.1,
        layer_decay: float = 1.0,
        total_steps: int | None = None,
        inference_precision: str | None = None,
        cuda_graphs: bool = False,
        log_metrics: bool = True,
        verbose: bool = True,
    ) -> None:
        super().__init__()
        self.task = task_from_dict(task) if isinstance(task, dict) else task
        if not isinstance(self.task, Task) or (data := self.task.training_data) is None:
            raise UserError("FineTuneModule needs the labels of its task: pass task=data.task, from a TextDataModule.")
        if head == "custom":
            raise UserError("This checkpoint has your own head. Name it: load_from_checkpoint(path, head=YourHead).")
        head_class = None if isinstance(head, str) else head
        if total_steps is not None and total_steps < 1:
            raise UserError(f"total_steps={total_steps} is not allowed: it must be above 0.")
        if inference_precision not in (None, "auto", "32"):
            raise UserError(f'inference_precision={inference_precision!r} is not allowed: it must be "auto" or "32".')

        model = str(Path(model).absolute()) if Path(model).exists() else os.fspath(model)
        if lr is None:
            lr = rate_for_new_weights(freeze, lora) or float((preset("model", model) or defaults())["optim"]["lr"])
        self.save_hyperparameters(ignore=["log_metrics", "verbose"], logger=log_metrics)
        self.total_steps, self.inference_precision, self.log_metrics = total_steps, inference_precision, log_metrics
        optim = {"weight_decay": weight_decay, "schedule": schedule, "warmup": warmup, "layer_decay": layer_decay}
        self.optim_config = validate(OptimConfig, optim | {"lr": lr})
        self.lr = float(self.optim_config.lr)  # Lightning's learning rate finder sets this attribute
        self.schedule = Schedule(1, float(warmup), decays=schedule == "linear")

        settings = {"name": model, "revision": revision, "pretrained": pretrained, "extra_tokens": data.extra_tokens}
        model_config = validate(ModelConfig, settings | {"freeze": freeze, "lora": lora, "dropout": dropout})
        head_config = validate(
            HeadConfig,
            {
                "name": "softmax" if head_class else head,
                "_target_": head_class and f"{head_class.__module__}.{head_class.__qualname__}",
                "options": head_options or {},
                "pooling": pooling,
                "class_weights": class_weights,
                "dropout": head_dropout,
                "reset": reset_head,
            },
        )
        self.task.check_head(head_config)
        with quiet_libraries():
            self.network, self.tokenizer, self.manifest, self.notes = build_model(
                self.task, model_config, head_config, head_class
            )
        for note in self.notes if verbose else ():
            rank_zero_only(terminal.note)(note)

        weights = None
        if class_weights == "balanced":
            counts = torch.tensor(data.class_counts)
            weights = counts.sum() / (counts.count_nonzero() * counts.clamp(min=1))
        self.register_buffer("class_weights", weights, persistent=False)
        self.evaluator: Evaluator | None = None
        self.predictions: list[Record] = []
        self.metrics: dict[str, float] = {}
        self.cuda_graphs, self.step_summary = cuda_graphs, ""
        self._graphed: graphed_step.GraphedBackward | None = None

    def forward(self, batch: Batch) -> Tensor:
        """The logits: one row for each sequence or, in tasks such as tagging, for each token."""
        return self.network(batch)

    def save(self, folder: str | os.PathLike[str], force: bool = False) -> None:
        """Write the current weights as a model that `bertune.load` and transformers open. Only rank 0 writes.

        Without `force`, a folder with files that bertune did not write is refused.
        """
        if self._trainer is None or self.trainer.is_global_zero:
            path = Path(folder).expanduser().resolve()
            if Run(path).exists or (path / BEST_RECORD).exists() or is_export(path) or path == Path.cwd():
                raise UserError(f"{folder} holds a run or an export, or is the working directory. Name a new folder.")
            check_finite(self)
            with quiet_libraries(), writing(path, force) as draft:
                save_model(draft, self.network, self.tokenizer, self.manifest)

    def setup(self, stage: str) -> None:
        # Not in __init__, since a subclass may save its own arguments after that.
        self.hparams.update({name: _as_plain_data(value) for name, value in self.hparams.items()})
        self._hparams_initial = deepcopy(self.hparams)  # what loggers get
        precision = str(self.trainer.precision)
        if not precision.endswith("mixed") and precision != "32-true":
            raise UserError(f"precision={precision} is not supported. Use 32-true, bf16-mixed or 16-mixed.")
        scoring_precision = self.inference_precision or ("32" if precision == "32-true" else "auto")
        self.manifest = replace(self.manifest, precision=scoring_precision)
        if self.trainer.strategy.root_device.type in NO_FUSED_ATTENTION_DROPOUT:
            self.network.model.set_attn_implementation("eager")

    def configure_callbacks(self) -> list[Callback]:
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        attached = any(isinstance(callback, SparseEmbeddingGradients) for callback in callbacks)
        return [] if attached else [SparseEmbeddingGradients()]

    def on_load_checkpoint(self, checkpoint: dict) -> None:
        stored = checkpoint.get("hyper_parameters", {}).get("task")
        if stored and stored["labels"] != self.task.labels:
            raise UserError("This checkpoint is for other labels than the module. Open it with load_from_checkpoint.")

    def _check_batch(self, batch: TrainingBatch | EvaluationBatch, kind: type[Batch]) -> None:
        """Other data may number the classes or the tokens differently, and would give wrong results silently."""
        if not isinstance(batch, kind):
            raise UserError("FineTuneModule takes its batches from the matching loader of a TextDataModule.")
        task, training = batch.examples.task, kind is TrainingBatch
        if task is not self.task and _encoding_of(task, training) != _encoding_of(self.task, training):
            raise UserError(
                "This data was prepared with other labels, columns or text settings than the module was. "
                "Build its TextDataModule with the same model=, and with task=module.task."
            )

    def _log(self, values: Mapping[str, Tensor | float], **options: Any) -> None:
        self.log_dict(values, logger=None if self.log_metrics else False, **options)

    # Training

    def training_step(self, batch: TrainingBatch, batch_idx: int) -> Tensor:
        self._check_batch(batch, TrainingBatch)
        loss = self._graphed(batch, batch.loss_scale) if self._graphed else None
        loss = self._plain_loss(batch) if loss is None else loss
        mean_loss = loss.detach() / (batch.accumulate * batch.step_share or 1)
        self._log({"train/loss": mean_loss}, prog_bar=self.log_metrics, batch_size=batch.global_examples)
        return loss

    def _plain_loss(self, batch: TrainingBatch) -> Tensor:
        *earlier, last = batch.micro_batches(CPU_MICRO_BATCH_TOKENS)
        accumulate, earlier_loss = self.trainer.accumulate_grad_batches, 0.0
        for micro_batch in earlier:  # Lightning runs the backward pass of the last one, and syncs the ranks then
            loss = self.summed_loss(micro_batch) * batch.loss_scale
            with torch.autocast("cpu", enabled=False):
                (loss / accumulate).backward()
            earlier_loss += loss.item()
        return earlier_loss + self.summed_loss(last) * batch.loss_scale

    def summed_loss(self, batch: Batch) -> Tensor:
        """The sum of the losses of a batch or micro-batch. Override it to train with another objective."""
        return self._losses(batch).sum()

    def _losses(self, batch: Batch) -> Tensor:
        losses = self.network.head.losses(self(batch), batch)
        return losses if self.class_weights is None else losses * self.class_weights[batch.targets]

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if loss.requires_grad or not self._graphed:  # a graph has run its backward pass already
            super().backward(loss, *args, **kwargs)

    def _graph_obstacle(self) -> str | None:
        return graphed_step.fit_obstacle(self, FineTuneModule)

    @property
    def _uses_graphs(self) -> bool:
        return self.device.type in GRAPH_DEVICES and not self._graph_obstacle()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        self.schedule.steps = self._count_steps()
        kind = graphed_step.AdamW if self._uses_graphs else torch.optim.AdamW
        optimizer = build_optimizer(self, self.network, replace(self.optim_config, lr=self.lr), kind)
        scheduler = LambdaLR(optimizer, self.schedule)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def _count_steps(self) -> int:
        trainer, needs_end = self.trainer, self.schedule.decays or self.schedule.warmup
        if self.total_steps or not needs_end:
            return self.total_steps or 1
        if trainer.max_steps == -1 and trainer.max_epochs in (-1, 1000):  # Lightning takes no limit to mean 1,000
            raise UserError("The schedule needs an end: give the Trainer max_epochs or max_steps, or set total_steps.")
        return max(1, int(trainer.estimated_stepping_batches))

    def on_train_start(self) -> None:
        self.zero_grad()
        if self.total_steps is None:  # a checkpoint has restored its own schedule, but this Trainer may run longer
            self.schedule.steps = self._count_steps()
        self._graphed = graphed_step.GraphedBackward(self, self._losses) if self._uses_graphs else None

    def on_train_end(self) -> None:
        if self.device.type in GRAPH_DEVICES:
            self.step_summary = self._graphed.summary() if self._graphed else f"plain, since {self._graph_obstacle()}"
        self._graphed = None

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        if not optimizer.defaults.get("fused"):
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)
        elif gradient_clip_val:
            # Lightning refuses to clip for a fused optimiser, because it leaves their gradients scaled under fp16.
            if scaler := getattr(self.trainer.precision_plugin, "scaler", None):
                scaler.unscale_(optimizer)
            if gradient_clip_algorithm == "value":
                torch.nn.utils.clip_grad_value_(self.parameters(), gradient_clip_val)
            elif isinstance(optimizer, graphed_step.AdamW):
                optimizer.max_norm = gradient_clip_val
            else:
                clip_in_step(optimizer, gradient_clip_val)

    def optimizer_step(
        self,
        epoch: int,
        batch_idx: int,
        optimizer: Optimizer | LightningOptimizer,
        optimizer_closure: Callable[[], object] | None = None,
    ) -> None:
        super().optimizer_step(epoch, batch_idx, optimizer, optimizer_closure)
        optimizer.zero_grad()  # here, and not in `optimizer_zero_grad`

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: Optimizer) -> None:
        """Lightning calls this after `training_step`, where it would erase the gradients of micro-batches."""

    # Validation, test and prediction

    def validation_step(self, batch: EvaluationBatch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._evaluator_for(batch, dataloader_idx).add(batch)

    test_step = validation_step

    def predict_step(self, batch: EvaluationBatch, batch_idx: int, dataloader_idx: int = 0) -> list[Record]:
        """For each row: its `row` number, its texts, its `prediction` and whatever else the task gives."""
        return self._evaluator_for(batch, dataloader_idx).predict(batch)

    def _evaluator_for(self, batch: EvaluationBatch, dataloader_idx: int) -> Evaluator:
        if dataloader_idx:
            raise UserError("FineTuneModule evaluates one loader at a time. Call the Trainer once for each.")
        if self.evaluator is None:
            self._check_batch(batch, EvaluationBatch)
            if self._graphed:
                self._graphed.graphs.release_if_memory_is_short()
            self.evaluator = Evaluator(TorchEngine(self.network, self.device, self.manifest.precision), batch)
        return self.evaluator

    def on_validation_epoch_end(self) -> None:
        self._score("validation")

    def on_test_epoch_end(self) -> None:
        self._score("test")

    def _score(self, split: str) -> None:
        if self.evaluator and not self.trainer.sanity_checking:
            self.predictions = self.evaluator.gather_predictions(self.trainer)
            self.metrics = self.task.scorer.score(self.predictions) if self.predictions else {}
            scores = {f"{split}/{name}": value for name, value in self.metrics.items()}
            self._log(scores, sync_dist=True)

    def _drop_evaluator(self) -> None:
        """It holds outputs, and a copy of the weights that the next step makes stale."""
        self.evaluator = None

    on_validation_start = on_test_start = on_predict_start = _drop_evaluator
    on_validation_end = on_test_end = on_predict_end = _drop_evaluator


def _encoding_of(task: Task, training: bool) -> object:
    """All that decides the numbers in a batch. The length may differ in evaluation, since that saves nothing."""
    data = task.training_data
    return task, data and (data.tokenizer_digest, len(data.columns.texts), data.text if training else data.text.clean)


def _as_plain_data(value: object) -> object:
    """A checkpoint holds no pickled object and no class to import, so loading one never runs code that it names."""
    if isinstance(value, Task):
        return value.to_dict()
    if isinstance(value, type) and issubclass(value, Head):
        return "custom"
    if isinstance(value, np.generic):
        return value.item()
    return str(Path(value).absolute()) if isinstance(value, os.PathLike) else value
