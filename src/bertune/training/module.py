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

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        table = self._word_table
        if table.is_cpu and table.requires_grad and table.grad is None:
            table.grad = torch.zeros_like(table)

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: Any) -> None:
        """On a CPU the word table keeps its gradient: finding room for one so large at each step bloats the heap."""
        table, grad = self._word_table, self._word_table.grad
        optimizer.zero_grad()
        if table.is_cpu and grad is not None:
            table.grad = grad.zero_()

    @property
    def _word_table(self) -> Tensor:
        return self.classifier.model.get_input_embeddings().weight

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        assert batch.targets is not None
        # Dropout depends on the seed and the batch's place alone, so a resumed run draws the same masks.
        seeds = np.random.SeedSequence([self.config.seed, self.current_epoch, batch_idx])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        losses = self.classifier.head.loss(self.classifier(batch), batch.targets)
        return (losses * self.class_weights[batch.targets]).mean()

    def validation_step(self, batch: Batch) -> None:
        if not self.trainer.sanity_checking:
            self._answers.append((batch.rows, self.classifier.head.probabilities(self.classifier(batch))))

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
