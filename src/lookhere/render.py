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
        grey = Image.fromarray(to_grey(attention).astype(np.float32))
        cells = np.asarray(grey.resize(size, Image.Resampling.NEAREST))[..., None]
        shown = Image.fromarray(np.rint(255 * blend(cells, np.asarray(shown) / 255)).astype("u1"))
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


def contact_sheet(panels: Sequence[tuple[Image.Image, str]], columns: int = 3) -> Image.Image:
    """Pictures in a grid, each over its title."""
    columns = min(columns, len(panels))
    width = max(220, *(panel.width for panel, _ in panels))
    titles = [textwrap.wrap(title, width // 8) for _, title in panels]
    height = max(panel.height for panel, _ in panels) + _LINE * max(map(len, titles)) + _GAP // 2
    rows = -(-len(panels) // columns)
    size = (columns * (width + _GAP) + _GAP, rows * (height + _GAP) + _GAP)
    sheet = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for index, ((panel, _), lines) in enumerate(zip(panels, titles, strict=True)):
        left = _GAP + index % columns * (width + _GAP)
        top = _GAP + index // columns * (height + _GAP)
        sheet.paste(panel, (left, top))
        draw.multiline_text((left, top + panel.height + _GAP // 2), "\n".join(lines), "black", font)
    return sheet
