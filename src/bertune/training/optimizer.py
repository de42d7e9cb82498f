"""AdamW, its parameter groups and its schedule."""

import math
from collections import defaultdict
from dataclasses import dataclass

import torch
from lightning import LightningModule

from bertune.config.schema import OptimConfig, TrainerConfig
from bertune.errors import diverged
from bertune.nn.network import Network


@dataclass
class Schedule:
    """The share of the peak learning rate at each step: a linear warm-up, then a linear decay to 0 or a constant."""

    steps: int
    warmup: float
    decays: bool

    def __call__(self, step: int) -> float:
        warmup_steps = int(self.warmup * self.steps)
        if step < warmup_steps:
            return step / warmup_steps
        return max(0, self.steps - step) / (self.steps - warmup_steps) if self.decays else 1.0


def steps_per_epoch(trainer: TrainerConfig, batches: int) -> int:
    return math.ceil(batches / trainer.accumulate_grad_batches)


def count_steps(trainer: TrainerConfig, batches: int, classes: int) -> int:
    """The optimiser steps in a run whose epochs have `batches` batches."""
    per_epoch, epochs = steps_per_epoch(trainer, batches), trainer.max_epochs
    if epochs == -1 or (epochs is None and trainer.max_steps != -1):
        return trainer.max_steps
    if epochs is None:
        # BERT needs a couple of hundred steps however little data there is, and more for many classes.
        epochs = min(max(3, math.ceil(max(200, 20 * classes) / per_epoch)), 20)
    return epochs * per_epoch if trainer.max_steps == -1 else min(epochs * per_epoch, trainer.max_steps)


def build_optimizer(
    module: LightningModule, network: Network, config: OptimConfig, kind: type[torch.optim.AdamW]
) -> torch.optim.AdamW:
    """Biases and norm gains are not decayed. Each layer down gets `layer_decay` times the rate of the one above."""
    depths = network.depths()
    top = max(depths.values())
    depths = dict.fromkeys(module.parameters(), top) | depths  # a subclass may have parameters of its own
    groups = defaultdict(list)
    for parameter, depth in sorted(depths.items(), key=lambda item: -item[1]):
        if parameter.requires_grad:
            rate = float(config.lr) * float(config.layer_decay) ** (top - depth)
            groups[rate, float(config.weight_decay) if parameter.ndim > 1 else 0.0].append(parameter)
    return kind(
        [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()],
        fused=next(network.parameters()).device.type in ("cpu", "cuda"),
    )


def clip_in_step(optimizer: torch.optim.Optimizer, max_norm: float) -> None:
    """Clip the gradients' norm inside a fused optimiser's next step, which saves a pass over them.

    The kernel divides each gradient by `grad_scale`, the hook that torch's loss scaling uses.
    """
    grads = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
    if grads[0].device.type == "cpu":  # where BLAS's dot product is twice as fast as torch's norm
        norm = torch.stack([grad.flatten() @ grad.flatten() for grad in grads]).sum().sqrt()
    else:
        norm = torch.nn.utils.get_total_norm(grads)
    optimizer.grad_scale = ((norm + 1e-6) / max_norm).clamp(min=1)  # type: ignore[attr-defined]


def check_finite(module: LightningModule) -> None:
    """Refuse to save weights that have diverged."""
    if not torch.stack([parameter.detach().sum() for parameter in module.parameters()]).isfinite().all():
        raise diverged(module.global_step)
