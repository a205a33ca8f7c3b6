"""The naming adapter: a few small layers that tell frozen BLIP where to look and how to read."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from lookhere.errors import InvalidInput
from lookhere.geometry import bounds
from lookhere.regions import Box, Cells, Grid, Mask, Point
from lookhere.stored.files import write_atomically
from lookhere.targets import coverage
from lookhere_services.models.blip.memory import ImageMemory

FORMAT_VERSION = 1
FILE = "namer.safetensors"
SHIPPED = Path(__file__).parent
EVIDENCE = 8  # numbers that a name's confidence is computed from

_POINT = 1
_SHAPE = 6
_CELL = 32
_RANK = 8
_TINY = 1e-12


@dataclass(frozen=True, eq=False)
class Focus:
    """One thing in an image, as the adapter is told of it."""

    image: ImageMemory
    coverage: Cells
    weights: Tensor  # the map that forcing alone would use
    box: tuple[float, float, float, float]  # centre and size, as shares of the image's sides
    kind: int  # box, point or mask

    @classmethod
    def on(
        cls, thing: Box | Point | Mask, image: ImageMemory, grid: Grid, allowed: Cells | None = None
    ) -> "Focus":
        covered, (width, height) = coverage(thing, image.size, grid), image.size
        weights = image.placed(covered) if isinstance(thing, Mask) else image.find_object(covered)
        if allowed is not None and (covered * allowed).any():
            covered, weights = covered * allowed, weights * image.placed(allowed)
        if isinstance(thing, Point):
            box = (thing.x / width, thing.y / height, 0.4, 0.4)
        else:
            x, y, across, down = bounds(thing, image.size).xywh
            box = ((x + across / 2) / width, (y + down / 2) / height, across / width, down / height)
        return cls(image, covered, weights, box, (Box, Point, Mask).index(type(thing)))

    @property
    def shape(self) -> list[float]:
        width, height = (max(math.log(max(side, _TINY)), -6) for side in self.box[2:])
        aspect = width - height + math.log(self.image.size[0] / self.image.size[1])
        kinds = [float(self.kind == kind) for kind in range(3)]
        return [width / 2 + 1, height / 2 + 1, min(max(aspect, -3), 3) / 2, *kinds]


class Adapter(nn.Module):
    """`checkpoint` is the digest of the one that it belongs to. As made, it changes little."""

    def __init__(
        self, checkpoint: str, image_width: int, width: int, layers: int, heads: int, prompt: int
    ) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        self.cell = nn.Linear(image_width, _CELL)
        self.where = _network(3 * _CELL + _SHAPE + 6, 64, 1)
        self.gains = nn.Parameter(torch.zeros(layers, heads, 1, 1, 1))  # logarithms
        self.own = nn.Parameter(torch.zeros(layers, heads, 1, 1, 1))
        self.prompt = nn.Parameter(torch.zeros(prompt, width))
        self.size = _network(_SHAPE, 16, width)
        self.down = nn.Parameter(torch.randn(layers, width, _RANK) * width**-0.5)
        self.up = nn.Parameter(torch.zeros(layers, _RANK, width))
        self.calibration = nn.Linear(EVIDENCE, 1)

    def maps(self, focuses: Sequence[Focus]) -> Tensor:
        """Where to look: (focuses, cells), summing to 1."""
        covered = self._tensor([focus.coverage for focus in focuses])
        weights = torch.stack([focus.weights for focus in focuses])
        weights = (weights / weights.amax((1, 2), keepdim=True)).to(covered)
        # The cells around the region get a little too, in case it lies on sinks.
        near = F.max_pool2d(covered / covered.amax((1, 2), keepdim=True), 3, 1, 1)
        down, across = self._places(focuses, covered.shape[1], covered.shape[2])
        # A point's object may reach far from it.
        is_point = self._tensor([focus.kind == _POINT for focus in focuses])[:, None, None]
        near = near + is_point * torch.exp(-(down**2 + across**2) / 2)
        start = (weights + 0.01 * near).flatten(1)
        projected = {
            image: self.cell(image.values[1:].float()) * ~image.sinks[1:, None]
            for image in dict.fromkeys(focus.image for focus in focuses)
        }
        cells = torch.stack([projected[focus.image] for focus in focuses])
        mean = (F.normalize(start, p=1)[:, None] @ cells).expand_as(cells)
        places = [covered, weights, down, across, down.abs(), across.abs()]
        shapes = self._shapes(focuses)[:, None].expand(-1, cells.shape[1], -1)
        seen = [cells, mean, cells * mean, shapes, torch.stack(places, -1).flatten(1, 2)]
        scores: Tensor = self.where(torch.cat(seen, -1))[..., 0] + start.log()
        return scores.softmax(-1)

    def offsets(self, focuses: Sequence[Focus]) -> Tensor:
        """Added to the prompt's embeddings: (focuses, tokens, width)."""
        offsets: Tensor = self.prompt + self.size(self._shapes(focuses))[:, None]
        return offsets

    @staticmethod
    def logits(maps: Tensor) -> Tensor:
        return (maps + _TINY).log().masked_fill(maps == 0, -torch.inf)

    def lean(self, layer: int, logits: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Each head's gain; and its own version of the maps' `logits`, shaped like its `scores`."""
        leaning = torch.addcmul(logits, self.own[layer], scores.clamp(-20, 20))
        return self.gains[layer].exp(), leaning.softmax(-1)

    def read(self, layer: int, context: Tensor) -> Tensor:
        """A low-rank addition to what cross-attention saw: (rows, tokens, heads, head width)."""
        addition = context.flatten(2).float() @ self.down[layer] @ self.up[layer]
        return context + addition.view(context.shape).to(context.dtype)

    def confidence(self, evidence: Tensor) -> Tensor:
        chances: Tensor = self.calibration(evidence.to(self.prompt))[:, 0].sigmoid()
        return chances

    @property
    def digest(self) -> str:
        return hashlib.sha256(safetensors.torch.save(self._tensors())).hexdigest()

    def save(self, folder: Path, trained_on: dict[str, object]) -> None:
        about = {"format_version": FORMAT_VERSION, "checkpoint": self.checkpoint, **trained_on}
        content = safetensors.torch.save(self._tensors(), {"lookhere": json.dumps(about)})
        write_atomically(folder / FILE, content)

    def load(self, folder: Path) -> bool:
        """Take the weights in `folder`; False if they belong to another checkpoint."""
        path = folder / FILE
        if not path.is_file():
            raise InvalidInput("adapter", f"{folder} has no {FILE}; see `lookhere train namer`")
        try:
            with safe_open(path, "pt") as file:
                about = json.loads((file.metadata() or {})["lookhere"])
            if (version := about["format_version"]) > FORMAT_VERSION:
                problem = f"{path} has format version {version}; upgrade lookhere to read it"
                raise InvalidInput("adapter", problem)
            if about["checkpoint"] != self.checkpoint:
                return False
            self.load_state_dict(safetensors.torch.load_file(path))
        except (SafetensorError, OSError, KeyError, RuntimeError, json.JSONDecodeError) as error:
            raise InvalidInput("adapter", f"{path} is damaged ({str(error)[:200]})") from error
        return True

    def _tensors(self) -> dict[str, Tensor]:
        return {key: value.cpu().contiguous() for key, value in self.state_dict().items()}

    def _tensor(self, values: Sequence[object]) -> Tensor:
        return torch.from_numpy(np.array(values)).to(self.prompt, non_blocking=True)

    def _shapes(self, focuses: Sequence[Focus]) -> Tensor:
        return self._tensor([focus.shape for focus in focuses])

    def _places(self, focuses: Sequence[Focus], rows: int, columns: int) -> list[Tensor]:
        """Each cell's place down and across its focus, which spans -1 to 1."""
        x, y, width, height = self._tensor([focus.box for focus in focuses]).T[..., None]

        def along(cells: int, centre: Tensor, side: Tensor) -> Tensor:
            centres = (torch.arange(cells, device=centre.device) + 0.5) / cells
            return (2 * (centres - centre) / side.clamp(min=1 / cells)).clamp(-3, 3)

        down, across = along(rows, y, height)[:, :, None], along(columns, x, width)[:, None]
        return list(torch.broadcast_tensors(down, across))


def _network(inputs: int, hidden: int, outputs: int) -> nn.Module:
    """It starts by giving zero."""
    last = nn.Linear(hidden, outputs, bias=False)
    nn.init.zeros_(last.weight)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), last)
