"""The job that every contender does: the same images, boxes, questions and number of steps."""

import io
import itertools
import random
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from PIL import Image

from lookhere import Box, Decoding, Steering, Target, load_image
from lookhere.datasets import DataFiles, load_dataset
from lookhere_eval.jobs.sampling import valid_boxes
from lookhere_eval.sample_data import write_sample_data
from lookhere_eval.scoring.synonyms import SYNONYMS

CAPTIONS = 29  # an image, on the study's grid
STEPS = 12
FORCING = "tapered-4"
QUESTIONS = ("What is this?", "What color is the object on the left?", "Where was this taken?")
LABELS = tuple(SYNONYMS)  # COCO's classes
_PHOTOGRAPHS = ("astronaut.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")
_SIZE = (640, 480)


@dataclass(frozen=True)
class Job:
    jpeg: bytes
    boxes: list[Box]

    @property
    def targets(self) -> list[Target]:
        """Forcing alone, and exactly `STEPS` tokens each: no caption may end early."""
        decoding = Decoding(max_tokens=STEPS, min_tokens=STEPS)
        return [Target(box, policy=FORCING, decoding=decoding) for box in self.boxes]

    @property
    def merging_targets(self) -> list[Target]:
        return [replace(each, steering=Steering(merge_tokens=True)) for each in self.targets]


def jobs() -> Iterator[Job]:
    """Without end, and never the same file twice, so that no cache can help."""
    paths = [Path(str(files("skimage") / "data" / name)) for name in _PHOTOGRAPHS]
    photographs = [load_image(path.read_bytes()).resize(_SIZE) for path in paths]
    chance = random.Random(0)
    for number, photograph in enumerate(itertools.cycle(photographs)):
        yield Job(_jpeg(photograph, number), [_box(chance) for _ in range(CAPTIONS)])


def labelled_jobs(data: Path | None, count: int) -> list[Job]:
    """The first images that have boxes, with all of those. By default they are the demo's."""
    with tempfile.TemporaryDirectory() as folder:
        samples = load_dataset(DataFiles(data or write_sample_data(Path(folder)))).samples
        boxed = ((each, [box for _, box in valid_boxes(each)]) for each in samples)
        found = (Job(sample.read(), boxes) for sample, boxes in boxed if boxes)
        return list(itertools.islice(found, count))


def _jpeg(image: Image.Image, number: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85, comment=str(number))
    return buffer.getvalue()


def _box(chance: random.Random) -> Box:
    width, height = (chance.uniform(0.1, 0.5) * side for side in _SIZE)
    return Box(
        chance.uniform(0, _SIZE[0] - width), chance.uniform(0, _SIZE[1] - height), width, height
    )
