"""Fetching a task's image from Label Studio, without lending its token to anything else."""

import asyncio
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

import aiohttp

from lookhere.errors import InvalidInput, Unavailable
from lookhere.limits import LIMITS, check_limit

# Where Label Studio serves files, below its own address. Only these are sent the token.
_IMAGE_PATH = re.compile(
    r"data/upload(/[\w-][^/\\%;\x00-\x1f]*)+"
    r"|data/local-files/?"
    r"|storage-data/uploaded/?"
    r"|(tasks|projects)/[0-9]+/(resolve|presign)/?"  # its proxy for cloud storage
)
_PARENT_FOLDER = re.compile(r"(^|[/\\])\.\.")

TakeRoom = Callable[[int], None]  # counts bytes against the server's bound on memory


def open_session() -> aiohttp.ClientSession:
    """It keeps no cookie, since one would stand in for the token on any path."""
    return aiohttp.ClientSession(
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        headers={"Accept-Encoding": "identity"},
    )


@dataclass(frozen=True)
class LabelStudio:
    """The one place that task images are fetched from. `token` is of either of its kinds."""

    url: str
    token: str | None = field(default=None, repr=False)
    seconds: float = 30  # for one image in all, however slowly its bytes come

    def __post_init__(self) -> None:
        if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", self.url):
            raise InvalidInput("label-studio-url", "expected a URL like http://127.0.0.1:8080")

    async def image(self, session: aiohttp.ClientSession, address: str, take: TakeRoom) -> bytes:
        path, query = self._path_and_query(address)
        # Built anew from what was checked, so that no other spelling reaches the server.
        url = self._base + quote(path) + (f"?{query}" if query else "")
        try:
            async with asyncio.timeout(self.seconds):
                headers, hint = {}, "its token is sent only to the paths where it keeps images"
                if _IMAGE_PATH.fullmatch(path):
                    headers = await self._authorization(session, take)
                    hint = "check --label-studio-token"
                return await _fetch(session, "GET", url, take, hint, headers=headers)
        except TimeoutError:
            raise Unavailable(f"Label Studio sent no image within {self.seconds:g} s") from None
        except aiohttp.ClientError as error:
            # Not its text, which may quote a reply that was meant for the token's owner.
            cause = type(error).__name__
            raise Unavailable(f"cannot reach Label Studio at {self.url} ({cause})") from error

    @property
    def _base(self) -> str:
        return self.url.rstrip("/") + "/"

    def _path_and_query(self, address: str) -> tuple[str, str]:
        """The path is decoded, and relative to `url`."""
        try:
            quoted = quote(address, safe="/:?=&%+@[]")
            wanted, base = urlsplit(urljoin(self._base, quoted)), urlsplit(self._base)
        except ValueError:
            raise InvalidInput("image", "is not a valid address") from None
        path, base_path = unquote(wanted.path), unquote(base.path)
        is_same_server = (wanted.scheme, wanted.netloc.lower()) == (
            base.scheme,
            base.netloc.lower(),
        )
        climbs = _PARENT_FOLDER.search(unquote(quoted.partition("?")[0]))
        if climbs or not is_same_server or not path.startswith(base_path):
            problem = f"is not under {self.url}, the only place that is fetched from"
            raise InvalidInput("image", problem)
        return path.removeprefix(base_path), wanted.query

    async def _authorization(
        self, session: aiohttp.ClientSession, take: TakeRoom
    ) -> dict[str, str]:
        if not self.token:
            return {}
        if self.token.count(".") != 2:
            return {"Authorization": f"Token {self.token}"}
        # A personal access token only buys a short-lived one.
        url, hint = f"{self._base}api/token/refresh", "check --label-studio-token"
        reply = await _fetch(session, "POST", url, take, hint, json={"refresh": self.token})
        try:
            short_lived = json.loads(reply)["access"]
            if re.fullmatch(r"[!-~]+", short_lived):
                return {"Authorization": f"Bearer {short_lived}"}
        except (ValueError, KeyError, TypeError, RecursionError):
            pass
        raise Unavailable(f"{url} gave no access token; check --label-studio-url")


async def _fetch(
    session: aiohttp.ClientSession, method: str, url: str, take: TakeRoom, hint: str, **options: Any
) -> bytes:
    """`hint` says what to do if the request is refused."""
    async with session.request(method, url, allow_redirects=False, **options) as reply:
        problem = f"Label Studio answered {reply.status}"
        if 300 <= reply.status < 400:
            raise InvalidInput("image", f"{problem}; redirects are not followed")
        if reply.status in (400, 401, 403):
            raise InvalidInput("image", f"{problem}; {hint}")
        if reply.status >= 400:
            raise InvalidInput("image", problem)
        data = bytearray()
        async for part in reply.content.iter_any():
            take(len(part))
            data += part
            check_limit("image", len(data), LIMITS.max_image_bytes, "bytes")
    return bytes(data)
