"""SAM through transformers, on a smaller canvas than it was trained on.

SAM pads an image to 64 x 64 patches. Here the image fills the top left of that square, with under
a third as many, and the padding is never computed. Large things are outlined about as well.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from lookhere.descriptions import Outline
from lookhere.errors import InvalidInput
from lookhere.geometry import point_coverage
from lookhere.images import image_size, load_image
from lookhere.regions import Box, Grid, Point
from lookhere_services.hardware import Hardware
from lookhere_services.model import BatchSizes, Features, Identity, basic_info, pause
from lookhere_services.models.hub import file_digest, locate
from lookhere_services.models.int8 import Int8Linear

# An image is stretched to the nearest in shape. SAM attends in windows of 14 patches.
GRIDS: tuple[Grid, ...] = ((28, 42), (42, 28), (35, 35), (21, 56), (56, 21))
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PROMPTS_A_BATCH = 16  # more are no faster, and take memory


class _Int8(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.product = Int8Linear(layer.weight.detach(), layer.bias.detach(), math.prod(GRIDS[0]))

    def forward(self, x: Tensor) -> Tensor:
        return self.product(x)


class SamEncoder:
    def __init__(self, vision: Any, hardware: Hardware, grids: Sequence[Grid]) -> None:
        self._vision, self._hardware, self._grids = vision, hardware, grids
        self.patch: int = vision.config.patch_size
        self.side: int = vision.config.image_size // self.patch
        self._tables = [(layer.attn.rel_pos_h, layer.attn.rel_pos_w) for layer in vision.layers]
        for layer in vision.layers if hardware.precision == "int8" else ():
            layer.attn.qkv, layer.attn.proj = _Int8(layer.attn.qkv), _Int8(layer.attn.proj)
            layer.mlp.lin1, layer.mlp.lin2 = _Int8(layer.mlp.lin1), _Int8(layer.mlp.lin2)

    def prepare(self, data: bytes) -> Tensor:
        """An image file as uint8 (height, width, 3)."""
        width, height = image_size(data)
        grid = min(self._grids, key=lambda each: abs(math.log(each[0] / each[1] * width / height)))
        size = grid[1] * self.patch, grid[0] * self.patch
        image = load_image(data, enough=max(size)).resize(size, Image.Resampling.BICUBIC)
        return torch.from_numpy(np.array(image))

    def encode(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        with self._hardware.autocast():
            return [self._encoded(pixels).float().cpu().contiguous() for pixels in prepared]

    def _encoded(self, pixels: Tensor) -> Tensor:
        """(width, rows, columns)"""
        x = pixels.to(self._hardware.device) / 255
        x = ((x - x.new_tensor(_MEAN)) / x.new_tensor(_STD)).permute(2, 0, 1)[None]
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


@dataclass(frozen=True, eq=False)
class _Prompt:
    image: Features
    place: tuple[float, ...]  # on SAM's canvas: a point's x, y, or a box's two corners


class SamSegmenter:
    def __init__(self, name: str, hardware: Hardware, grids: Sequence[Grid] = GRIDS) -> None:
        folder = locate(name)
        self._sam = _load(name, folder).to(hardware.device)
        self._device = hardware.device
        self.encoder = SamEncoder(self._sam.vision_encoder, hardware, grids)
        if self.encoder.side < (needed := max(map(max, grids))):
            problem = f"{name} sees {self.encoder.side} patches a side, and {needed} are needed"
            raise InvalidInput("segmenter", problem)
        self._positions = self._sam.get_image_wide_positional_embeddings()
        files = [folder / "config.json", *sorted(folder.glob("model*.safetensors"))]
        digest = hashlib.sha256(repr([grids, *map(file_digest, files)]).encode()).hexdigest()
        commit = None if Path(name).expanduser().is_dir() else folder.name
        info = basic_info(name, digest, grids[0], hardware, commit)
        sizes = BatchSizes(run_rows=_PROMPTS_A_BATCH * (8 if hardware.is_gpu else 1))
        self.identity = replace(Identity.of(info, digest, hardware), batch_sizes=sizes)

    def checker(self, image: Features) -> Callable[[Box | Point], _Prompt]:
        rows, columns = image.values.shape[1:]
        across = columns * self.encoder.patch / image.size[0]
        down = rows * self.encoder.patch / image.size[1]

        def checked(region: Box | Point) -> _Prompt:
            if isinstance(region, Point):
                point_coverage(region, image.size, (1, 1))  # refuses one outside the image
                return _Prompt(image, (region.x * across, region.y * down))
            x, y, width, height = region.clipped(image.size).xywh
            return _Prompt(image, (x * across, y * down, (x + width) * across, (y + height) * down))

        return checked

    def run(self, batch: Sequence[_Prompt]) -> list[tuple[Outline, ...]]:
        alike = groupby(batch, lambda each: (each.image, len(each.place)))
        return [
            outlines
            for (image, _), prompts in alike
            for outlines in self._outlines(image, [each.place for each in prompts])
        ]

    def _outlines(
        self, image: Features, places: Sequence[tuple[float, ...]]
    ) -> list[tuple[Outline, ...]]:
        pause()
        at = torch.tensor([places], dtype=torch.float32, device=self._device)
        if is_point := at.shape[-1] == 2:
            inside = torch.ones((1, len(places), 1), dtype=torch.long, device=self._device)
            prompts, no_mask = self._sam.prompt_encoder(at[:, :, None], inside, None, None)
        else:
            prompts, no_mask = self._sam.prompt_encoder(None, None, at, None)
        rows, columns = image.values.shape[1:]
        logits, qualities = self._sam.mask_decoder(
            image_embeddings=image.values[None].to(self._device),
            image_positional_embeddings=self._positions[..., :rows, :columns],
            sparse_prompt_embeddings=prompts,
            dense_prompt_embeddings=no_mask[..., :rows, :columns],
            multimask_output=is_point,
        )
        return [
            tuple(map(Outline, masks, chances))
            for masks, chances in zip(
                logits[0].cpu().numpy(), qualities[0].clamp(0, 1).tolist(), strict=True
            )
        ]


def _load(name: str, folder: Path) -> Any:
    from transformers import SamModel
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        model = SamModel.from_pretrained(folder, use_safetensors=True, dtype=torch.float32)
    except Exception as error:  # those of transformers and safetensors share no base class
        raise InvalidInput("segmenter", f"{name} cannot be loaded ({error})") from error
    return model.eval().requires_grad_(False)
