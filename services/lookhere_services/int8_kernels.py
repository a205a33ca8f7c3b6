"""oneDNN's products of 8-bit integers. These operators are internal to torch.

Both kernels take int8 `weights` (outputs, inputs), with a scale and an offset for each output,
and the usual number of `rows`. They give the same float32 results for uint8 (rows, inputs).
"""

import torch
from torch import Tensor


class MatrixKernel:
    def __init__(self, weights: Tensor, scales: Tensor, offsets: Tensor, rows: int) -> None:
        packed = torch.ops.onednn.qlinear_prepack(weights, [rows, weights.shape[1]])
        self._weights = packed, scales, torch.zeros(len(weights), dtype=torch.long), offsets

    def __call__(self, inputs: Tensor, gelu: bool = False) -> Tensor:
        after: tuple[object, ...] = ("gelu", [], "none") if gelu else ("none", [], "")
        result: Tensor = torch.ops.onednn.qlinear_pointwise(
            inputs, 1.0, 0, *self._weights, 1.0, 0, torch.float32, *after
        )
        return result


class ConvolutionKernel:
    """The product as a 1 x 1 convolution, over an image that has a pixel for each row.

    With only AVX2, oneDNN's matrix product packs the weights again in every call. This does not.
    """

    _GEOMETRY = ([1, 1], [0, 0], [1, 1], 1)  # stride, padding, dilation and groups

    def __init__(self, weights: Tensor, scales: Tensor, offsets: Tensor, rows: int) -> None:
        filters, image_shape = weights[:, :, None, None], [1, weights.shape[1], 1, rows]
        packed = torch.ops.onednn.qconv_prepack(
            filters, scales, 1.0, 0, *self._GEOMETRY, image_shape
        )
        self._weights = packed, scales, torch.zeros(len(weights), dtype=torch.long), offsets

    def __call__(self, inputs: Tensor, gelu: bool = False) -> Tensor:
        image = inputs[None, None].permute(0, 3, 1, 2)  # channels last, so nothing is copied
        convolved: Tensor = torch.ops.onednn.qconv_pointwise(
            image, 1.0, 0, *self._weights, *self._GEOMETRY, 1.0, 0, torch.float32, "none", [], ""
        )
        result = convolved[0, :, 0].T
        if gelu:
            torch.ops.aten.gelu_(result)
        return result
