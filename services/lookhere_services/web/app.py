"""HTTP around the API's calls: token, limits, errors and the page's files."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from lookhere.client.channels import Endpoint
from lookhere.errors import InvalidInput, LookhereError
from lookhere.limits import LIMITS, check_limit
from lookhere.wire import json_form
from lookhere_services.serving.access import Access, Forbidden
from lookhere_services.serving.admission import Admission, upload_deadline
from lookhere_services.serving.telemetry import REQUEST_ID, observed, request_id
from lookhere_services.serving.threads import off_loop, wait_uncancelled
from lookhere_services.web import label_studio
from lookhere_services.web.api import CALLS, Call, Gateway
from lookhere_services.web.forms import FORM, from_form
from lookhere_services.web.label_studio_images import LabelStudio, TakeRoom, open_session
from lookhere_services.web.openapi import description
from lookhere_services.web.samples import SAMPLES

Result = TypeVar("Result")

# The largest image in base64, and room for its targets.
MAX_BODY_BYTES = LIMITS.max_image_bytes * 3 // 2
_LARGE_BYTES = 4 * 2**20
_JSON = "application/json"

_STATUSES = {
    "INVALID_INPUT": 400,
    "UNAUTHENTICATED": 401,
    "FORBIDDEN": 403,
    "IMAGE_NOT_CACHED": 404,
    "LIMIT_EXCEEDED": 413,
    "OVERLOADED": 429,
    "UNAVAILABLE": 503,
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
    studio: LabelStudio | None = None,
    hosts_a_service: bool = False,
) -> Starlette:
    admission = Admission(max_queue, is_measured=not hosts_a_service)
    large_conversion = asyncio.Lock()

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[dict[str, Any]]:
        gateway = Gateway(captioner, vqa)
        async with open_session() as session:
            yield {"gateway": gateway, "session": session}
        await gateway.close()

    async def guarded(
        request: Request,
        authorization: str | None,
        work: Callable[[bytearray, str, TakeRoom], Awaitable[bytes]],
        kinds: Sequence[str] = (_JSON,),
    ) -> Response:
        identifier = request_id(request.headers.get(REQUEST_ID))
        headers = {REQUEST_ID: identifier, "Cache-Control": "no-store"}
        try:
            with observed(request.url.path, identifier), admission.room() as take:
                access.check(authorization)
                # A browser lets any site's page send a form here, but says which site it was.
                access.check_origin(request.headers.get("origin"), request.headers.get("host"))
                is_post = request.method == "POST"
                body = await _body(request, take, kinds) if is_post else bytearray()
                with admission.place(0):
                    working = work(body, identifier, take)
                    reply = await _while_connected(request, working)
                return Response(reply, headers=headers, media_type=_JSON)
        except LookhereError as error:
            return _error_response(error, headers)

    async def answer(call: Call, request: Request) -> Response:
        async def work(body: bytearray, identifier: str, _: TakeRoom) -> bytes:
            message: Any = None
            if call.request and _kind_of(request) == FORM:
                content_type = request.headers["content-type"]
                message = await converted(from_form, body, content_type, call.request())
            elif call.request:
                message = await converted(json_form.from_json, body, call.request())
            if no_store and hasattr(message, "no_store"):
                message.no_store = True
            reply = await call.run(request.state.gateway, message, identifier)
            return await converted(json_form.to_json_text, reply)

        return await guarded(request, request.headers.get("authorization"), work, (_JSON, FORM))

    async def answer_studio(studio: LabelStudio, request: Request) -> Response:
        async def work(body: bytearray, identifier: str, take: TakeRoom) -> bytes:
            gateway, content = request.state.gateway, await converted(json_form.json_object, body)
            if request.url.path.endswith("/setup"):
                reply = await label_studio.setup(gateway, identifier)
            else:
                fetch = partial(studio.image, request.state.session, take=take)
                reply = await label_studio.predict(fetch, no_store, gateway, content, identifier)
            return json.dumps(reply).encode()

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
    routes.append(Route("/settings.json", _fixed(JSONResponse({"no_store": no_store}))))
    routes.append(Route("/health", partial(_health, "ready")))
    if studio:
        routes.append(Route("/label-studio/health", partial(_health, "UP")))
        # It reports every edit to its model, which has nothing to learn from them.
        routes.append(Route("/label-studio/webhook", _fixed(JSONResponse({})), methods=["POST"]))
        for path in ("/label-studio/setup", "/label-studio/predict"):
            routes.append(Route(path, partial(answer_studio, studio), methods=["POST"]))
    routes += _sample_routes()
    app = Starlette(routes=routes, middleware=[Middleware(_HostCheck, access)], lifespan=lifespan)
    # Mounted at "/", it would turn the 405 for a call's wrong method into a 404.
    app.router.default = _Page(
        packages=[("lookhere_services.web", "static")], html=True, follow_symlink=True
    )
    return app


class _HostCheck:
    """Starlette's TrustedHostMiddleware takes a list, which cannot say "any IP address"."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            try:
                self._access.check_host(Headers(scope=scope).get("host"))
            except Forbidden as error:
                app = _error_response(error, {})
        await app(scope, receive, send)


class _Page(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_PAGE_HEADERS)
        return response


def _error_response(error: LookhereError, headers: dict[str, str]) -> Response:
    status = _STATUSES.get(error.reason, 500)
    if status == 401:
        headers = headers | {"WWW-Authenticate": "Bearer"}
    return JSONResponse(json_form.error_to(error), status, headers)


def _sample_routes() -> Iterator[Route]:
    listing = []
    for sample in SAMPLES:
        listing.append({"name": sample.name, "url": sample.url, "credit": sample.credit})
        yield Route(f"/{sample.url}", _fixed(Response(sample.jpeg(), media_type="image/jpeg")))
    yield Route("/samples.json", _fixed(JSONResponse(listing)))


def _fixed(response: Response) -> Callable[[Request], Awaitable[Response]]:
    async def send(_: Request) -> Response:
        return response

    return send


async def _health(word: str, request: Request) -> Response:
    if away := await request.state.gateway.away():
        return JSONResponse({"status": "unavailable", "away": away}, 503)
    return JSONResponse({"status": word})


def _kind_of(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def _body(request: Request, take_room: TakeRoom, kinds: Sequence[str]) -> bytearray:
    check_limit("request", int(request.headers.get("content-length", 0)), MAX_BODY_BYTES, "bytes")
    if _kind_of(request) not in kinds:
        raise InvalidInput("request", f"needs the header Content-Type: {' or '.join(kinds)}")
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
        await wait_uncancelled(working)
