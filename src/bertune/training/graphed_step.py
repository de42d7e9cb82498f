"""The training step as two CUDA graphs: one for the forward and backward passes, and one for clipping and AdamW.

Between the two, Lightning accumulates batches and calls its hooks, which find the gradients in `grad` as usual.
"""

import inspect
from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor, nn

from bertune.core.batch import Batch
from bertune.core.buckets import pad_to_bucket, send
from bertune.core.cuda_graphs import CudaGraphs, Inputs
from bertune.errors import counted
from bertune.nn.capture import inspect_network
from bertune.training.optimizer import clip_in_step

if TYPE_CHECKING:
    from bertune.training.module import FineTuneModule

MAX_TOKENS = 16384  # a larger batch keeps the GPU busy without a graph, and padding would only slow it


def fit_obstacle(module: "FineTuneModule", base: type) -> str | None:
    """Why no batch of this fit can be replayed. `base` is the class whose step is known to be safe to capture."""
    if not module.cuda_graphs:
        return "cuda_graphs is off"
    if not isinstance(module.trainer.strategy, SingleDeviceStrategy):
        return "training is distributed"
    if module.trainer.precision == "16-mixed":
        return "fp16 needs loss scaling"
    for name in ("forward", "training_step", "summed_loss", "backward"):
        if getattr(getattr(module, name), "__func__", None) is not getattr(base, name):
            return f"{name} is overridden"
    return inspect_network(module.network, module).obstacle


class GraphedBackward:
    """Computes a batch's loss and adds its gradients to the parameters' `grad`, by replaying a graph."""

    def __init__(self, module: "FineTuneModule", losses: Callable[[Batch], Tensor]) -> None:
        self.module, self.losses, self.graphs = module, losses, CudaGraphs(module.device)
        self._batches = 0
        self._plain_batches: Counter[str] = Counter()  # by the reason
        self._gradients: dict[nn.Parameter, Tensor] = {}  # every graph writes to these

    def __call__(self, batch: Batch, loss_scale: float) -> Tensor | None:
        """The sum of the losses times `loss_scale`, or None if this batch must take the plain step."""
        self._batches += 1
        trainer, network = self.module.trainer, inspect_network(self.module.network, self.module)
        accumulate = trainer.accumulate_grad_batches  # Lightning divides the gradients by this, but not the loss
        adding = any(parameter.grad is not None for parameter in network.parameters)  # to an earlier batch's gradients
        reason = network.obstacle or self._obstacle(batch, adding)
        if isinstance(optimizer := trainer.optimizers[0], AdamW):
            optimizer.gradients_are_static = not reason
        if reason:
            self._plain_batches[reason] += 1
            self.graphs.release_if_memory_is_short()
            return None

        padded = pad_to_bucket(batch)
        weights = np.zeros(len(padded.example_of_output), np.float32)
        weights[: len(batch.example_of_output)] = loss_scale / accumulate
        loss = self.graphs.run(
            partial(self._static_backward, padded, network.parameters, adding),
            padded.tensors() | {"weights": send(weights, batch.ids.device)},
            key=(padded.max_seqlen, adding),
            state=network.state,
        )
        for parameter, gradient in self._gradients.items():
            parameter.grad = gradient
        return loss * accumulate

    def summary(self) -> str:
        plain = "".join(f"; {count:,} plain, since {reason}" for reason, count in self._plain_batches.items())
        return (
            f"{self.graphs.replays:,} of {counted(self._batches, 'batch', 'batches')} replayed from CUDA graphs{plain}"
        )

    def _obstacle(self, batch: Batch, adding: bool) -> str | None:
        if len(batch.ids) > MAX_TOKENS:
            return f"they have over {MAX_TOKENS:,} tokens"
        if adding and not (self._gradients and all(p.grad is grad for p, grad in self._gradients.items())):
            return "they add to a plain step's gradients"
        return None

    def _static_backward(self, padded: Batch, parameters: list[nn.Parameter], adding: bool, inputs: Inputs) -> Tensor:
        """Every shape in here is fixed by the bucket, and no value is read on the host."""
        tensors = dict(inputs)
        weights = tensors.pop("weights")
        loss = (self.losses(padded.with_tensors(tensors)) * weights).sum()
        trained = [parameter for parameter in dict.fromkeys(parameters) if parameter.requires_grad]  # some are tied
        with torch.autocast(loss.device.type, enabled=False):
            found = zip(trained, torch.autograd.grad(loss, trained, allow_unused=True), strict=True)
        new = {parameter: gradient for parameter, gradient in found if gradient is not None}
        if new.keys() != self._gradients.keys():  # in a warm-up: at the start, or after freezing or unfreezing
            kept = self._gradients
            self._gradients = {p: kept[p] if p in kept else torch.zeros_like(p) for p in new}
        (torch._foreach_add_ if adding else torch._foreach_copy_)(list(self._gradients.values()), list(new.values()))
        return loss.detach()


class AdamW(torch.optim.AdamW):
    """torch's fused AdamW, replayed as a graph. Schedulers and checkpoints see no difference."""

    max_norm: float | None = None  # the step first clips the gradients to this norm
    gradients_are_static = False  # a plain step's are at new addresses each time, so a graph would be of no use

    @cached_property
    def graphs(self) -> CudaGraphs:
        return CudaGraphs(self.param_groups[0]["params"][0].device, min_calls=2)

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        loss = closure() if closure else None
        groups = self.param_groups
        inputs = {"rates": send(np.array([group["lr"] for group in groups], np.float32), self.graphs.device)}
        if not self.gradients_are_static:
            self._static_step(inputs)
            return loss
        settings = [(group["betas"], group["eps"], group["weight_decay"]) for group in groups]
        tensors = [x for group in groups for p in group["params"] if p.grad is not None for x in (p, p.grad)]
        tensors += [moments["exp_avg"] for moments in self.state.values() if moments]
        state = self.max_norm, settings, [tensor.data_ptr() for tensor in tensors]
        self.graphs.run(self._static_step, inputs, state=state)
        return loss

    def _static_step(self, inputs: Inputs) -> None:
        """A rate that is a number would be built into the graph, so the step gets its rates as tensors."""
        if self.max_norm:
            clip_in_step(self, self.max_norm)
        groups, rates = self.param_groups, inputs["rates"]
        capturing = rates.is_cuda and torch.cuda.is_current_stream_capturing()  # or else torch warns of it
        self.param_groups = [group | {"lr": rates[i], "capturable": capturing} for i, group in enumerate(groups)]
        try:
            with torch.no_grad():  # unwrapped, since the optimiser's hooks have been called around `step` already
                inspect.unwrap(torch.optim.AdamW.step)(self)
        finally:
            self.param_groups = groups
