"""Tuning glibc, OpenMP and oneDNN for a long-lived process."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h
_OMP_PAUSE_SOFT = 1  # from omp.h
_KERNELS_KEPT = 64


def keep_few_kernels(device: str) -> None:
    """Bound oneDNN's compiled kernels, for a process that is ours to tune. Call before loading.

    It compiles one for each layer shape and number of rows, and by default keeps 1,024: hundreds
    of megabytes. Compiling again is cheap beside a step.
    """
    if device == "cpu":
        # A kernel lives while either cache holds it: oneDNN's, or that of torch's wrapper.
        for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(name, str(_KERNELS_KEPT))


def reuse_freed_memory() -> None:
    """Have glibc keep freed activations, for a process that is ours to tune.

    By default it unmaps each large one, and the next layer pays to fault the pages in again.
    """
    return_freed_memory()  # first, what loading left behind
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
        libc.mallopt(_M_ARENA_MAX, 1)  # other threads' arenas would ignore that threshold


def return_freed_memory() -> None:
    """Give the system the holes that batches of many shapes leave in the heap."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def release_compute_threads() -> None:
    """End the OpenMP team that loading started on this thread, before another thread computes.

    With more team threads than cores, even idle ones, libgomp sleeps between operations where
    it would spin, and a decoding step is hundreds of short operations.
    """
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(_OMP_PAUSE_SOFT)
