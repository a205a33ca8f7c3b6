"""A reply as a notebook shows it: the regions on their photograph, and a line for each."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

from lookhere.errors import InvalidInput, attempt
from lookhere.geometry import bounds
from lookhere.images import encode_jpeg, load_image
from lookhere.regions import Box, Point, Size
from lookhere.results import SURE, Answer, Caption, Reply, Result
from lookhere.show.render import numbered
from lookhere.targets import Target

_MOST_ROWS = 200


@dataclass(frozen=True)
class DrawnReply(Reply[Result]):
    """It keeps the image and the targets that it is a reply to, if it is to show them."""

    _image: bytes | None = field(default=None, repr=False, compare=False)
    _items: Sequence[Any] = field(default=(), repr=False, compare=False)

    def _repr_html_(self) -> str:
        rows = ""
        for number, result in enumerate(self.results[:_MOST_ROWS]):
            cells = "".join(f"<td>{escape(cell)}</td>" for cell in _cells(result))
            rows += f"<tr><th>{number}</th>{cells}</tr>"
        html = f"<table>{rows}</table>"
        if len(self) > _MOST_ROWS:
            html += f"<p>and {len(self) - _MOST_ROWS} more</p>"
        if self._image is None:
            return html
        size, boxes = self.receipt.image_size, {}
        for number, item in enumerate(self._items[:_MOST_ROWS]):
            if isinstance(box := _box(item, size), Box):
                boxes[number] = box
        jpeg = encode_jpeg(numbered(load_image(self._image, enough=640), boxes, size))
        return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}">{html}'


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
