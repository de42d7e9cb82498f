"""The one LightningModule."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from bertune.batch import Batch
from bertune.config import Config
from bertune.data.corpus import Corpus
from bertune.errors import UserError
from bertune.nn.classifier import Classifier
from bertune.tasks.classification import Classification
from bertune.training.optimizer import Schedule, build_optimizer, clip_in_step

# A CPU takes a larger batch in several passes. The gradient is the same, and memory stops growing with the batch.
CPU_PASS_TOKENS = 2560


@dataclass(frozen=True)
class Scored:
    """One whole pass over a split, in the split's order."""

    probabilities: Tensor
    metrics: dict[str, float]  # empty where the split has no labels
    warnings: list[str]


def diverged(step: int) -> UserError:
    return UserError(
        f"Training diverged: the loss or the weights were no longer finite by step {step}. "
        "Try a lower optim.lr, or trainer.precision=32."
    )


class FineTuning(LightningModule):
    """`schedule` is None in a dry run, whose steps cost the usual time but change no weight."""

    class_weights: Tensor

    def __init__(self, classifier: Classifier, corpus: Corpus, config: Config, schedule: Schedule | None) -> None:
        super().__init__()
        self.classifier, self.corpus, self.config, self.schedule = classifier, corpus, config, schedule
        self.task = Classification(corpus.labels)
        self.scored: dict[str, Scored] = {}
        self._answers: list[tuple[np.ndarray, Tensor]] = []

        weights = torch.ones(len(corpus.labels))
        if config.head.class_weights == "balanced":
            counts = torch.as_tensor(corpus.splits["train"].targets).bincount(minlength=len(weights))
            weights = counts.sum() / (counts.count_nonzero() * counts.clamp(min=1))
        self.register_buffer("class_weights", weights, persistent=False)

    def configure_optimizers(self) -> Any:
        optimizer = build_optimizer(self.classifier, self.config.optim)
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
        words = self.classifier.model.get_input_embeddings()
        words.sparse = words.weight.is_cpu and words.weight.requires_grad
        self._clear_gradients()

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
        words = self.classifier.model.get_input_embeddings()
        grad = words.weight.grad
        self.zero_grad()
        if words.sparse:
            words.weight.grad = torch.zeros_like(words.weight) if grad is None else grad.zero_()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        # Dropout depends on the seed and the batch's place alone, so a resumed run draws the same masks.
        seeds = np.random.SeedSequence([self.config.seed, self.current_epoch, batch_idx])
        torch.manual_seed(int(seeds.generate_state(1)[0]))

        *earlier, last = batch.split(CPU_PASS_TOKENS) if batch.ids.is_cpu else [batch]
        done = 0.0
        for part in earlier:
            loss = self._summed_loss(part) / len(batch.rows)
            with torch.autocast("cpu", enabled=False):
                (loss / self.trainer.accumulate_grad_batches).backward()
            done += loss.item()
        return done + self._summed_loss(last) / len(batch.rows)

    def _summed_loss(self, batch: Batch) -> Tensor:
        assert batch.targets is not None
        losses = self.classifier.head.loss(self.classifier(batch), batch.targets)
        return (losses * self.class_weights[batch.targets]).sum()

    def validation_step(self, batch: Batch) -> None:
        probabilities = self.classifier.head.probabilities(self.classifier(batch))
        if not self.trainer.sanity_checking:
            self._answers.append((batch.rows, probabilities))

    def test_step(self, batch: Batch) -> None:
        self.validation_step(batch)

    def on_validation_epoch_end(self) -> None:
        if not self.trainer.sanity_checking:
            metrics = self._score("validation").metrics
            self.log_dict({f"validation/{name}": value for name, value in metrics.items()}, logger=False)

    def on_test_epoch_end(self) -> None:
        self._score("test")

    def _score(self, name: str) -> Scored:
        rows, parts = zip(*self._answers, strict=True)
        self._answers.clear()
        probabilities = torch.cat(parts).float().cpu()[np.argsort(np.concatenate(rows))]
        if not probabilities.isfinite().all():
            raise diverged(self.global_step)
        self.scored[name] = Scored(probabilities, {}, [])
        if (targets := self.corpus.splits[name].targets) is not None:
            pair = probabilities, torch.from_numpy(targets)
            self.scored[name] = Scored(probabilities, self.task.score(*pair), self.task.warnings(*pair))
        return self.scored[name]

    def check_finite(self) -> None:
        """Called before anything is saved."""
        if not torch.stack([parameter.detach().sum() for parameter in self.parameters()]).isfinite().all():
            raise diverged(self.global_step)
