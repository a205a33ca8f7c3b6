"""OWL's image tower, whose every patch predicts a box and what is in it, and its text tower."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from lookhere.images import load_image
from lookhere_services.models.layers import Linear
from lookhere_services.models.owl.checkpoint import Checkpoint
from lookhere_services.models.two_towers import Block


class ImageTower:
    """An image's features are a row for each box: see `encode`."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config, self.hardware = checkpoint.config("vision"), checkpoint.hardware
        prefix, epsilon = f"{checkpoint.kind}.vision_model", config["layer_norm_eps"]
        self.positions = checkpoint.tensor(f"{prefix}.embeddings.position_embedding.weight")
        self.class_token = checkpoint.tensor(f"{prefix}.embeddings.class_embedding")
        tokens = len(self.positions)
        kernel = checkpoint.tensor(f"{prefix}.embeddings.patch_embedding.weight")
        self.cells, self.patch = math.isqrt(tokens - 1), kernel.shape[-1]
        self.side: int = self.cells * self.patch
        self.is_padded = checkpoint.kind == "owlv2"  # to a square; OWL-ViT stretches the image
        self.embed = Linear(kernel.flatten(1), kernel.new_zeros(len(kernel)), tokens)
        self.first_norm = checkpoint.norm(f"{prefix}.pre_layernorm", epsilon)
        self.blocks = [
            Block(checkpoint, "vision", f"{prefix}.encoder.layers.{index}", tokens)
            for index in range(config["num_hidden_layers"])
        ]
        self.last_norm = checkpoint.norm(f"{prefix}.post_layernorm", epsilon)
        self.heads = _Heads(checkpoint, self.cells, epsilon)
        self.mean, self.std = (
            torch.tensor(checkpoint.preprocessing[key], device=self.hardware.device)
            for key in ("image_mean", "image_std")
        )

    def prepare(self, data: bytes) -> Tensor:
        """An image file as uint8 (side, side, 3)."""
        image, square = load_image(data, enough=self.side), (self.side, self.side)
        if not self.is_padded:
            return torch.from_numpy(np.array(image.resize(square, Image.Resampling.BICUBIC)))
        width, height = (max(round(side * self.side / max(image.size)), 1) for side in image.size)
        canvas = Image.new("RGB", square, "black")  # as transformers pads
        canvas.paste(image.resize((width, height), Image.Resampling.BILINEAR))
        return torch.from_numpy(np.array(canvas))

    def encode(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        """Each image's boxes, as `_Heads` gives them, in half precision to spare the cache."""
        x = (torch.stack(list(prepared)).to(self.hardware.device) / 255 - self.mean) / self.std
        x = x.to(self.hardware.dtype).view(-1, self.cells, self.patch, self.cells, self.patch, 3)
        x = self.embed(x.permute(0, 1, 3, 5, 2, 4).flatten(3).flatten(1, 2))
        x = torch.cat([self.class_token.expand(len(x), 1, -1), x], 1)
        x = self.first_norm(x + self.positions)
        for block in self.blocks:
            x = block(x)
        x = self.last_norm(x)
        # Copied out one by one: a cached view would keep its whole batch in memory.
        return [boxes.to(torch.float16, copy=True) for boxes in self.heads(x[:, 1:] * x[:, :1])]


class _Heads:
    """All that does not depend on the texts, so that a new text costs one small product."""

    def __init__(self, checkpoint: Checkpoint, cells: int, epsilon: float) -> None:
        rows = cells**2
        self.norm = checkpoint.norm("layer_norm", epsilon)
        parts = ("class_head.dense0", "class_head.logit_shift", "class_head.logit_scale")
        self.classes = checkpoint.linear(*parts, rows=rows, exact=True)
        self.box_layers = [
            checkpoint.linear(f"box_head.dense{index}", rows=rows, exact=True) for index in range(3)
        ]
        # A patch's box starts out as large as the patch, and centred on its far corner.
        ends = torch.arange(1, cells + 1, device=checkpoint.hardware.device) / cells
        centres = torch.cartesian_prod(ends, ends).flip(1)
        start = torch.cat([centres, torch.full_like(centres, 1 / cells)], 1)
        self.box_bias = torch.log(start + 1e-4) - torch.log1p(1e-4 - start)

    def __call__(self, patches: Tensor) -> Tensor:
        """For each patch: an embedding of length 1, then the shift and the scale of its logits,
        then its box's centre and size as shares of the square that the model saw."""
        x = self.norm(patches)
        classes = self.classes(x).float()
        embeddings, shift, scale = classes[..., :-2], classes[..., -2:-1], classes[..., -1:]
        first, second, last = self.box_layers
        boxes = (last(second.then_gelu(first.then_gelu(x))).float() + self.box_bias).sigmoid()
        return torch.cat([F.normalize(embeddings, dim=-1), shift, F.elu(scale) + 1, boxes], -1)


class TextTower:
    """Never in int8: a text is a few tokens, and is embedded once for all images."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config, self._checkpoint = checkpoint.config("text"), checkpoint
        prefix = f"{checkpoint.kind}.text_model"
        self._words = f"{prefix}.embeddings.token_embedding.weight"  # it stays in the file
        self.positions = checkpoint.tensor(f"{prefix}.embeddings.position_embedding.weight")
        tokens = len(self.positions)
        self.tokenizer = checkpoint.tokenizer(tokens)
        self.blocks = [
            Block(checkpoint, "text", f"{prefix}.encoder.layers.{index}", tokens, exact=True)
            for index in range(config["num_hidden_layers"])
        ]
        self.norm = checkpoint.norm(f"{prefix}.final_layer_norm", config["layer_norm_eps"])
        self.projection = checkpoint.tensor(f"{checkpoint.kind}.text_projection.weight")

    def __call__(self, texts: Sequence[str]) -> Tensor:
        encoded = [torch.tensor(self.tokenizer.encode(text).ids) for text in texts]
        # A token sees only those before it, so the padding changes nothing.
        tokens = torch.nn.utils.rnn.pad_sequence(encoded, batch_first=True)
        used, places = tokens.unique(return_inverse=True)
        words = self._checkpoint.rows(self._words, used.tolist())
        x = words[places.to(words.device)] + self.positions[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x, causal=True)
        ends = x[range(len(texts)), [len(text) - 1 for text in encoded]]
        return F.normalize(F.linear(self.norm(ends), self.projection).float())
