"""Regions as Label Studio holds them. The names are those in deploy/label-studio.xml."""

from collections.abc import Mapping
from typing import Any

from lookhere.regions import Box, Size


def region_results(
    identifier: str, box: Box, size: Size, texts: Mapping[str, str | None], score: float | None
) -> list[dict[str, Any]]:
    """A rectangle, and each text that there is for it, by its text area's name."""
    shares = (100 * value / side for value, side in zip(box.xywh, size * 2, strict=True))
    value = dict(zip(("x", "y", "width", "height"), shares, strict=True)) | {"rotation": 0}
    common: dict[str, Any] = {"id": identifier, "to_name": "image"}
    common |= {"original_width": size[0], "original_height": size[1]}
    common |= {} if score is None else {"score": score}
    return [
        {**common, "from_name": "box", "type": "rectangle", "value": value},
        *(
            {**common, "from_name": name, "type": "textarea", "value": {**value, "text": [text]}}
            for name, text in texts.items()
            if text
        ),
    ]
