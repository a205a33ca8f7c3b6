"""Stand-ins for SAM and for a captioner that names, which go by colour alone."""

from dataclasses import replace

import numpy as np
from skimage.measure import label

from lookhere import (
    Box,
    ImageKey,
    InvalidInput,
    ModelInfo,
    Outline,
    Receipt,
    Reply,
    Span,
    load_image,
)
from tests.support.backends import ColourCaptioner, Gated

SEGMENTER = "tests.support.segmenter:Patches"
NAMER = "tests.support.segmenter:ColourNamer"
GATED_NAMER = "tests.support.segmenter:GatedNamer"


class Patches:
    """A thing is a patch of about one colour."""

    def info(self):
        return ModelInfo("patches", "1", (1, 1))

    def outline(self, image, regions):
        picture = load_image(image)
        patches = label(np.asarray(picture) // 64 @ [1, 4, 16] + 1)
        results = []
        for region in regions:
            x, y = region.x, region.y
            if isinstance(region, Box):
                x, y = x + region.width / 2, y + region.height / 2
            if 0 <= x < picture.width and 0 <= y < picture.height:
                inside = patches == patches[int(y), int(x)]
                results.append([Outline(np.where(inside, 9, -9), 1)])
            else:
                results.append(InvalidInput("point", "lies outside the image"))
        return Reply(results, Receipt(ImageKey.of(image), picture.size))


class ColourNamer(ColourCaptioner):
    """Names a thing by its colour. It is unsure of grey."""

    def info(self):
        named = {"policies": ("named", "unlimited"), "default_policy": "named"}
        return replace(super().info(), abilities=("names",), **named)

    def caption(self, image, targets):
        reply = super().caption(image, targets)
        return replace(reply, results=list(map(_named, targets, reply.results)))


class GatedNamer(ColourNamer, Gated):
    pass


def _named(target, caption):
    if isinstance(caption, InvalidInput) or not target.thing or target.policy != "named":
        return caption
    name = caption.text.split()[-1]
    return replace(
        caption,
        name=name,
        name_confidence=0.3 if name == "grey" else 0.9,
        spans=(Span(0, 0, len(caption.text), name),),
    )
