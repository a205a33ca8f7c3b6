"""A reply as a notebook shows it: the regions on their photograph, and a line for each."""

import base64
from collections.abc import Sequence
from html import escape
from typing import Any

from lookhere.errors import InvalidInput, attempt
from lookhere.geometry import bounds
from lookhere.images import encode_jpeg, load_image
from lookhere.regions import Box, Point, Size
from lookhere.render import numbered
from lookhere.results import SURE, Answer, Caption
from lookhere.targets import Target

_MOST_ROWS = 200


def as_html(results: Sequence[Any], size: Size, image: bytes | None, items: Sequence[Any]) -> str:
    shown = results[:_MOST_ROWS]
    rows = "".join(
        f"<tr><th>{at}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in _cells(each))}</tr>"
        for at, each in enumerate(shown)
    )
    rest = f"<p>and {len(results) - len(shown)} more</p>" if len(results) > len(shown) else ""
    if image is None:
        return f"<table>{rows}</table>{rest}"
    boxes = {at: _box(item, size) for at, item in enumerate(items[:_MOST_ROWS])}
    placed = {at: box for at, box in boxes.items() if isinstance(box, Box)}
    jpeg = base64.b64encode(encode_jpeg(numbered(load_image(image, enough=640), placed, size)))
    return f'<img alt="" src="data:image/jpeg;base64,{jpeg.decode()}"><table>{rows}</table>{rest}'


def _cells(result: Any) -> tuple[str, str]:
    if isinstance(result, Caption) and (chance := result.name_confidence) is not None:
        return result.text, f"{result.name} {chance:.0%}{', unsure' if chance < SURE else ''}"
    if isinstance(result, Answer):
        return result.text, f"{result.confidence:.0%}"
    return result.text if isinstance(result, Caption) else str(result), ""


def _box(item: Any, size: Size) -> Box | InvalidInput | None:
    thing = item.thing if isinstance(item, Target) else None
    if isinstance(thing, Point):
        reach = max(size) / 100
        thing = Box(thing.x - reach, thing.y - reach, 2 * reach, 2 * reach)
    return attempt(bounds, thing, size) if thing else None
