"""What SAM and SAM 2 share: loading, their input, and turning points and boxes into outlines."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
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
from lookhere.images import load_image
from lookhere.regions import Box, Grid, Point, Size
from lookhere_services.hardware import Hardware
from lookhere_services.model import BatchSizes, Features, Identity, basic_info, pause
from lookhere_services.models.hub import file_digest, locate
from lookhere_services.models.int8 import Int8Linear

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PROMPTS_A_BATCH = 16  # more are no faster, and take memory
_USUAL_ROWS = 1176  # an image's patches


class Int8Layer(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.product = Int8Linear(layer.weight.detach(), layer.bias.detach(), _USUAL_ROWS)

    def forward(self, x: Tensor) -> Tensor:
        return self.product(x)


def stretched(data: bytes, size: Size) -> Tensor:
    """An image file as uint8 (height, width, 3)."""
    image = load_image(data, enough=max(size)).resize(size, Image.Resampling.BICUBIC)
    return torch.from_numpy(np.array(image))


def normalised(pixels: Tensor, device: torch.device) -> Tensor:
    """(1, 3, height, width)"""
    x = pixels.to(device) / 255
    return ((x - x.new_tensor(_MEAN)) / x.new_tensor(_STD)).permute(2, 0, 1)[None]


@dataclass(frozen=True, eq=False)
class Prompt:
    image: Features
    place: tuple[float, ...]  # on the model's canvas: a point's x, y, or a box's two corners


class Prompted(ABC):
    """`architecture` is a class of transformers, and `grids` the shapes that images are given."""

    def __init__(
        self, name: str, hardware: Hardware, architecture: str, grids: Sequence[Grid]
    ) -> None:
        self._name, self._hardware, self._grids = name, hardware, grids
        self._folder = locate(name)
        self._sam = _load(name, self._folder, architecture).to(hardware.device)

    def _identity(self) -> Identity:
        """Call it once all is loaded."""
        folder, hardware = self._folder, self._hardware
        files = [folder / "config.json", *sorted(folder.glob("model*.safetensors"))]
        shaping = repr([self._grids, *map(file_digest, files)])
        digest = hashlib.sha256(shaping.encode()).hexdigest()
        commit = None if Path(self._name).expanduser().is_dir() else folder.name
        info = basic_info(self._name, digest, self._grids[0], hardware, commit)
        sizes = BatchSizes(run_rows=_PROMPTS_A_BATCH * (8 if hardware.is_gpu else 1))
        return replace(Identity.of(info, digest, hardware), batch_sizes=sizes)

    @abstractmethod
    def _canvas(self, values: Tensor) -> Size:
        """What an image with these features spans, in the pixels that prompts are given in."""

    @abstractmethod
    def _decode(
        self, values: Tensor, prompts: Tensor, no_mask: Tensor, several: bool
    ) -> tuple[Tensor, Tensor]:
        """Logits (1, prompts, masks, rows, columns), and each mask's quality."""

    def checker(self, image: Features) -> Callable[[Box | Point], Prompt]:
        across, down = np.divide(self._canvas(image.values), image.size).tolist()

        def checked(region: Box | Point) -> Prompt:
            if isinstance(region, Point):
                point_coverage(region, image.size, (1, 1))  # refuses one outside the image
                return Prompt(image, (region.x * across, region.y * down))
            x, y, width, height = region.clipped(image.size).xywh
            return Prompt(image, (x * across, y * down, (x + width) * across, (y + height) * down))

        return checked

    def run(self, batch: Sequence[Prompt]) -> list[tuple[Outline, ...]]:
        results = []
        # The decoder takes one image at a time, and either points or boxes.
        for (image, _), prompts in groupby(batch, lambda prompt: (prompt.image, len(prompt.place))):
            results += self._outlines(image, [prompt.place for prompt in prompts])
        return results

    def _outlines(
        self, image: Features, places: Sequence[tuple[float, ...]]
    ) -> list[tuple[Outline, ...]]:
        pause()
        device = self._hardware.device
        at = torch.tensor([places], dtype=torch.float32, device=device)
        if is_point := at.shape[-1] == 2:
            inside = torch.ones((1, len(places), 1), dtype=torch.long, device=device)
            prompts, no_mask = self._sam.prompt_encoder(at[:, :, None], inside, None, None)
        else:
            prompts, no_mask = self._sam.prompt_encoder(None, None, at, None)
        logits, qualities = self._decode(image.values.to(device), prompts, no_mask, is_point)
        by_prompt = zip(logits[0].cpu().numpy(), qualities[0].clamp(0, 1).tolist(), strict=True)
        return [_largest_first(map(Outline, masks, chances)) for masks, chances in by_prompt]


def _largest_first(outlines: Iterable[Outline]) -> tuple[Outline, ...]:
    """The whole thing, then its parts. Each checkpoint has learned an order of its own."""
    return tuple(sorted(outlines, key=lambda outline: -np.count_nonzero(outline.logits > 0)))


def _load(name: str, folder: Path, architecture: str) -> Any:
    import transformers
    from transformers.utils import logging

    logging.disable_progress_bar()
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # SAM 2's checkpoints also hold its parts for video
    try:
        model, report = getattr(transformers, architecture).from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
    except Exception as error:  # those of transformers and safetensors share no base class
        raise InvalidInput("segmenter", f"{name} cannot be loaded ({error})") from error
    finally:
        logging.set_verbosity(verbosity)
    if missing := sorted(report["missing_keys"]):
        raise InvalidInput("segmenter", f"{name} lacks weights, such as {missing[0]}")
    return model.eval().requires_grad_(False)
