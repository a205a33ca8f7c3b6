"""Linear, norm and attention layers, each on the fastest kernel for its hardware."""

import functools
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from lookhere_services.hardware import cpu_has

# Attention takes a few heads at a time, so that their scores stay in the processor's cache.
_SCORES_IN_CACHE = 1_400_000


class Dense(Protocol):
    def __call__(self, x: Tensor) -> Tensor: ...

    def then_gelu(self, x: Tensor) -> Tensor: ...


class Linear:
    """`x @ weight.T + bias`. `rows` is the usual number of input rows, to pick a kernel by.

    With None it is torch's plain kernel, the only one that gradients pass through.
    """

    def __init__(self, weight: Tensor, bias: Tensor, rows: int | None) -> None:
        self.bias = bias
        self.packed = rows is not None and _packing_pays(weight, rows)
        self.weight = _pack(weight, rows) if rows and self.packed else weight

    def __call__(self, x: Tensor) -> Tensor:
        if self.packed:
            return _packed_linear(x, self.weight, self.bias)
        return F.linear(x, self.weight, self.bias)

    def then_gelu(self, x: Tensor) -> Tensor:
        if self.packed:
            return _packed_linear(x, self.weight, self.bias, gelu=True)
        return F.gelu(self(x))


@dataclass(frozen=True)
class Norm:
    weight: Tensor
    bias: Tensor
    epsilon: float

    def __call__(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.epsilon)


@dataclass(frozen=True)
class AfterNorm:
    norm: Norm
    layer: Dense

    def __call__(self, x: Tensor) -> Tensor:
        return self.layer(self.norm(x))

    def then_gelu(self, x: Tensor) -> Tensor:
        return self.layer.then_gelu(self.norm(x))


def attention(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None) -> Tensor:
    """Unmasked attention over many keys; each is (batch, heads, tokens, head width).

    `bias` (batch, 1, 1, keys) is added to the scores.
    """
    if queries.is_cuda or queries.dtype != torch.bfloat16 or cpu_has("amx_tile"):
        return F.scaled_dot_product_attention(queries, keys, values, bias)
    return attention_by_products(queries, keys, values, bias)


def attention_by_products(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Without AMX, torch's fused kernel takes three times as long in bf16 as two plain products."""
    scaled = queries * queries.shape[-1] ** -0.5
    context = queries.new_empty(queries.shape)
    heads = max(_SCORES_IN_CACHE // (queries.shape[2] * keys.shape[2]), 1)
    parts = (each.flatten(0, 1).contiguous().split(heads) for each in (scaled, keys, values))
    outputs = context.flatten(0, 1).split(heads)
    biases = (
        () if bias is None else bias.expand(-1, keys.shape[1], -1, -1).flatten(0, 1).split(heads)
    )
    for at, (q, k, v, out) in enumerate(zip(*parts, outputs, strict=True)):
        scores = torch.bmm(q, k.mT)
        if biases:
            scores += biases[at]
        torch.bmm(scores.softmax(-1), v, out=out)
    return context


def _packing_pays(weight: Tensor, rows: int) -> bool:
    """Whether oneDNN with weights packed once beats torch's default, which for fp32 is MKL.

    MKL packs the weights again on every call, which doubles the cost of a decoding step, and
    it leaves AVX-512 unused on AMD. It keeps up only on tall fp32 products under AVX2.
    """
    if weight.device.type != "cpu" or not _packing_works(weight.dtype):
        return False
    return rows < 256 or weight.dtype != torch.float32 or cpu_has("avx512_f")


@functools.cache
def _packing_works(dtype: torch.dtype) -> bool:
    """These operators are internal to torch, so check them before relying on them."""
    weight = torch.linspace(-1, 1, 64 * 32).view(64, 32).to(dtype)
    x, bias = weight[:6].view(2, 3, 32), weight[:, 0].contiguous()
    try:
        result = _packed_linear(x, _pack(weight, 6), bias, gelu=True)
    except (AttributeError, RuntimeError):
        return False
    return torch.allclose(result, F.gelu(F.linear(x, weight, bias)), rtol=0.02, atol=0.02)


def _pack(weight: Tensor, rows: int) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
    return packed


def _packed_linear(x: Tensor, weight: Tensor, bias: Tensor, gelu: bool = False) -> Tensor:
    after, variant = ("gelu", "none") if gelu else ("none", "")
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, after, [], variant)
    return result
