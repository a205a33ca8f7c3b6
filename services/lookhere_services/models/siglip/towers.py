"""SigLIP's image and text towers, and the head that pools an image's patches."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from lookhere.images import load_image
from lookhere_services.model import pause
from lookhere_services.models.siglip.checkpoint import Checkpoint
from lookhere_services.models.two_towers import Block, FeedForward

_USUAL_POOLINGS = 8


class ImageTower:
    def __init__(self, checkpoint: Checkpoint) -> None:
        config, self.hardware = checkpoint.config("vision"), checkpoint.hardware
        self.positions = checkpoint.tensor("vision_model.embeddings.position_embedding.weight")
        tokens = len(self.positions)
        self.cells = math.isqrt(tokens)  # along a side
        self.patch = config.get("patch_size", 16)
        self.side: int = self.cells * self.patch
        patches = "vision_model.embeddings.patch_embedding"
        self.embed = checkpoint.linear(patches, rows=tokens, exact=True)
        layers = range(config["num_hidden_layers"])
        self.blocks = [
            Block(checkpoint, "vision", f"vision_model.encoder.layers.{index}", tokens)
            for index in layers
        ]
        self.norm = checkpoint.norm("vision_model.post_layernorm", config["layer_norm_eps"])
        self.mean, self.std = (
            torch.tensor(checkpoint.preprocessing[key], device=self.hardware.device)
            for key in ("image_mean", "image_std")
        )

    def prepare(self, data: bytes) -> Tensor:
        """An image file as uint8 (side, side, 3); its aspect is not kept."""
        image = load_image(data, enough=2 * self.side)
        image = image.resize((self.side, self.side), Image.Resampling.BILINEAR)
        return torch.from_numpy(np.array(image))

    def encode(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        """Each image's patches (cells, width), in half precision to spare the cache."""
        x = (torch.stack(list(prepared)).to(self.hardware.device) / 255 - self.mean) / self.std
        x = x.to(self.hardware.dtype).view(-1, self.cells, self.patch, self.cells, self.patch, 3)
        x = self.embed(x.permute(0, 1, 3, 5, 2, 4).flatten(3).flatten(1, 2)) + self.positions
        for block in self.blocks:
            x = block(x)
        # Copied out one by one: a cached view would keep its whole batch in memory.
        return [patches.to(torch.float16, copy=True) for patches in self.norm(x)]


class PoolingHead:
    """One learned query attends to the patches. Weights on that attention steer it to a region."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config, prefix = checkpoint.config("vision"), "vision_model.head"
        heads, self._dtype = config["num_attention_heads"], checkpoint.hardware.dtype
        weights = checkpoint.tensor(f"{prefix}.attention.in_proj_weight", torch.float32).chunk(3)
        biases = checkpoint.tensor(f"{prefix}.attention.in_proj_bias", torch.float32).chunk(3)
        probe = checkpoint.tensor(f"{prefix}.probe", torch.float32).flatten()
        query = F.linear(probe, weights[0], biases[0]).view(heads, -1)
        # The query is fixed, so it folds into the keys' weights. Their bias cancels in the softmax.
        keys = weights[1].unflatten(0, (heads, -1))
        self.scorer = torch.einsum("hd,hdw->hw", query, keys) * query.shape[1] ** -0.5
        self.values, self.value_bias = weights[2].unflatten(0, (heads, -1)).clone(), biases[2]
        rows = _USUAL_POOLINGS
        self.output = checkpoint.linear(f"{prefix}.attention.out_proj", rows=rows, exact=True)
        self.norm = checkpoint.norm(f"{prefix}.layernorm", config["layer_norm_eps"])
        self.feed_forward = FeedForward(checkpoint, "vision", prefix, rows, exact=True)

    def attend(self, patches: Tensor, weights: Tensor, salience: float) -> Tensor:
        """Each head's mean patch under each of `weights` (count, cells): (count, heads, width)."""
        patches = patches.to(self.scorer)
        scores: Tensor = salience * self.scorer @ patches.T + weights.to(self.scorer).log()[:, None]
        return scores.softmax(-1) @ patches

    def __call__(self, attended: Tensor) -> Tensor:
        x = torch.einsum("nhw,hdw->nhd", attended, self.values).flatten(1) + self.value_bias
        x = self.output(x.to(self._dtype))
        return F.normalize((x + self.feed_forward(self.norm(x))).float())


class TextTower:
    """Its table of words is twice the size of the rest, so that stays in the file."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config, self._checkpoint = checkpoint.config("text"), checkpoint
        self.positions = checkpoint.tensor("text_model.embeddings.position_embedding.weight")
        tokens = len(self.positions)
        self.tokenizer = checkpoint.tokenizer(tokens)
        self.blocks = []
        for index in range(config["num_hidden_layers"]):
            pause()
            self.blocks.append(
                Block(checkpoint, "text", f"text_model.encoder.layers.{index}", tokens)
            )
        self.norm = checkpoint.norm("text_model.final_layer_norm", config["layer_norm_eps"])
        self.head = checkpoint.linear("text_model.head", rows=1, exact=True)

    def __call__(self, texts: Sequence[str]) -> Tensor:
        tokens = torch.tensor([self.tokenizer.encode(text.lower()).ids for text in texts])
        used, places = tokens.unique(return_inverse=True)
        words = self._checkpoint.rows("text_model.embeddings.token_embedding.weight", used.tolist())
        x = words[places.to(words.device)] + self.positions
        for block in self.blocks:
            x = block(x)
        return F.normalize(self.head(self.norm(x[:, -1])).float())
