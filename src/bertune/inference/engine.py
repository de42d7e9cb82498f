"""Running a network in torch, for inference."""

import threading
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bertune.core.batch import Batch
from bertune.core.buckets import pad_to_bucket
from bertune.core.cuda_graphs import CudaGraphs
from bertune.core.hardware import AUTOCAST_TYPES, GRAPH_DEVICES, choose_precision
from bertune.core.sequences import Encoded, group_by_length
from bertune.errors import UserError
from bertune.inference.scoring import inference_tokens
from bertune.nn.capture import inspect_network
from bertune.nn.dry_run import forward_error
from bertune.nn.network import Network

SMALL_JOB_FLOPS = 2.5e11  # about a second of fp32 on a small CPU
MAX_GRAPH_TOKENS = 4096  # larger batches come from large jobs, whose shapes rarely repeat
MIN_GRAPH_CALLS = 3  # a capture costs as much as a few plain passes
_REPLAYING = threading.Lock()


class TorchEngine:
    """With the precision `auto`, a small job runs in fp32, since half precision would save little."""

    computes_on_padding = False
    workers = 1  # torch spreads each batch over the cores

    def __init__(self, network: Network, device: torch.device, precision: str, cuda_graphs: bool = False) -> None:
        self.network, self.device = network, device
        self._half_type = AUTOCAST_TYPES[choose_precision(precision, device.type)]
        self._automatic = precision == "auto"
        self.batch_tokens = inference_tokens(device.type)
        use_graphs = cuda_graphs and device.type in GRAPH_DEVICES
        self.graphs = CudaGraphs(network.model.device, MIN_GRAPH_CALLS) if use_graphs else None

    def __getstate__(self) -> dict[str, object]:
        """Prepacked weights cannot be copied or pickled. A copy makes its own when it needs them."""
        return {name: value for name, value in vars(self).items() if name != "_half_network"}

    def uses_half_precision(self, tokens: int) -> bool:
        """Whether a job of this many tokens runs in half precision."""
        config = self.network.model.config
        flops = tokens * 24 * config.num_hidden_layers * config.hidden_size**2  # 2 for each weight of the layers
        if self._half_type is None or (self._automatic and flops < SMALL_JOB_FLOPS):
            return False
        if self._half_error and not self._automatic:
            raise UserError(f"This {config.model_type} fails in half precision ({self._half_error}). Use precision 32.")
        return not self._half_error

    @cached_property
    def _half_error(self) -> str | None:
        return forward_error(self.network, self._half_type, self.device)

    @cached_property
    def _half_network(self) -> Network:
        """The network for half precision. It is built on first use, so the weights must not change after that."""
        if self.device.type == "cpu" and self._half_type == torch.bfloat16:
            return self.network.prepacked()
        return self.network

    def autocast(self, half: bool) -> torch.autocast:
        return torch.autocast(self.device.type, self._half_type, enabled=half)

    def __call__(self, sequences: Sequence[Encoded], half: bool) -> list[np.ndarray]:
        return self.run(Batch.pack(sequences), half)

    @torch.inference_mode()
    def run(self, batch: Batch, half: bool) -> list[np.ndarray]:
        """The head's activations for each sequence of a batch, in half precision if `half`."""
        if self.graphs and len(batch.ids) <= MAX_GRAPH_TOKENS and not (found := inspect_network(self.network)).obstacle:
            padded = pad_to_bucket(batch).to(self.device)
            with _REPLAYING:  # until the result has been copied, since the next replay overwrites it
                values = self.graphs.run(
                    lambda tensors: self._activations(padded.with_tensors(tensors), half),
                    padded.tensors(),
                    key=(padded.max_seqlen, half),
                    state=found.state,
                )
                values = values[: len(batch.example_of_output)].to("cpu", copy=True)
        else:
            values = self._activations(batch.to(self.device), half).cpu()
        return np.split(values.numpy(), batch.cu_outputs[1:-1])

    def _activations(self, batch: Batch, half: bool) -> Tensor:
        with self.autocast(half):
            outputs = (self._half_network if half else self.network)(batch)
        with self.autocast(False):
            return self.network.head.activate(outputs).float()

    @torch.inference_mode()
    def states(self, sequences: Sequence[Encoded], cls_only: bool) -> list[np.ndarray]:
        """Each sequence's last hidden states."""
        lengths = np.array([len(sequence.ids) for sequence in sequences])
        found: dict[int, np.ndarray] = {}
        for group in group_by_length(lengths, self.batch_tokens, self.batch_tokens):
            batch = Batch.pack([sequences[index] for index in group])
            with self.autocast(self.uses_half_precision(int(lengths.sum()))):
                states = self.network.encoder.states(batch.to(self.device), cls_only).float().cpu().numpy()
            by_sequence = states if cls_only else np.split(states, batch.lengths.cumsum()[:-1])
            found.update(zip(group, by_sequence, strict=True))
        return [found[index] for index in range(len(sequences))]
