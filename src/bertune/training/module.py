"""The one LightningModule."""

from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from bertune.core.batch import Batch
from bertune.core.records import Record
from bertune.errors import diverged
from bertune.inference.engine import TorchEngine
from bertune.inference.scoring import Scoring
from bertune.training.distributed.collectives import gather
from bertune.training.optimizer import Schedule, build_optimizer, clip_in_step
from bertune.training.setup import TrainingSetup

# A CPU takes a larger batch in several passes. The gradient is the same, and memory stops growing with the batch.
CPU_PASS_TOKENS = 2560


class FineTuneModule(LightningModule):
    """`schedule` is None in a dry run, whose steps cost the usual time but change no weight."""

    class_weights: Tensor | None

    def __init__(self, job: TrainingSetup, schedule: Schedule | None) -> None:
        super().__init__()
        self.network, self.config, self.schedule = job.network, job.config, schedule
        self.corpus, self.task, self.monitor = job.data.corpus, job.data.corpus.task, job.monitor
        self._new_scoring = lambda: Scoring(
            TorchEngine(job.network, job.placement.device, job.manifest.precision), job.data.validation
        )
        self.scoring = self._new_scoring()
        # Of the latest validation:
        self.records: list[Record] = []
        self.metrics: dict[str, float] = {}

        weights = None
        if self.config.head.class_weights == "balanced":
            classes = self.task.strata(self.corpus.splits["train"].labels)
            counts = torch.from_numpy(classes).bincount(minlength=len(self.task.labels))
            weights = counts.sum() / (counts.count_nonzero() * counts.clamp(min=1))
        self.register_buffer("class_weights", weights, persistent=False)

    def configure_optimizers(self) -> Any:
        optimizer = build_optimizer(self.network, self.config.optim)
        scheduler = LambdaLR(optimizer, self.schedule or (lambda step: 0.0))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def configure_gradient_clipping(
        self,
        optimizer: Any,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if not optimizer.defaults["fused"]:
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)
        elif gradient_clip_val:
            # Lightning refuses to clip for a fused optimiser, whose gradients it leaves scaled under fp16.
            if scaler := getattr(self.trainer.precision_plugin, "scaler", None):
                scaler.unscale_(optimizer)
            clip_in_step(optimizer, gradient_clip_val)

    def on_train_start(self) -> None:
        words = self.network.model.get_input_embeddings()
        words.sparse = words.weight.is_cpu and words.weight.requires_grad
        self._clear_gradients()

    def on_train_end(self) -> None:
        self.network.model.get_input_embeddings().sparse = False  # DDP would expect sparse gradients of the next fit
        self.zero_grad()

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self._clear_gradients()

    def optimizer_zero_grad(self, *_: Any) -> None:
        """Lightning calls this after `training_step`, which may have added gradients already."""

    def on_validation_model_zero_grad(self) -> None:
        """They are clear already."""

    def _clear_gradients(self) -> None:
        """On a CPU the word table keeps one dense gradient, to which each batch adds its own rows.

        Finding room for a new one at every step would bloat the heap.
        """
        words = self.network.model.get_input_embeddings()
        grad = words.weight.grad
        self.zero_grad()
        if words.sparse:
            words.weight.grad = torch.zeros_like(words.weight) if grad is None else grad.zero_()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        # Dropout depends on the seed and the batch's place alone, so a resumed run draws the same masks.
        seeds = np.random.SeedSequence([self.config.seed, self.current_epoch, batch_idx, self.global_rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))

        assert batch.whole is not None
        *earlier, last = batch.split(CPU_PASS_TOKENS) if batch.ids.is_cpu else [batch]
        done = 0.0
        for part in earlier:
            loss = self._summed_loss(part) * batch.whole.scale
            with torch.autocast("cpu", enabled=False):
                (loss / self.trainer.accumulate_grad_batches).backward()
            done += loss.item()
        return done + self._summed_loss(last) * batch.whole.scale

    def _summed_loss(self, batch: Batch) -> Tensor:
        losses = self.network.head.losses(self.network(batch), batch)
        return (losses if self.class_weights is None else losses * self.class_weights[batch.targets]).sum()

    def validation_step(self, examples: np.ndarray) -> None:
        self.scoring.run(examples)

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:
            return
        for pieces in gather(self.scoring.pieces):
            self.scoring.pieces |= pieces
        if not all(np.isfinite(piece.outputs).all() for pieces in self.scoring.pieces.values() for piece in pieces):
            raise diverged(self.global_step)
        self.records = self.scoring.answers(self.corpus.splits["validation"].texts())
        self.metrics = self.task.scorer.score(self.records)
        self.log_dict({f"validation/{name}": value for name, value in self.metrics.items()}, logger=False)

    def on_validation_end(self) -> None:
        self.scoring = self._new_scoring()  # the old one holds outputs, and a copy of the weights

    def check_finite(self) -> None:
        """Called before anything is saved."""
        if not torch.stack([parameter.detach().sum() for parameter in self.parameters()]).isfinite().all():
            raise diverged(self.global_step)
