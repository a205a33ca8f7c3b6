"""Example images for the report, drawn from what a run stored."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from lookhere.images import load_image
from lookhere.regions import Box
from lookhere.render import picture
from lookhere_eval.journal import Record
from lookhere_eval.records import STEERED, UNFORCED, ImageRecords

_SIDE = 320


@dataclass(frozen=True)
class Panel:
    source: str  # a data URL
    label: str
    caption: str


@dataclass(frozen=True)
class Example:
    title: str
    panels: list[Panel]


def data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=82)
    return buffer.getvalue()


def example(records: ImageRecords, settings: Record) -> Example:
    """The photograph, then each caption that has stored attention, under that attention."""
    photo = load_image(base64.b64decode(records.by_kind["example"][0]["jpeg"]))
    frame = records.image["width"], records.image["height"]

    def panel(label: str, caption: Record, boxes: list[Box], overlay: bool = True) -> Panel:
        attention = np.array(caption["attention"]) if overlay else None
        drawn = picture(photo, attention, boxes, frame=frame, side=_SIDE)
        return Panel(data_url("image/jpeg", jpeg(drawn)), label, caption["text"])

    panels, outlines = [], []
    for box in records.by_kind["box"]:
        caption = records.caption(STEERED, settings["policy"], box["id"])
        if caption and "attention" in caption:
            outlines.append(Box(*box["bbox"]))
            panels.append(panel(f"Box: {box['category']}", caption, outlines[-1:]))
    for question in records.by_kind["question"]:
        level = settings["levels"][-1]
        caption = records.caption(STEERED, settings["policy"], question["id"], level)
        if caption and "attention" in caption:
            panels.append(panel(f"{question['text']} ({question['prediction']})", caption, []))
    if unforced := records.caption(UNFORCED):
        panels.insert(0, panel("Unforced", unforced, outlines, overlay=False))
    return Example(records.image["file"], panels)
