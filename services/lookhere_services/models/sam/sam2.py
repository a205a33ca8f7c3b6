"""SAM 2 through transformers, on a smaller square than the 1,024 pixels that it was trained on."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lookhere.regions import Size
from lookhere_services.hardware import Hardware
from lookhere_services.model import pause
from lookhere_services.models.sam.prompting import Int8Layer, Prompted, normalised, stretched

SIDE = 42  # patches: three whole windows of attention each way
_PATCH = 16


class Sam2Encoder:
    def __init__(self, sam: Any, hardware: Hardware, side: int) -> None:
        self._sam, self._hardware, self._pixels = sam, hardware, side * _PATCH
        for block in sam.vision_encoder.backbone.blocks:
            block.register_forward_pre_hook(lambda *_: pause())
            if hardware.precision == "int8":
                attention, mlp = block.attn, block.mlp
                attention.qkv, attention.proj = Int8Layer(attention.qkv), Int8Layer(attention.proj)
                mlp.proj_in, mlp.proj_out = Int8Layer(mlp.proj_in), Int8Layer(mlp.proj_out)

    def prepare(self, data: bytes) -> Tensor:
        return stretched(data, (self._pixels, self._pixels))

    def encode(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        # They are large, and 16 bits halve what the caches hold.
        with self._hardware.autocast():
            return [self._encoded(pixels).half().cpu().contiguous() for pixels in prepared]

    def _encoded(self, pixels: Tensor) -> Tensor:
        """(4 x width, rows, columns). The two finer levels are folded into the coarse grid."""
        sam, x = self._sam, normalised(pixels, self._hardware.device)
        finest, finer, coarse = sam.vision_encoder(x).fpn_hidden_states
        levels = (
            coarse + sam.no_memory_embedding.view(1, -1, 1, 1),
            F.pixel_unshuffle(sam.mask_decoder.conv_s1(finer), 2),
            F.pixel_unshuffle(sam.mask_decoder.conv_s0(finest), 4),
        )
        return torch.cat(levels, 1)[0]


class Sam2Segmenter(Prompted):
    def __init__(self, name: str, hardware: Hardware, side: int = SIDE) -> None:
        super().__init__(name, hardware, "Sam2Model", [(side, side)])
        self.encoder = Sam2Encoder(self._sam, hardware, side)
        self._sam.prompt_encoder.image_embedding_size = side, side
        self._positions = self._sam.get_image_wide_positional_embeddings()
        self.identity = self._identity()

    def _canvas(self, values: Tensor) -> Size:
        side: int = self._sam.prompt_encoder.input_image_size
        return side, side

    def _decode(
        self, values: Tensor, prompts: Tensor, no_mask: Tensor, several: bool
    ) -> tuple[Tensor, Tensor]:
        width = len(values) // 4
        coarse, finer, finest = values[None].float().split([width, width, 2 * width], 1)
        logits, qualities, *_ = self._sam.mask_decoder(
            image_embeddings=coarse,
            image_positional_embeddings=self._positions,
            sparse_prompt_embeddings=prompts,
            dense_prompt_embeddings=no_mask,
            multimask_output=several,
            high_resolution_features=[F.pixel_shuffle(finest, 4), F.pixel_shuffle(finer, 2)],
        )
        return logits, qualities
