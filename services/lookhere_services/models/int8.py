"""Linear layers in 8-bit integers, for x86 CPUs. They need no compiler, and only AVX2."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lookhere_services.hardware import int8_kernel
from lookhere_services.models.layers import Norm

_ZERO = 128  # the level of an input that stands for zero


class Spread(NamedTuple):
    """How each input of a layer was seen to vary: its mean, and how far it reached from that."""

    mean: Tensor
    reach: Tensor

    def evened(self, weight: Tensor, bias: Tensor, share: float) -> tuple[Tensor, Tensor, Tensor]:
        """Divisors for the centred inputs, and the weight and bias that make up for both.

        This `share` of the inputs' unevenness moves into the weights (Xiao et al., SmoothQuant).
        """
        columns = _peaks(weight, 0)[0].clamp(min=1e-4)
        divisors = self.reach.clamp(min=1e-3) ** share / columns ** (1 - share)
        return divisors, weight * divisors, torch.addmv(bias, weight, self.mean)


class _Product:
    """Weights in 8-bit integers, with a scale for each output. An input level is one `step`."""

    def __init__(self, weight: Tensor, bias: Tensor | float, rows: int, step: float = 1) -> None:
        # Without VNNI, the products of neighbouring inputs are summed in 16 bits. No input can
        # saturate that sum if the two weights add up to 128 at most.
        pairs = weight[:, :-1:2] + weight[:, 1::2]
        scales = torch.maximum(_peaks(weight, 1), _peaks(pairs, 1)) / 127
        rounded = (weight / scales).round_()
        scales = scales[:, 0] * step
        # Told of the inputs' zero, oneDNN would sum the weights again in every call.
        offsets = bias - _ZERO * rounded.sum(1) * scales
        self._kernel = int8_kernel()(_as(rounded, "int8"), scales, offsets, rows)

    def __call__(self, levels: Tensor, gelu: bool = False) -> Tensor:
        """`levels` are from 0 to under 256, and are rounded down."""
        inputs = _as(levels, "uint8").reshape(-1, levels.shape[-1])
        return self._kernel(inputs, gelu).view(*levels.shape[:-1], -1)


class Int8Linear:
    """`Linear` in int8, with a scale for each token. It suits any input."""

    def __init__(
        self, weight: Tensor, bias: Tensor, rows: int, spread: Spread | None = None
    ) -> None:
        self._evening = None
        if spread:
            divisors, weight, bias = spread.evened(weight, bias, 0.5)
            self._evening = -spread.mean / divisors, 1 / divisors
        self._product, self._bias = _Product(weight, 0, rows), bias
        # A whole row: with two operands to spread along it, torch takes three times as long.
        self._middle = torch.full(weight.shape[1:], _ZERO + 0.5)

    def __call__(self, x: Tensor) -> Tensor:
        if self._evening:
            x = torch.addcmul(self._evening[0], x, self._evening[1])
        steps = _peaks(x, -1).div_(127)
        levels = torch.addcmul(self._middle, x, 1 / steps, out=x if self._evening else None)
        product = self._product(levels)
        return torch.addcmul(self._bias, product, steps, out=product)

    def then_gelu(self, x: Tensor) -> Tensor:
        return F.gelu(self(x))


class NormedInt8Linear:
    """A `norm` and the `Linear` after it, in int8 with one fixed scale.

    The norm's weights scale the inputs, and the product's own pass scales the outputs.
    """

    def __init__(self, norm: Norm, weight: Tensor, bias: Tensor, rows: int, spread: Spread) -> None:
        divisors, weight, bias = spread.evened(weight, bias, 0.7)
        step = float(_peaks(spread.reach / divisors, 0)) / 127
        self._product, gain = _Product(weight, bias, rows, step), 1 / (divisors * step)
        offset = (norm.bias - spread.mean) * gain + _ZERO + 0.5
        self._levels = Norm(norm.weight * gain, offset, norm.epsilon)

    def __call__(self, x: Tensor, gelu: bool = False) -> Tensor:
        return self._product(self._levels(x).clamp_(0, 255), gelu)

    def then_gelu(self, x: Tensor) -> Tensor:
        return self(x, gelu=True)


def _as(values: Tensor, kind: str) -> Tensor:
    """NumPy's conversion is vectorised, and ten times as fast as torch's."""
    return torch.from_numpy(values.numpy().astype(kind))


def _peaks(values: Tensor, axis: int) -> Tensor:
    peaks = torch.maximum(values.amax(axis, keepdim=True), values.amin(axis, keepdim=True).neg_())
    return peaks.clamp_(min=1e-12)
