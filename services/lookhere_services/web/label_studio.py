"""Label Studio's ML backend: a box drawn there comes back with its name and caption."""

import base64
import binascii
import json
import math
import secrets
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urljoin, urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

from lookhere.checks import check_number
from lookhere.errors import InvalidInput, Unavailable
from lookhere.images import image_size
from lookhere.label_studio import region_results
from lookhere.limits import LIMITS, check_limit
from lookhere.regions import Box, Size
from lookhere.targets import Target
from lookhere.wire import caption as caption_wire
from lookhere_services.serving.threads import off_loop
from lookhere_services.web.api import Gateway

_FETCH_SECONDS = 30


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        return None


@dataclass(frozen=True)
class LabelStudio:
    """The one place that task images are fetched from. `token` is of either of its kinds."""

    url: str
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.netloc or "@" in parts.netloc:
            raise InvalidInput("label-studio-url", "expected a URL like http://127.0.0.1:8080")

    def image(self, address: str) -> bytes:
        url = urljoin(self.url, quote(address, safe="/:?=&%+@"))
        if urlsplit(url)[:2] != urlsplit(self.url)[:2]:
            raise InvalidInput(
                "image", f"is not on {self.url}, the only place that is fetched from"
            )
        return self._fetch(Request(url, headers=self._authorization()))

    def _authorization(self) -> dict[str, str]:
        if not self.token:
            return {}
        if self.token.count(".") != 2:
            return {"Authorization": f"Token {self.token}"}
        # A personal access token only buys a short-lived one.
        body, kind = (
            json.dumps({"refresh": self.token}).encode(),
            {"Content-Type": "application/json"},
        )
        reply = self._fetch(Request(f"{self.url.rstrip('/')}/api/token/refresh", body, kind))
        return {"Authorization": f"Bearer {json.loads(reply)['access']}"}

    def _fetch(self, request: Request) -> bytes:
        try:
            with build_opener(ProxyHandler({}), _NoRedirects).open(
                request, timeout=_FETCH_SECONDS
            ) as reply:
                data: bytes = reply.read(LIMITS.max_image_bytes + 1)
        except HTTPError as error:
            hints = dict.fromkeys((400, 401, 403), "; check --label-studio-token")
            hint = "; redirects are not followed" if error.code < 400 else hints.get(error.code, "")
            raise InvalidInput("image", f"Label Studio answered {error.code}{hint}") from error
        except (OSError, HTTPException) as error:
            raise Unavailable(f"cannot reach Label Studio at {self.url} ({error})") from error
        check_limit("image", len(data), LIMITS.max_image_bytes, "bytes")
        return data


def as_bearer(authorization: str | None) -> str | None:
    """Label Studio can send only Basic authentication, so its password stands for the token."""
    scheme, _, encoded = (authorization or "").partition(" ")
    if scheme.lower() != "basic":
        return authorization
    try:
        return f"Bearer {base64.b64decode(encoded).decode().partition(':')[2]}"
    except (binascii.Error, ValueError):
        return None


async def setup(gateway: Gateway, body: dict[str, Any], identifier: str) -> dict[str, Any]:
    """Its `hostname` and `access_token` are ignored: only the operator says where to fetch."""
    return {
        "model_version": f"lookhere {(await gateway.info(None, identifier)).captioner.revision}"
    }


async def predict(
    studio: LabelStudio, no_store: bool, gateway: Gateway, body: dict[str, Any], identifier: str
) -> dict[str, Any]:
    try:
        tasks = list(body["tasks"])
        drawn = ((body.get("params") or {}).get("context") or {}).get("result") or []
        shapes = [dict(each["value"]) for each in drawn if each["type"] == "rectangle"]
        address = str(tasks[0]["data"]["image"]) if shapes else ""
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        problem = f"is not a task of the labelling config in the docs ({error!r:.80})"
        raise InvalidInput("request", problem) from error
    if not shapes:  # a task was only opened
        return {"results": [{"result": []} for _ in tasks]}
    check_limit("context", len(shapes), LIMITS.max_items, "boxes")
    image = await off_loop(studio.image, address)
    size = await off_loop(image_size, image)
    boxes = [_box(shape, size).clipped(size) for shape in shapes]
    request = caption_wire.request_to(
        image, [Target(box, zoom=True) for box in boxes], False, no_store
    )
    reply = caption_wire.reply_from(await gateway.caption(request, identifier))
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
    across, down = [each.real for each in corners], [each.imag for each in corners]
    return Box(x + min(across), y + min(down), max(across) - min(across), max(down) - min(down))
