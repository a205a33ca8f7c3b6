"""Choosing the device and the precision."""

import ctypes
import os
import platform
from dataclasses import dataclass

import torch

from lookhere.errors import InvalidInput

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h
_OMP_PAUSE_SOFT = 1  # from omp.h
_KERNELS_KEPT = 64


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[self.precision]

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> torch.autocast:
        """For networks whose weights stay in fp32."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """`auto` means CUDA when present, and bf16 where the hardware computes in it."""
        chosen = _device(device)
        if precision == "auto":
            precision = "bf16" if _has_bf16(chosen) else "fp32"
        if precision not in _DTYPES:
            raise InvalidInput("precision", f"{precision!r} is not auto, fp32 or bf16")
        return cls(chosen, precision)


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (name == kind or index.isdecimal())):
        raise InvalidInput("device", f"{name!r} is not auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= (found := torch.cuda.device_count()):
        raise InvalidInput("device", f"{name} is not there: torch sees {found} GPUs; use cpu")
    return torch.device(name)


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # oneDNN also "supports" bf16 on plain AVX-512, by an emulation that is slower than fp32.
    return bool(torch.cpu._is_avx512_bf16_supported())


def keep_few_kernels(hardware: Hardware) -> None:
    """Bound oneDNN's compiled kernels, for a process that is ours to tune. Call before loading.

    It compiles one for each layer shape and number of rows, and by default keeps 1,024: hundreds
    of megabytes. Compiling again is cheap beside a step in fp32, where memory is shortest.
    """
    if not hardware.is_gpu and hardware.precision == "fp32":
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
