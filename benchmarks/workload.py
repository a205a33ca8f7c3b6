"""The job that every contender does: the same images, boxes, questions and number of steps."""

import io
import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from PIL import Image

from lookhere import Box, Decoding, Target, load_image

CAPTIONS = 29  # an image, on the study's grid
STEPS = 12
QUESTIONS = ("What is this?", "What color is the object on the left?", "Where was this taken?")
_PHOTOGRAPHS = ("astronaut.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")
_SIZE = (640, 480)


@dataclass(frozen=True)
class Job:
    jpeg: bytes
    boxes: list[Box]

    @property
    def targets(self) -> list[Target]:
        """Exactly `STEPS` steps each: the policy is pinned, and no caption may end early."""
        decoding = Decoding(max_tokens=STEPS, min_tokens=STEPS)
        return [Target(box, policy="tapered-4", decoding=decoding) for box in self.boxes]


def jobs() -> Iterator[Job]:
    """Without end, and never the same file twice, so that no cache can help."""
    paths = [Path(str(files("skimage") / "data" / name)) for name in _PHOTOGRAPHS]
    photographs = [load_image(path.read_bytes()).resize(_SIZE) for path in paths]
    chance = random.Random(0)
    for number, photograph in enumerate(itertools.cycle(photographs)):
        yield Job(_jpeg(photograph, number), [_box(chance) for _ in range(CAPTIONS)])


def _jpeg(image: Image.Image, number: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85, comment=str(number))
    return buffer.getvalue()


def _box(chance: random.Random) -> Box:
    width, height = (chance.uniform(0.1, 0.5) * side for side in _SIZE)
    return Box(
        chance.uniform(0, _SIZE[0] - width), chance.uniform(0, _SIZE[1] - height), width, height
    )
