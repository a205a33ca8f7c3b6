"""Successes and failures for the report, drawn from what a run stored."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from lookhere.images import encode_jpeg, encode_png, load_image
from lookhere.regions import Box
from lookhere.show.render import heat, picture
from lookhere_eval.journal import Manifest, Record
from lookhere_eval.records import STEERED, UNFORCED, ImageRecords, unpack_attention
from lookhere_eval.scoring.headline import headline_measure
from lookhere_eval.scoring.study import overlaps
from lookhere_eval.scoring.subjects import Subjects

_SIDE = 320
_MOST_OF_A_KIND = 16
_TITLES = {True: "Successes", False: "Failures", None: "Not scored"}


@dataclass(frozen=True)
class Panel:
    """Pictures are data URLs. An overlay is a coloured grid, to stretch over the photo."""

    file: str
    label: str
    photo: str
    boxes: list[list[float]]  # x, y, width and height, in percent of the photo
    overlay: str
    words: list[tuple[str, str]]  # each with its own overlay
    unforced: str
    name: str  # with its confidence; empty if the policy gives none


def data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def gallery(examples: Sequence[ImageRecords], manifest: Manifest) -> dict[str, list[Panel]]:
    """A success is what the headline table counts as a hit, by the same rules."""
    subjects = Subjects(manifest["categories"], manifest["synonyms"])
    panels: dict[str, list[Panel]] = {title: [] for title in _TITLES.values()}
    for records in examples:
        photo = load_image(base64.b64decode(records.by_kind["example"][0]["jpeg"]))
        for label, caption, boxes, success in _judged(records, manifest["settings"], subjects):
            if len(kind := panels[_TITLES[success]]) < _MOST_OF_A_KIND:
                kind.append(_panel(records, photo, label, caption, boxes))
    return {title: found for title, found in panels.items() if found}


def _judged(
    records: ImageRecords, settings: Manifest, subjects: Subjects
) -> Iterator[tuple[str, Record, list[Box], bool | None]]:
    for box in records.by_kind["box"]:
        caption = records.caption(STEERED, settings["policy"], box["id"])
        if caption and "attention" in caption:
            subject, single = subjects.judge(caption["text"], box["category"])
            success = single if headline_measure(settings) == "single" else subject
            yield f"Box: {box['category']}", caption, [Box(*box["bbox"])], success
    for asked in records.by_kind["question"]:
        caption = records.caption(STEERED, settings["policy"], asked["id"], settings["levels"][-1])
        if caption and "attention" in caption:
            answer, holds = asked["answer"], None
            if answer is not None:
                holds = overlaps(caption["text"], asked["text"], answer)["answer"]
            yield f"{asked['text']} ({answer or asked['prediction']})", caption, [], holds


def _panel(
    records: ImageRecords, photo: Image.Image, label: str, caption: Record, boxes: list[Box]
) -> Panel:
    frame = records.image["width"], records.image["height"]
    said, maps = unpack_attention(caption["attention"])
    return Panel(
        records.image["file"],
        label,
        data_url("image/jpeg", encode_jpeg(picture(photo, frame=frame, side=_SIDE))),
        [
            np.round(100 * np.divide(box.clipped(frame).xywh, frame * 2), 2).tolist()
            for box in boxes
        ],
        _overlay(maps.sum(0)),
        [(word, _overlay(cells)) for word, cells in zip(said, maps, strict=False)],
        records.text(UNFORCED) or "",
        f"{caption['name']} ({caption['name_confidence']:.2f})" if "name" in caption else "",
    )


def _overlay(cells: np.ndarray) -> str:
    return data_url("image/png", encode_png(heat(cells)))
