"""Label Studio's ML backend: a box drawn there comes back with its name and caption."""

import base64
import binascii
import math
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from lookhere.checks import check_number
from lookhere.errors import InvalidInput
from lookhere.images import image_size
from lookhere.limits import LIMITS, check_limit
from lookhere.regions import Box, Size
from lookhere.stored.label_studio import region_results
from lookhere.targets import Target
from lookhere.v1.caption_pb2 import CaptionRequest
from lookhere.wire.messages import from_message, to_message
from lookhere_services.serving.threads import off_loop
from lookhere_services.web.api import Gateway


def as_bearer(authorization: str | None) -> str | None:
    """Label Studio can send only Basic authentication, so its password stands for the token."""
    scheme, _, encoded = (authorization or "").partition(" ")
    if scheme.lower() != "basic":
        return authorization
    try:
        return f"Bearer {base64.b64decode(encoded).decode().partition(':')[2]}"
    except (binascii.Error, ValueError):
        return None


async def setup(gateway: Gateway, identifier: str) -> dict[str, Any]:
    """Ignores the request's `hostname` and `access_token`: the operator says where to fetch."""
    return {
        "model_version": f"lookhere {(await gateway.info(None, identifier)).captioner.revision}"
    }


async def predict(
    fetch: Callable[[str], Awaitable[bytes]],
    no_store: bool,
    gateway: Gateway,
    body: dict[str, Any],
    identifier: str,
) -> dict[str, Any]:
    try:
        tasks = list(body["tasks"])
        drawn = ((body.get("params") or {}).get("context") or {}).get("result") or []
        shapes = [dict(shape["value"]) for shape in drawn if shape["type"] == "rectangle"]
        address = str(tasks[0]["data"]["image"]) if shapes else ""
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        problem = f"is not a task of the labelling config in the docs ({error!r:.80})"
        raise InvalidInput("request", problem) from error
    if not shapes:  # a task was only opened
        return {"results": [{"result": []} for _ in tasks]}
    check_limit("context", len(shapes), LIMITS.max_items, "boxes")
    image = await fetch(address)
    size = await off_loop(image_size, image)
    boxes = [_box(shape, size).clipped(size) for shape in shapes]
    targets = [Target(box, zoom=True) for box in boxes]
    request = to_message(CaptionRequest, {"image": image, "targets": targets, "no_store": no_store})
    reply = from_message(await gateway.caption(request, identifier))
    results = []
    for box, caption in zip(boxes, reply, strict=True):
        texts = {"name": caption.name, "caption": caption.text}
        results += region_results(secrets.token_hex(5), box, size, texts, caption.name_confidence)
    return {"results": [{"result": results}]}


def _box(shape: dict[str, Any], size: Size) -> Box:
    """From percent. A rectangle turns about its top left corner; this is the box around it."""
    x, y, width, height = (
        check_number(name, shape.get(name), -1e3, 1e3) * side / 100
        for name, side in zip(("x", "y", "width", "height"), size * 2, strict=True)
    )
    turn = math.radians(check_number("rotation", shape.get("rotation", 0)))
    corners = [
        complex(a, b) * complex(math.cos(turn), math.sin(turn))
        for a in (0, width)
        for b in (0, height)
    ]
    across, down = [corner.real for corner in corners], [corner.imag for corner in corners]
    return Box(x + min(across), y + min(down), max(across) - min(across), max(down) - min(down))
