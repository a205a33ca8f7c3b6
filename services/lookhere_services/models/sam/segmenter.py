"""SAM through transformers, on a smaller canvas than it was trained on.

SAM pads an image to 64 x 64 patches. Here the image fills the top left of that square, with under
a third as many, and the padding is never computed. Large things are outlined about as well.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from lookhere.errors import InvalidInput
from lookhere.images import image_size
from lookhere.regions import Grid, Size
from lookhere_services.hardware import Hardware
from lookhere_services.model import pause
from lookhere_services.models.sam.prompting import Int8Layer, Prompted, normalised, stretched

# An image is stretched to the nearest in shape. SAM attends in windows of 14 patches.
GRIDS: tuple[Grid, ...] = ((28, 42), (42, 28), (35, 35), (21, 56), (56, 21))


class SamEncoder:
    def __init__(self, vision: Any, hardware: Hardware, grids: Sequence[Grid]) -> None:
        self._vision, self._hardware, self._grids = vision, hardware, grids
        self.patch: int = vision.config.patch_size
        self.side: int = vision.config.image_size // self.patch
        self._tables = [(layer.attn.rel_pos_h, layer.attn.rel_pos_w) for layer in vision.layers]
        if hardware.precision == "int8":
            for layer in vision.layers:
                attention, mlp = layer.attn, layer.mlp
                attention.qkv, attention.proj = Int8Layer(attention.qkv), Int8Layer(attention.proj)
                mlp.lin1, mlp.lin2 = Int8Layer(mlp.lin1), Int8Layer(mlp.lin2)

    def prepare(self, data: bytes) -> Tensor:
        width, height = image_size(data)
        grid = min(self._grids, key=lambda each: abs(math.log(each[0] / each[1] * width / height)))
        return stretched(data, (grid[1] * self.patch, grid[0] * self.patch))

    def encode(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        with self._hardware.autocast():
            return [self._encoded(pixels).float().cpu().contiguous() for pixels in prepared]

    def _encoded(self, pixels: Tensor) -> Tensor:
        """(width, rows, columns)"""
        x = normalised(pixels, self._hardware.device)
        x = self._vision.patch_embed.projection(x).permute(0, 2, 3, 1)
        rows, columns = x.shape[1:3]
        x = x + self._vision.pos_embed[:, :rows, :columns]
        for layer, (down, across) in zip(self._vision.layers, self._tables, strict=True):
            pause()
            # Left whole, a global layer's relative positions would be squeezed to the grid, which
            # costs a tenth of the masks' IoU. Set last, as another image may run during a pause.
            if not layer.window_size:
                layer.attn.rel_pos_h = self._middle(down, rows)
                layer.attn.rel_pos_w = self._middle(across, columns)
            x = layer(x)
        features: Tensor = self._vision.neck(x)[0]
        return features

    def _middle(self, table: Tensor, cells: int) -> nn.Parameter:
        return nn.Parameter(table[self.side - cells : self.side + cells - 1], requires_grad=False)


class SamSegmenter(Prompted):
    def __init__(self, name: str, hardware: Hardware, grids: Sequence[Grid] = GRIDS) -> None:
        super().__init__(name, hardware, "SamModel", grids)
        self.encoder = SamEncoder(self._sam.vision_encoder, hardware, grids)
        if self.encoder.side < (needed := max(map(max, grids))):
            problem = f"{name} sees {self.encoder.side} patches a side, and {needed} are needed"
            raise InvalidInput("segmenter", problem)
        self._positions = self._sam.get_image_wide_positional_embeddings()
        self.identity = self._identity()

    def _canvas(self, values: Tensor) -> Size:
        rows, columns = values.shape[1:]
        return columns * self.encoder.patch, rows * self.encoder.patch

    def _decode(
        self, values: Tensor, prompts: Tensor, no_mask: Tensor, several: bool
    ) -> tuple[Tensor, Tensor]:
        rows, columns = values.shape[1:]
        logits, qualities = self._sam.mask_decoder(
            image_embeddings=values[None],
            image_positional_embeddings=self._positions[..., :rows, :columns],
            sparse_prompt_embeddings=prompts,
            dense_prompt_embeddings=no_mask[..., :rows, :columns],
            multimask_output=several,
        )
        return logits, qualities
