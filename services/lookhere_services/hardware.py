"""Choosing the device and the precision."""

import logging
import os
from dataclasses import dataclass, replace

import torch

from lookhere.errors import InvalidInput
from lookhere_services.int8_kernels import ConvolutionKernel, MatrixKernel

logger = logging.getLogger(__name__)

# What each precision computes in. Under int8, that is all but the linear layers.
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.float32}
STEPS = ("general", "fixed", "graphs")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    steps: str = "general"  # how greedy rows are decoded: one of STEPS
    prefers_int8: bool = False  # a checkpoint with measured scales then runs in it

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[self.precision]

    @property
    def attention_dtype(self) -> torch.dtype:
        """For attention to an image, which in fp32 takes as long as all the int8 layers."""
        return torch.bfloat16 if self.precision == "int8" and _has_bf16(self.device) else self.dtype

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def can_run(self, precision: str) -> bool:
        return not self.is_gpu and _int8_works() if precision == "int8" else precision in _DTYPES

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
        if precision == "int8" and not _int8_works():
            problem = "int8 needs oneDNN's integer kernels, as torch has on x86; use fp32"
            raise InvalidInput("precision", problem)
        if chosen.type == "cuda":
            # cuDNN plans anew for each shape, which takes longer than a decoding step.
            torch.backends.cuda.enable_cudnn_sdp(False)
        return cls(chosen, precision, _steps(chosen))

    @classmethod
    def for_serving(cls, device: str, precision: str) -> "Hardware":
        """As `choose`, but `auto` may also mean int8. Against bf16 on AMX it was never timed."""
        chosen = cls.choose(device, precision)
        gains = not chosen.is_gpu and cpu_has("avx2") and not cpu_has("amx_tile")
        return replace(chosen, prefers_int8=precision == "auto" and gains and _int8_works())


def cpu_has(feature: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(feature))


def int8_kernel() -> type[ConvolutionKernel | MatrixKernel]:
    """The faster one on this CPU."""
    has_only_avx2 = not (cpu_has("avx512_f") or cpu_has("avx_vnni"))
    return ConvolutionKernel if has_only_avx2 else MatrixKernel


def why_unusable(device: str) -> str | None:
    """Try one tiny kernel. torch lists a card that it was not built for, and a broken context."""
    if not device.startswith("cuda"):
        return None
    try:
        torch.ones(1, device=device).add_(1).item()
    except torch.OutOfMemoryError:
        return None
    except (RuntimeError, AssertionError) as error:  # the second from a build without CUDA
        return str(error).strip().partition("\n")[0]
    return None


def _device(name: str) -> torch.device:
    if name == "auto":
        if not torch.cuda.device_count():
            return torch.device("cpu")
        if reason := why_unusable("cuda"):
            logger.warning("Using the CPU, since the GPU does not work: %s. %s", reason, _needs())
        return torch.device("cpu" if reason else "cuda")
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (name == kind or index.isdecimal())):
        raise InvalidInput("device", f"{name!r} is not auto, cpu, cuda or cuda:N")
    if reason := why_unusable(name):
        found = f"torch sees {torch.cuda.device_count()} GPUs"
        problem = f"{name} cannot be used ({found}): {reason}; use cpu. {_needs()}"
        raise InvalidInput("device", problem)
    return torch.device(name)


def _needs() -> str:
    if not torch.version.cuda:
        return f"torch {torch.__version__} is built without CUDA"
    return (
        f"torch {torch.__version__} is built for CUDA {torch.version.cuda}. CUDA 13 needs driver "
        "580 and compute capability 7.5; for an older driver or card, install a CUDA 12 build"
    )


def _steps(device: torch.device) -> str:
    # On a CPU, rows that have ended would take as long as those that go on.
    steps = os.environ.get("LOOKHERE_STEPS") or ("general" if device.type == "cpu" else "fixed")
    if steps not in STEPS:
        raise InvalidInput("LOOKHERE_STEPS", f"{steps[:60]!r} is not one of {', '.join(STEPS)}")
    if steps == "graphs" and device.type == "cpu":
        raise InvalidInput("LOOKHERE_STEPS", "graphs need a GPU; leave it unset on the CPU")
    return steps


def _int8_works() -> bool:
    """Its operators are not in every build of torch."""
    weights, ones = torch.ones(16, 32, dtype=torch.int8), torch.ones(16)
    try:
        result = int8_kernel()(weights, ones, ones, 2)(torch.full((2, 32), 3, dtype=torch.uint8))
    except (AttributeError, RuntimeError):
        return False
    return bool((result == 3 * 32 + 1).all())


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # oneDNN also "supports" bf16 on plain AVX-512, by an emulation that is slower than fp32.
    return cpu_has("avx512_bf16")
