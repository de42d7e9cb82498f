"""CUDA graphs mocked on a CPU. Like a real graph, a replay repeats the recorded operators on the recorded memory."""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from bertune.core import hardware
from bertune.core.cuda_graphs import CudaGraphs
from bertune.nn.kernels import attention
from bertune.training.callbacks.cpu import SparseEmbeddingGradients


class Recording(TorchDispatchMode):
    """Each operator that is called, with its arguments and results."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if torch.Tag.inplace_view not in operator.tags:
            self.calls.append((operator, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result))))
        return result

    def replay(self):
        with torch.autocast("cpu", enabled=False):
            for operator, args, kwargs, result in self.calls:
                for old, new in zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


def _capture(graphs, function, inputs):
    """A real capture computes nothing, so this one records during its first replay."""
    static, recording, result = {name: tensor.clone() for name, tensor in inputs.items()}, Recording(), []

    def replay(inputs):
        for name, tensor in inputs.items():
            static[name].copy_(tensor)
        if result:
            recording.replay()
        else:
            with recording:
                result.append(function(static))
        return result[0]

    return replay


def mock_cuda_graphs(monkeypatch):
    """Dropout must be off, since a CPU draws it outside torch."""
    for module in ("bertune.training.module", "bertune.inference.engine"):
        monkeypatch.setattr(f"{module}.GRAPH_DEVICES", hardware.GRAPH_DEVICES | {"cpu"})
    monkeypatch.setattr(CudaGraphs, "_capture", _capture)
    monkeypatch.setattr(CudaGraphs, "_side_stream", lambda _: nullcontext())
    monkeypatch.setattr(CudaGraphs, "release_if_memory_is_short", lambda _: None)
    monkeypatch.setattr(attention, "blocked", lambda batch, _: attention.padded(batch))
    monkeypatch.setattr(SparseEmbeddingGradients, "on_train_start", lambda *_: None)
