"""BLIP's image encoder: a ViT that yields a class token and a square grid of patches."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lookhere.images import load_image
from lookhere_services.model import pause
from lookhere_services.models.blip.checkpoint import Checkpoint
from lookhere_services.models.blip.merging import Groups, merging_blocks
from lookhere_services.models.layers import Linear, attention

# A sink's norm is under this share of the image's 90th percentile.
_SINK_NORM = 0.75


class _Block:
    def __init__(self, checkpoint: Checkpoint, prefix: str, tokens: int) -> None:
        config = checkpoint.config["vision_config"]
        epsilon = config.get("layer_norm_eps", 1e-5)
        self.heads = config.get("num_attention_heads", 12)
        self.attention_dtype = checkpoint.hardware.attention_dtype
        first, second = (checkpoint.norm(f"{prefix}.layer_norm{n}", epsilon) for n in (1, 2))
        self.qkv = checkpoint.normed_linear(first, f"{prefix}.self_attn.qkv", tokens)
        self.output = checkpoint.linear(f"{prefix}.self_attn.projection", rows=tokens)
        self.expand = checkpoint.normed_linear(second, f"{prefix}.mlp.fc1", tokens)
        self.contract = checkpoint.linear(f"{prefix}.mlp.fc2", rows=tokens)

    def __call__(self, x: Tensor, sizes: Tensor | None = None) -> Tensor:
        """With `sizes` (images, tokens), a merged token is attended to as all its parts were."""
        bias = None if sizes is None else sizes.log().to(self.attention_dtype)[:, None, None]
        qkv = self.qkv(x).to(self.attention_dtype).unflatten(-1, (3, self.heads, -1))
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4)
        context = attention(queries, keys, values, bias).to(x.dtype)
        x = self.output(context.transpose(1, 2).flatten(2)).add_(x)
        return self.contract(self.expand.then_gelu(x)).add_(x)


class VisionEncoder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        config = checkpoint.config["vision_config"]
        self.hardware = checkpoint.hardware
        self.positions = checkpoint.tensor("vision_model.embeddings.position_embedding")
        self.class_token = checkpoint.tensor("vision_model.embeddings.class_embedding")
        tokens = self.positions.shape[1]
        self.side = math.isqrt(tokens - 1)
        self.grid = (self.side, self.side)
        self.patch = config.get("patch_size", 16)
        self.embed = Linear(*checkpoint.fused("vision_model.embeddings.patch_embedding"), tokens)
        self.blocks = [
            _Block(checkpoint, f"vision_model.encoder.layers.{index}", tokens)
            for index in range(config.get("num_hidden_layers", 12))
        ]
        self.norm = checkpoint.norm(
            "vision_model.post_layernorm", config.get("layer_norm_eps", 1e-5)
        )
        self.mean, self.std = (
            torch.tensor(checkpoint.preprocessing[key], device=self.hardware.device)
            for key in ("image_mean", "image_std")
        )

    def prepare(self, data: bytes) -> Tensor:
        """An image file as uint8 (size, size, 3); its aspect is not kept."""
        size = self.side * self.patch
        image = load_image(data, enough=2 * size).resize((size, size), Image.Resampling.BICUBIC)
        return torch.from_numpy(np.array(image))

    def encode(self, prepared: Sequence[Tensor], merged: bool = False) -> list[Tensor]:
        # Copied out one by one: a cached view would keep its whole batch in memory.
        return [values.clone() for values in self(torch.stack(list(prepared)), merged)]

    def __call__(self, pixels: Tensor, merged: bool = False) -> Tensor:
        """Prepared images (images, size, size, 3) to features (images, 1 + cells, width)."""
        x = (pixels.to(self.hardware.device) / 255 - self.mean) / self.std
        x = x.to(self.hardware.dtype).view(len(x), self.side, self.patch, self.side, self.patch, 3)
        x = self.embed(x.permute(0, 1, 3, 5, 2, 4).reshape(len(x), self.side**2, -1))
        x = torch.cat([self.class_token.expand(len(x), -1, -1), x], dim=1) + self.positions
        merging = merging_blocks(len(self.blocks)) if merged else set()
        groups = None
        for index, block in enumerate(self.blocks):
            pause()
            if index in merging:
                x, groups = (groups or Groups.of_one_each(x)).merge(x)
            x = block(x, groups.sizes if groups else None)
        return groups.unmerge(self.norm(x)) if groups else self.norm(x)


def find_sinks(features: Tensor) -> Tensor:
    """Mark the near-empty tokens where BLIP parks attention when it needs no picture.

    (..., tokens, width) to bool (..., tokens).
    """
    norms = features.float().norm(dim=-1)
    sinks: Tensor = norms < _SINK_NORM * norms.quantile(0.9, dim=-1, keepdim=True)
    return sinks
