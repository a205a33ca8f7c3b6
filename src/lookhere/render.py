"""Pictures of where a model looked."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from lookhere.regions import Box, Size
from lookhere.results import Caption

Values = NDArray[np.floating]

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#F0E442", "#CC79A7", "#D55E00", "#0072B2")
# RGBA from the least attention to the most. It gains light, so a dark thing stands out too.
HEAT = ((15, 15, 60, 130), (130, 40, 140, 120), (240, 110, 40, 130), (255, 240, 70, 150))
_SIDE = 448
_GAP = 10
_LINE = 22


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


def blend(grey: Values, image: Values) -> Values:
    return 0.7 * grey + 0.3 * image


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
    frame: Size | None = None,
    side: int = _SIDE,
) -> Image.Image:
    """The image with its long side at `side`, under attention, with boxes outlined.

    `frame` is the size that the boxes refer to, if not the image's own.
    """
    frame = frame or image.size
    scale = side / max(frame)
    size = (max(round(frame[0] * scale), 1), max(round(frame[1] * scale), 1))
    shown = image.resize(size, Image.Resampling.BICUBIC)
    if attention is not None:
        overlay = heat(attention).resize(size, Image.Resampling.BILINEAR)
        shown.paste(overlay, mask=overlay)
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


def contact_sheet(
    panels: Sequence[tuple[Image.Image, str]], columns: int = 3, legend: bool = False
) -> Image.Image:
    """Pictures in a grid, each over its title. The `legend` is that of attention."""
    columns = min(columns, len(panels))
    width = max(220, *(panel.width for panel, _ in panels))
    titles = [textwrap.wrap(title, width // 8) for _, title in panels]
    height = max(panel.height for panel, _ in panels) + _LINE * max(map(len, titles)) + _GAP // 2
    rows = -(-len(panels) // columns)
    size = (columns * (width + _GAP) + _GAP, rows * (height + _GAP) + _GAP + legend * _LINE)
    sheet = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for index, ((panel, _), lines) in enumerate(zip(panels, titles, strict=True)):
        left = _GAP + index % columns * (width + _GAP)
        top = _GAP + index // columns * (height + _GAP)
        sheet.paste(panel, (left, top))
        draw.multiline_text((left, top + panel.height + _GAP // 2), "\n".join(lines), "black", font)
    if legend:
        top, small = sheet.height - _LINE - _GAP // 2, ImageFont.load_default(14)
        draw.text((_GAP, top), "attention: less", "black", small)
        sheet.paste(heat(np.linspace(0, 1, 80)[None]).convert("RGB").resize((80, 16)), (110, top))
        draw.text((196, top), "more", "black", small)
    return sheet
