"""Capturing a function's kernels as CUDA graphs. Replaying one takes a single launch, in place of a thousand."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor

from bertune.core.garbage import collection_paused

type Inputs = dict[str, Tensor]
type Function[T] = Callable[[Inputs], T]

MAX_GRAPHS = 128
_CAPTURING = threading.Lock()  # torch allows one capture at a time in a process


class CudaGraphs:
    """One function's graphs, one for each shape of its inputs. They share memory, so use one thread at a time.

    The function must not read a tensor's values on the host. Its Python code runs only when it is captured.
    """

    def __init__(self, device: torch.device, min_calls: int = 1) -> None:
        """A shape is captured on its `min_calls`-th call. Until then the function itself is called."""
        self.device, self.min_calls = device, min_calls
        self.replays = 0
        self._state: object = None
        self._largest = 0
        self._forget()

    def __reduce__(self) -> tuple[type["CudaGraphs"], tuple[torch.device, int]]:
        """Graphs cannot be copied or pickled. A copy captures its own."""
        return type(self), (self.device, self.min_calls)

    def _forget(self) -> None:
        self._graphs: dict[Hashable, Function] = {}
        self._calls: Counter[Hashable] = Counter()
        self._thread = threading.local()

    def run[T](self, function: Function[T], inputs: Inputs, key: Hashable = None, state: object = None) -> T:
        """`function(inputs)`. The next call may overwrite the result.

        `key` holds the values, other than the inputs' shapes, that the function depends on and that vary from call
        to call. `state` holds those that rarely change, such as the addresses of the weights: if it does, all
        graphs are captured again.
        """
        if state != self._state:
            self._state = state
            self._forget()
        key = key, *(tensor.shape for tensor in inputs.values())
        self._calls[key] += 1
        if key not in self._graphs:
            if self._calls[key] < self.min_calls or len(self._graphs) == MAX_GRAPHS:
                return function(inputs)
            if (size := sum(tensor.numel() for tensor in inputs.values())) > self._largest:
                # A larger graph than any before cannot reuse their memory, but later and smaller ones can reuse its.
                self._largest = size
                self.release_if_memory_is_short()
            if not hasattr(self._thread, "warmed_up"):
                # A first call creates what a capture cannot: this thread's cuBLAS handle, an optimiser's state.
                with self._side_stream():
                    result = function(inputs)
                self._thread.warmed_up, self._graphs[key] = True, self._capture(function, inputs)
                return result
            self._graphs[key] = self._capture(function, inputs)
        self.replays += 1
        return self._graphs[key](inputs)

    def release_if_memory_is_short(self) -> None:
        """Drop the graphs if over half of the GPU's memory is in use, since other work cannot use what they hold."""
        if self._graphs and torch.cuda.mem_get_info(self.device)[0] < torch.cuda.memory_reserved(self.device):
            self._graphs = {}
            torch.cuda.empty_cache()

    def _capture[T](self, function: Function[T], inputs: Inputs) -> Function[T]:
        if not self._graphs:
            self._pool = torch.cuda.graph_pool_handle()
            torch.cuda.empty_cache()  # what the warm-up used; nothing can be freed during a capture
        graph, grad_enabled = torch.cuda.CUDAGraph(), torch.is_grad_enabled()
        # Outside inference mode, or the random generator's state would become a tensor that training cannot update.
        with torch.inference_mode(False), torch.set_grad_enabled(grad_enabled):
            static = {name: tensor.clone() for name, tensor in inputs.items()}
            # A garbage collection might destroy an old graph, which is not allowed during a capture.
            with self._side_stream(), collection_paused(), _capturing(graph, self._pool):
                result = function(static)

        def replay(inputs: Inputs) -> T:
            for name, tensor in inputs.items():
                static[name].copy_(tensor)
            graph.replay()
            return result

        return replay

    @contextmanager
    def _side_stream(self) -> Iterator[None]:
        """The default stream cannot be captured. Autocast's cache is off, as cached casts would go stale."""
        current, side = torch.cuda.current_stream(self.device), _stream_for_capture(self.device)
        half_type, half = torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled("cuda")
        with _CAPTURING:
            side.wait_stream(current)
            try:
                with torch.cuda.stream(side), torch.autocast("cuda", half_type, half, cache_enabled=False):
                    yield
            finally:
                current.wait_stream(side)


@cache
def _stream_for_capture(device: torch.device) -> torch.cuda.Stream:
    """Only one, since cuBLAS keeps a workspace for each stream until the process ends."""
    return torch.cuda.Stream(device)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
    """Like `torch.cuda.graph`, which would wait for the GPU and empty the memory cache for every capture."""
    # cuBLAS must take its workspace from the graph's own memory. Lightning frees any other one, after each fit.
    torch._C._cuda_clearCublasWorkspaces()
    try:
        # In the default mode, the loader's thread would abort the capture by pinning memory.
        graph.capture_begin(pool, capture_error_mode="thread_local")
        yield
    except BaseException:
        with suppress(RuntimeError):  # this error would hide the first one
            graph.capture_end()
        raise
    else:
        graph.capture_end()
    finally:
        torch._C._cuda_clearCublasWorkspaces()
