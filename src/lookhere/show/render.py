"""Pictures of where a model looked."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from lookhere.descriptions import Description
from lookhere.regions import Box, Mask, Size
from lookhere.results import SURE, Caption, Span

Values = NDArray[np.floating]

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#F0E442", "#CC79A7", "#D55E00", "#0072B2")
# RGBA from the least attention to the most. It gains light, so a dark thing stands out too.
HEAT = ((15, 15, 60, 130), (130, 40, 140, 120), (240, 110, 40, 130), (255, 240, 70, 150))
_SIDE = 448
_GAP = 10
_LINE = 22
_LABEL = 18  # the height of a phrase on its box


def summed_attention(caption: Caption) -> Values | None:
    """The attention of every word and of the end token, added up; None if it has none."""
    maps = [word.attention for word in caption.words]
    maps += [caption.end_attention] if caption.end_attention else []
    return np.sum([each.weights for each in maps], axis=0) if maps else None


def to_grey(attention: Values) -> Values:
    """Scale to 0..1; a constant map becomes 0.5."""
    low, span = attention.min(), np.ptp(attention)
    if span <= 1e-6 * attention.max():  # rounding noise is no pattern
        return np.full_like(attention, 0.5)
    scaled: Values = (attention - low) / span
    return scaled


def heat(attention: Values) -> Image.Image:
    """A pixel for each cell, to stretch over a photograph."""
    stops, grey = np.linspace(0, 1, len(HEAT)), to_grey(attention)
    channels = [np.interp(grey, stops, channel) for channel in np.transpose(HEAT)]
    return Image.fromarray(np.rint(np.stack(channels, -1)).astype(np.uint8))


def picture(
    image: Image.Image,
    attention: Values | None = None,
    boxes: Sequence[Box] = (),
    *,
    masks: Sequence[Mask] = (),
    frame: Size | None = None,
    side: int = _SIDE,
) -> Image.Image:
    """The image with its long side at `side`, under attention, with boxes and masks outlined.

    `frame` is the size that the boxes refer to, if not the image's own.
    """
    frame = frame or image.size
    scale = side / max(frame)
    size = (max(round(frame[0] * scale), 1), max(round(frame[1] * scale), 1))
    shown = image.resize(size, Image.Resampling.BICUBIC)
    if attention is not None:
        overlay = heat(attention).resize(size, Image.Resampling.BILINEAR)
        shown.paste(overlay, mask=overlay)
    for index, mask in enumerate(masks, len(boxes)):
        outline(shown, mask, COLOURS[index % len(COLOURS)])
    draw = ImageDraw.Draw(shown)
    for index, box in enumerate(boxes):
        x, y, width, height = (value * scale for value in box.clipped(frame).xywh)
        draw.rectangle(
            (x, y, x + width, y + height), outline=COLOURS[index % len(COLOURS)], width=3
        )
    return shown


def numbered(image: Image.Image, boxes: Mapping[int, Box], frame: Size) -> Image.Image:
    """Each box outlined, with its number in its corner."""
    shown = picture(image, None, list(boxes.values()), frame=frame, side=640)
    draw, font, scale = ImageDraw.Draw(shown), ImageFont.load_default(16), 640 / max(frame)
    for index, (number, box) in enumerate(boxes.items()):
        corner = box.x * scale + 3, box.y * scale
        left, top, right, bottom = draw.textbbox(corner, str(number), font)
        draw.rectangle((left - 3, top - 3, right + 3, bottom + 3), COLOURS[index % len(COLOURS)])
        draw.text(corner, str(number), "black", font)
    return shown


def phrase_boxes(text: str, spans: Sequence[Span]) -> dict[Box, str]:
    """Each box of a grounded caption, with its phrase."""
    return {span.bbox: text[span.start : span.end] for span in spans if span.bbox}


def draw_phrases(shown: Image.Image, phrases: Mapping[Box, str], frame: Size) -> None:
    """Each box, with its phrase on its upper edge. `frame` is the size that the boxes refer to."""
    draw, font, scale = ImageDraw.Draw(shown), ImageFont.load_default(14), shown.width / frame[0]
    colours = {box: COLOURS[index % len(COLOURS)] for index, box in enumerate(phrases)}
    for box, colour in colours.items():
        x, y, width, height = (value * scale for value in box.xywh)
        draw.rectangle((x, y, x + width, y + height), outline=colour, width=2)
    taken: list[tuple[float, float, float]] = []  # the left, right and top of each label
    for box, phrase in phrases.items():
        length = draw.textlength(phrase, font) + 6
        left = max(min(box.x * scale, shown.width - length), 0)
        top = max(box.y * scale - _LABEL, 0)
        while any(a < left + length and left < b and abs(y - top) < _LABEL for a, b, y in taken):
            top += _LABEL
        taken.append((left, left + length, top))
        draw.rectangle((left, top, left + length, top + _LABEL - 1), colours[box])
        draw.text((left + 3, top + 1), phrase, "black", font)


def described(image: Image.Image, description: Description, side: int = 640) -> Image.Image:
    """The image with each thing outlined and numbered, beside a list of their captions."""
    shown, things = picture(image, side=side), description.regions
    colours = [COLOURS[index % len(COLOURS)] for index in range(len(things))]
    for thing, colour in zip(things, colours, strict=True):
        outline(shown, thing.mask, colour, tint=50)
    phrases = phrase_boxes(description.caption, description.spans)
    for thing in things:
        phrases |= phrase_boxes(thing.caption.text, thing.caption.spans)
    for thing in things:  # these have their outlines and numbers
        phrases.pop(thing.box, None)
    draw_phrases(shown, phrases, description.receipt.image_size)
    entries = [textwrap.wrap(thing.caption.text, 48) for thing in things]
    title = textwrap.wrap(description.caption, 46)
    needed = 28 * len(title) + sum(_LINE * (len(lines) + 1) + _GAP for lines in entries) + 3 * _GAP
    sheet = Image.new("RGB", (shown.width + 500, max(shown.height, needed)), "white")
    sheet.paste(shown)
    draw, left = ImageDraw.Draw(sheet), shown.width + 2 * _GAP
    large, medium, small = map(ImageFont.load_default, (21, 19, 16))
    draw.multiline_text((left, _GAP), "\n".join(title), "black", large)
    top = 28 * len(title) + 2 * _GAP
    for number, (thing, colour, lines) in enumerate(zip(things, colours, entries, strict=True), 1):
        chance = thing.caption.name_confidence or 0
        how_sure = f"{chance:.0%}" if chance >= SURE else f"{chance:.0%}, unsure"
        for x, y in (_deep_inside(thing.mask, shown.size), (left + 12, top + 12)):
            draw.circle((x, y), 12, colour, "white")
            draw.text((x, y), str(number), "black", small, "mm")
        draw.text((left + 34, top), thing.caption.name, "black", medium)
        after = left + 42 + draw.textlength(thing.caption.name, medium)
        draw.text((after, top + 3), how_sure, "#666666", small)
        draw.multiline_text((left + 34, top + _LINE + 1), "\n".join(lines), "#333333", small)
        top += _LINE * (len(lines) + 1) + _GAP
    return sheet


def contact_sheet(panels: Sequence[tuple[Image.Image, str]]) -> Image.Image:
    """Pictures in rows of three, each over its title, with the legend of attention."""
    columns = min(3, len(panels))
    width = max(220, *(panel.width for panel, _ in panels))
    titles = [textwrap.wrap(title, width // 8) for _, title in panels]
    height = max(panel.height for panel, _ in panels) + _LINE * max(map(len, titles)) + _GAP // 2
    rows = -(-len(panels) // columns)
    size = (columns * (width + _GAP) + _GAP, rows * (height + _GAP) + _GAP + _LINE)
    sheet = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for index, ((panel, _), lines) in enumerate(zip(panels, titles, strict=True)):
        left = _GAP + index % columns * (width + _GAP)
        top = _GAP + index // columns * (height + _GAP)
        sheet.paste(panel, (left, top))
        draw.multiline_text((left, top + panel.height + _GAP // 2), "\n".join(lines), "black", font)
    top, small = sheet.height - _LINE - _GAP // 2, ImageFont.load_default(14)
    draw.text((_GAP, top), "attention: less", "black", small)
    sheet.paste(heat(np.linspace(0, 1, 80)[None]).convert("RGB").resize((80, 16)), (110, top))
    draw.text((196, top), "more", "black", small)
    return sheet


def _stretched(mask: Mask, size: Size) -> Image.Image:
    pixels = Image.fromarray(mask.to_array()).convert("L")
    return pixels.resize(size, Image.Resampling.BILINEAR)


def outline(shown: Image.Image, mask: Mask, colour: str, tint: int = 0) -> None:
    inside = _stretched(mask, shown.size)
    edge = np.asarray(inside) - np.asarray(inside.filter(ImageFilter.MinFilter(5)))
    opacity = np.maximum(edge, np.asarray(inside) // 255 * tint)
    shown.paste(colour, (0, 0, *shown.size), Image.fromarray(opacity))


def _deep_inside(mask: Mask, size: Size) -> tuple[int, int]:
    """A spot for its number. The middle of its box may be on something else."""
    inside = _stretched(mask, size)
    padded = inside.crop((-48, -48, size[0] + 48, size[1] + 48))
    depth = np.asarray(padded.filter(ImageFilter.GaussianBlur(16)))[48:-48, 48:-48]
    scores = depth * (np.asarray(inside) > 0)
    deepest = np.argwhere(scores == scores.max())
    y, x = deepest[len(deepest) // 2]
    return int(np.clip(x, 13, size[0] - 13)), int(np.clip(y, 13, size[1] - 13))
