"""A picture of what a search found."""

import textwrap
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from lookhere.regions import Size
from lookhere.results import Found
from lookhere.show.render import COLOURS, outline, picture

_SIDE = 800
_MARGIN = 3  # around a label, in pixels


def found_picture(image: Image.Image, found: Sequence[Found], frame: Size) -> Image.Image:
    """Each box with its text and score, in a colour for each text. Boxes refer to `frame`."""
    shown = picture(image, frame=frame, side=_SIDE)
    texts = list(dict.fromkeys(each.query for each in found))
    colours = {text: COLOURS[index % len(COLOURS)] for index, text in enumerate(texts)}
    for each in found:
        if each.mask:
            outline(shown, each.mask, colours[each.query], tint=60)
    draw, font, scale = ImageDraw.Draw(shown), ImageFont.load_default(15), _SIDE / max(frame)
    for each in reversed(found):  # so that the best one's label is on top
        x, y, width, height = (value * scale for value in each.box.xywh)
        draw.rectangle((x, y, x + width, y + height), outline=colours[each.query], width=3)
        label = f"{textwrap.shorten(each.query, 40)} {each.score:.0%}"
        label_width, label_height = draw.textlength(label, font) + 2 * _MARGIN, 15 + 2 * _MARGIN
        left, top = max(min(x, shown.width - label_width), 0), max(y - label_height, 0)
        draw.rectangle((left, top, left + label_width, top + label_height), colours[each.query])
        draw.text((left + _MARGIN, top + 1), label, "black", font)
    return shown
