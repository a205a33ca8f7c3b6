"""The benchmark's own arithmetic."""

import pytest
import torch

from benchmarks import limit
from lookhere_services.int8_kernels import ConvolutionKernel, MatrixKernel
from lookhere_services.models.layers import Linear, attention


@pytest.mark.parametrize("kernel", [MatrixKernel, ConvolutionKernel])
def test_int8_products_are_counted(kernel):
    layer = kernel(torch.ones(48, 32, dtype=torch.int8), torch.ones(48), torch.ones(48), 5)
    inputs = torch.ones(5, 32, dtype=torch.uint8)
    assert limit.operations(lambda: layer(inputs)) == 2 * 5 * 32 * 48


@torch.inference_mode()
@pytest.mark.parametrize("rows", [None, 10])
def test_linear_layers_and_attention_are_counted(rows):
    layer, x = Linear(torch.ones(48, 32), torch.ones(48), rows), torch.ones(2, 5, 32)
    assert limit.operations(lambda: layer(x)) == 2 * 10 * 32 * 48
    queries, keys = torch.ones(1, 3, 5, 8), torch.ones(1, 3, 7, 8)
    assert limit.operations(lambda: attention(queries, keys, keys)) == 2 * 2 * 3 * 5 * 7 * 8
