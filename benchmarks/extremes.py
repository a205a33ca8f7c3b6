"""Seeded requests of under a megabyte in extreme shapes, within the limits and past them."""

import random
from collections.abc import Callable
from typing import Any

from PIL import Image

from lookhere.images import encode_png
from lookhere.v1 import caption_pb2 as pb
from lookhere.v1 import common_pb2

MOST_BYTES = 10**6
_SIDES = (1, 2, 24, 1220, 8000, 65_535, 65_536, 10**6, 80 * 10**6, 2**32 - 1)
_BOX = pb.Region(box=pb.Box(x=1, y=1, width=20, height=20))


def _mask(chance: random.Random, runs: int = 2) -> pb.Region:
    height, width = chance.choice(_SIDES), chance.choice(_SIDES[:6])
    height, width = chance.choice([(height, width), (width, height)])
    short = [1] * (min(runs, height * width) - 1)
    rest = min(height * width - len(short), 2**32 - 1)
    return pb.Region(mask=pb.Mask(height=height, width=width, runs=[*short, rest]))


def _map(chance: random.Random) -> pb.Region:
    shape = chance.sample([chance.choice([1, 3]), chance.choice([2, 65_535, 65_536])], 2)
    weights = [1.0] * (shape[0] * shape[1])
    return pb.Region(map=common_pb2.AttentionMap(height=shape[0], width=shape[1], weights=weights))


def _wordy(chance: random.Random, tokens: int) -> list[pb.Target]:
    decoding = pb.Decoding(candidates=8, max_tokens=tokens, min_tokens=tokens)
    asked = pb.Target(regions=[_BOX], decoding=decoding, return_attention=True)
    return [asked] * chance.choice([2, 12, 256])


def _labelled(chance: random.Random, labels: int) -> list[pb.Target]:
    names = [f"{number:x}" for number in range(labels)]
    return [pb.Target(regions=[_BOX], labels=names)] * chance.choice([1, 2])


SHAPES: dict[str, Callable[[random.Random], list[pb.Target]]] = {
    "a thin mask": lambda c: [pb.Target(regions=[_mask(c)], zoom=c.random() < 0.5)],
    "a mask of many runs": lambda c: [pb.Target(regions=[_mask(c, 800_000)])],
    "many large masks": lambda c: [pb.Target(regions=[_mask(c)] * 128)] * c.choice([8, 32, 256]),
    "a thin map": lambda c: [pb.Target(regions=[_map(c)])],
    "many targets": lambda c: [pb.Target()] * c.choice([256, 257, 400_000]),
    "many regions": lambda c: [pb.Target(avoid=[pb.Region()] * c.choice([128, 129, 400_000]))],
    "a long reply": lambda c: _wordy(c, c.choice([8, 64])),
    "many labels": lambda c: _labelled(c, c.choice([100, 2049, 60_000])),
    "a long text": lambda c: [pb.Target(policy="x" * 800_000)],
}


def extreme_request(shape: str, chance: random.Random, image: bytes) -> Any:
    """One time in five, the image is thin too."""
    if chance.random() < 0.2:
        across, down = chance.sample([1, chance.choice([65_535, 65_536, 2 * 10**7])], 2)
        image = encode_png(Image.new("1", (across, down)))
    return pb.CaptionRequest(image=common_pb2.Image(data=image), targets=SHAPES[shape](chance))
