"""Choosing the device and the precision."""

from dataclasses import dataclass

import torch

from lookhere.errors import InvalidInput

# What each precision computes in. Under int8, only the layers that read a whole image are int8.
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.float32}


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
            raise InvalidInput("precision", f"{precision!r} is not auto, fp32, bf16 or int8")
        if precision == "int8" and chosen.type != "cpu":
            raise InvalidInput("precision", "int8 is for the CPU; add --device cpu, or use bf16")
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
