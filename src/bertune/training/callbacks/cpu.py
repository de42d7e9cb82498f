"""Callbacks that make training on a CPU faster and keep its memory flat. They do nothing on other devices."""

import ctypes
import mmap
import os
import platform
from contextlib import ExitStack

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from bertune.training.process_state import environment

M_MXFAST, M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = 1, -1, -3, -4  # from malloc.h
# Freed memory stays in the heap. Fast bins are off, since the slivers that aligning a tensor leaves there would keep
# its neighbours from merging when they are freed.
KEEP_FREED_MEMORY = {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1, M_MXFAST: 0}
# glibc's defaults. It would raise the two thresholds as far as these by itself, but stops doing so after any mallopt.
USUAL_MALLOC = {M_MMAP_MAX: 65536, M_MMAP_THRESHOLD: 32 << 20, M_TRIM_THRESHOLD: 64 << 20, M_MXFAST: 128}
# oneDNN compiles kernels for each new token count, about 10 MB a step, and by default keeps 1,024 of them.
KERNEL_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "256", "LRU_CACHE_CAPACITY": "256"}


class SparseEmbeddingGradients(Callback):
    """Keeps one dense gradient for the word embeddings, to which each batch adds only its own rows.

    Otherwise every backward pass would allocate and fill a gradient the size of the whole table.
    """

    def __init__(self) -> None:
        self._words: nn.Embedding | None = None
        self._gradient: Tensor | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        words = pl_module.get_submodule("network.model").get_input_embeddings()  # type: ignore[operator]
        if words.weight.is_cpu:
            self._words, self._gradient = words, torch.empty_like(words.weight)
            words.sparse = True

    def on_train_batch_start(self, *_: object) -> None:
        if self._words and self._gradient is not None:
            weight = self._words.weight
            if weight.requires_grad and weight.grad is None:
                weight.grad = self._gradient.zero_()

    def on_train_end(self, *_: object, **__: object) -> None:
        if self._words:
            self._words.sparse = False  # or in a later fit, DDP would expect sparse gradients
        self._words = self._gradient = None

    on_exception = on_train_end


class ReuseCpuMemory(Callback):
    """During `fit`, has tensors reuse freed memory, in huge pages. It changes how the whole process allocates.

    By default glibc hands each large block back to the kernel, so every step pays a page fault for each 4 KB of its
    activations.
    """

    def __init__(self) -> None:
        self._undo = ExitStack()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit" or trainer.strategy.root_device.type != "cpu":
            return
        self._undo.enter_context(
            environment({name: os.environ.get(name, size) for name, size in KERNEL_CACHES.items()})
        )
        if platform.libc_ver()[0] != "glibc":
            return
        libc = ctypes.CDLL(None)
        self._undo.callback(libc.malloc_trim, 0)
        self._undo.callback(_configure_malloc, libc, USUAL_MALLOC)
        _configure_malloc(libc, KEEP_FREED_MEMORY)
        _advise_huge_pages(libc)
        for parameter in pl_module.parameters():  # loaded weights are in a mapped file, in small pages
            parameter.data = parameter.data.clone()

    def teardown(self, *_: object, **__: object) -> None:
        self._undo.close()

    on_exception = teardown


def _configure_malloc(libc: ctypes.CDLL, settings: dict[int, int]) -> None:
    for parameter, value in settings.items():
        libc.mallopt(parameter, value)


def _advise_huge_pages(libc: ctypes.CDLL) -> None:
    """Stretch the heap over addresses that are marked for huge pages. No memory is used until a page is touched."""
    size = ctypes.c_size_t(os.sysconf("SC_PHYS_PAGES") // 2 * mmap.PAGESIZE)
    libc.valloc.restype = ctypes.c_void_p
    if block := ctypes.c_void_p(libc.valloc(size)):
        libc.madvise(block, size, mmap.MADV_HUGEPAGE)
        libc.free(block)
