"""Keeping memory fast and flat while training on a CPU."""

import ctypes
import functools
import mmap
import os
import platform

from torch import nn

M_MXFAST, M_TRIM_THRESHOLD, M_MMAP_MAX = 1, -1, -4  # from malloc.h


def move_to_lasting_memory(module: nn.Module) -> None:
    """Loaded weights lie in a mapped file, in small pages. Copy them to the heap, once that is set up."""
    _keep_freed_memory()
    for parameter in module.parameters():
        parameter.data = parameter.data.clone()


@functools.cache
def _keep_freed_memory() -> None:
    """Have tensors reuse freed memory, in huge pages, for the rest of the process.

    By default glibc hands each large block back to the kernel, and every step then pays a page fault for
    each 4 KB of its activations.
    """
    # oneDNN compiles kernels for each new token count, about 10 MB a step, and by default keeps 1,024.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "256")
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    # Aligning a tensor leaves slivers. In a fast bin they would keep its neighbours from merging when freed.
    libc.mallopt(M_MXFAST, 0)

    # Stretch the heap over addresses marked for huge pages. No memory is taken until a page is touched.
    size = ctypes.c_size_t(os.sysconf("SC_PHYS_PAGES") // 2 * mmap.PAGESIZE)
    libc.valloc.restype = ctypes.c_void_p
    block = ctypes.c_void_p(libc.valloc(size))
    if block:
        libc.madvise(block, size, mmap.MADV_HUGEPAGE)
        libc.free(block)
