"""HTTP around the API's calls: token, limits, errors and the page's files."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, TypeVar

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lookhere.channels import Endpoint
from lookhere.errors import InvalidInput, LookhereError
from lookhere.limits import LIMITS, check_limit
from lookhere.wire import json_form
from lookhere_services.serving.access import Access
from lookhere_services.serving.admission import Admission, upload_deadline
from lookhere_services.serving.telemetry import REQUEST_ID, observed, request_id
from lookhere_services.serving.threads import off_loop, settled
from lookhere_services.web import label_studio
from lookhere_services.web.api import CALLS, Call, Gateway
from lookhere_services.web.openapi import description
from lookhere_services.web.samples import SAMPLES

Result = TypeVar("Result")

# The largest image in base64, and room for its targets.
MAX_BODY_BYTES = LIMITS.max_image_bytes * 3 // 2
_LARGE_BYTES = 4 * 2**20

_STATUSES = {
    "INVALID_INPUT": 400,
    "UNAUTHENTICATED": 401,
    "IMAGE_NOT_CACHED": 404,
    "LIMIT_EXCEEDED": 413,
    "OVERLOADED": 429,
    "UNAVAILABLE": 503,
}
_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def create_app(
    captioner: Endpoint,
    vqa: Endpoint,
    access: Access,
    max_queue: int,
    no_store: bool = False,
    studio: label_studio.LabelStudio | None = None,
    hosts_a_service: bool = False,
) -> Starlette:
    admission = Admission(max_queue, is_measured=not hosts_a_service)
    large_conversion = asyncio.Lock()

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[dict[str, Gateway]]:
        gateway = Gateway(captioner, vqa)
        yield {"gateway": gateway}
        await gateway.close()

    async def guarded(
        request: Request,
        authorization: str | None,
        work: Callable[[Gateway, bytearray, str], Awaitable[bytes]],
    ) -> Response:
        identifier = request_id(request.headers.get(REQUEST_ID))
        headers = {REQUEST_ID: identifier, "Cache-Control": "no-store"}
        try:
            with observed(request.url.path, identifier), admission.room() as take:
                access.check(authorization)
                body = await _body(request, take) if request.method == "POST" else bytearray()
                with admission.place(0):
                    working = work(request.state.gateway, body, identifier)
                    reply = await _while_connected(request, working)
                return Response(reply, headers=headers, media_type="application/json")
        except LookhereError as error:
            status = _STATUSES.get(error.reason, 500)
            headers |= {"WWW-Authenticate": "Bearer"} if status == 401 else {}
            return JSONResponse(json_form.error_to(error), status, headers)

    async def answer(call: Call, request: Request) -> Response:
        async def work(gateway: Gateway, body: bytearray, identifier: str) -> bytes:
            message = None
            if call.request:
                message = await converted(json_form.from_json, body, call.request())
                if no_store and hasattr(message, "no_store"):
                    message.no_store = True
            reply = await call.run(gateway, message, identifier)
            return await converted(json_form.to_json_text, reply)

        return await guarded(request, request.headers.get("authorization"), work)

    async def answer_studio(run: Callable[..., Awaitable[Any]], request: Request) -> Response:
        async def work(gateway: Gateway, body: bytearray, identifier: str) -> bytes:
            content = await converted(json_form.json_object, body)
            return json.dumps(await run(gateway, content, identifier)).encode()

        return await guarded(
            request, label_studio.as_bearer(request.headers.get("authorization")), work
        )

    async def converted(convert: Callable[..., Result], given: Any, *more: Any) -> Result:
        """Large bodies take turns: as objects, each takes many times its size."""
        size = len(given) if isinstance(given, bytearray) else await off_loop(given.ByteSize)
        async with large_conversion if size > _LARGE_BYTES else nullcontext():
            return await off_loop(convert, given, *more)

    routes = [
        Route(call.path, partial(answer, call), methods=["POST" if call.request else "GET"])
        for call in CALLS
    ]
    routes.append(Route("/openapi.json", _fixed(JSONResponse(description()))))
    routes.append(Route("/health", partial(_health, "ready")))
    if studio:
        predict = partial(label_studio.predict, studio, no_store)
        routes.append(Route("/label-studio/health", partial(_health, "UP")))
        # It reports every edit to its model, which has nothing to learn from them.
        routes.append(Route("/label-studio/webhook", _fixed(JSONResponse({})), methods=["POST"]))
        routes += [
            Route(f"/label-studio/{name}", partial(answer_studio, run), methods=["POST"])
            for name, run in (("setup", label_studio.setup), ("predict", predict))
        ]
    routes += [*_page_routes(files(__package__) / "static"), *_sample_routes()]
    return Starlette(routes=routes, lifespan=lifespan)


def _page_routes(folder: Traversable, path: str = "/") -> Iterator[Route]:
    for file in folder.iterdir():
        if file.is_dir():
            yield from _page_routes(file, f"{path}{file.name}/")
        elif kind := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            response = Response(file.read_bytes(), media_type=kind, headers=_PAGE_HEADERS)
            yield Route(path + file.name.removesuffix("index.html"), _fixed(response))


def _sample_routes() -> Iterator[Route]:
    listing = [{"name": each.name, "url": each.url, "credit": each.credit} for each in SAMPLES]
    yield Route("/samples.json", _fixed(JSONResponse(listing)))
    for each in SAMPLES:
        yield Route(f"/{each.url}", _fixed(Response(each.jpeg(), media_type="image/jpeg")))


def _fixed(response: Response) -> Callable[[Request], Awaitable[Response]]:
    async def send(_: Request) -> Response:
        return response

    return send


async def _health(word: str, request: Request) -> Response:
    if away := await request.state.gateway.away():
        return JSONResponse({"status": "unavailable", "away": away}, 503)
    return JSONResponse({"status": word})


async def _body(request: Request, take_room: Callable[[int], None]) -> bytearray:
    check_limit("request", int(request.headers.get("content-length", 0)), MAX_BODY_BYTES, "bytes")
    # Another site's page can send a form here without asking, but not JSON.
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise InvalidInput("request", "needs the header Content-Type: application/json")
    body = bytearray()
    try:
        async with upload_deadline():
            async for part in request.stream():
                take_room(len(part))
                body += part
                check_limit("request", len(body), MAX_BODY_BYTES, "bytes")
    except ClientDisconnect:
        raise InvalidInput("request", "ended before its body did") from None
    return body


async def _while_connected(request: Request, work: Awaitable[Any]) -> Any:
    """Cancel `work`, and so its queued inference, if the caller leaves."""

    async def left() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, leaving = asyncio.ensure_future(work), asyncio.create_task(left())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise InvalidInput("request", "was abandoned by its caller")
        return working.result()
    finally:
        leaving.cancel()
        working.cancel()
        await settled(working)
