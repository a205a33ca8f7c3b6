"""A scene whose things are known, a captioner that speaks of it, and a detector that knows it."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from lookhere import Alternative, AttentionMap, Box, Found, InvalidInput, Span, WordAttention
from lookhere_services.detecting import Detections, corners_of
from lookhere_services.model import Name
from lookhere_services.pipeline.finding.searcher import Searcher
from lookhere_services.pipeline.second_look.namer import SecondLook
from tests.support.processes import hosted
from tests.support.segmenter import SEGMENTER, ColourNamer
from tests.support.siglip import write_tiny_siglip

TELLER = "tests.support.grounding:Teller"
DOG, OTHER_DOG = Box(10, 10, 60, 50), Box(85, 12, 55, 45)
BENCH, OTHER_BENCH = Box(15, 70, 50, 40), Box(90, 72, 45, 36)
THINGS = {DOG: "dog", OTHER_DOG: "dog", BENCH: "bench", OTHER_BENCH: "bench"}


def detections_of(things, texts):
    logits = [[1 if name == text else -9 for name in things.values()] for text in texts]
    return Detections(corners_of(list(things)), np.array(logits, np.float32))


async def _detect(searcher, photo, texts):
    return detections_of(THINGS, texts)


async def _check(searcher, photo, claims, alone=False):
    return [0.9 if THINGS.get(box) == text.lower() else 0 for text, box in claims]


async def _find(searcher, photo, texts, search):
    return [Found(t, box, 0.9) for t in texts for box, name in THINGS.items() if name == t.lower()]


async def _name(second_look, request, records):
    return [Name(THINGS.get(record.asked.thing, "cup"), 0.9) for record in records]


async def _label(second_look, request, records):
    return [("", (Alternative(record.asked.labels[0], 1),)) for record in records]


def teach_the_finder(patch):
    for name, known in (("detect", _detect), ("check", _check), ("find", _find)):
        patch.setattr(Searcher, name, known)


@contextmanager
def serving_the_scene(captioner, finder, folder):
    """A service of tiny random models, in which the finder and the namer know the scene."""
    models = {"namer": write_tiny_siglip(folder), "finder": finder, "segmenter": SEGMENTER}
    with pytest.MonkeyPatch.context() as patch, hosted(captioner=captioner, **models) as address:
        teach_the_finder(patch)
        patch.setattr(SecondLook, "name", _name)
        patch.setattr(SecondLook, "label", _label)
        yield address


class Teller(ColourNamer):
    """Calls any region a dog, and sees a kite that is not there. It looks to the lower right."""

    def caption(self, image, targets):
        reply = super().caption(image, targets)
        return replace(reply, results=list(map(_told, targets, reply.results)))


def _told(target, caption):
    if isinstance(caption, InvalidInput):
        return caption
    text = "a dog near a bench under a kite" if target.regions else "two dogs under a kite"
    attention = AttentionMap([[0, 0], [0, 1]])
    words = [WordAttention(word, attention) for word in text.split() if target.return_attention]
    caption = replace(caption, text=text, words=tuple(words))
    return replace(caption, name="dog", spans=(Span(0, 0, 5, "dog"),)) if caption.name else caption
