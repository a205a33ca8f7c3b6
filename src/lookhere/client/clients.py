"""The Python client, in blocking and asyncio forms with the same methods."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc

from lookhere.client import calls
from lookhere.client.calls import Caller, Request, Steps
from lookhere.client.channels import Endpoint, Tls
from lookhere.errors import LookhereError
from lookhere.wire.status import error_of

DEFAULT_TIMEOUT = 300.0

Given = ParamSpec("Given")
Result = TypeVar("Result")


class _Connection:
    def __init__(
        self,
        captioner: str | Endpoint | None = None,
        vqa: str | Endpoint | None = None,
        *,
        token: str | None = None,
        tls: Tls = False,
        timeout: float = DEFAULT_TIMEOUT,
        bulk: bool = False,
        no_store: bool = False,
    ) -> None:
        given = {"captioner": captioner, "vqa": vqa}
        self._endpoints = {n: Endpoint.of(at, token, tls, n) for n, at in given.items() if at}
        self._caller = Caller(self._endpoints, bulk, no_store)
        self._timeout = timeout
        self._channels: dict[str, Any] = {}

    def _start(self, request: Request, api: Any) -> Any:
        """`api` is `grpc`, which gives the reply, or `grpc.aio`, which gives what to await."""
        endpoint = self._endpoints[request.service]
        # Opened on first use, since an asyncio channel belongs to the loop that is running.
        if request.service not in self._channels:
            self._channels.setdefault(request.service, endpoint.open(api))
        method = self._channels[request.service].unary_unary(request.path)
        timeout = min(self._timeout, request.most_seconds)
        return method(request.data, timeout=timeout, metadata=endpoint.metadata)


class BlockingConnection(_Connection):
    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def blocking(
    call: Callable[Concatenate[Caller, Given], Steps[Result]],
) -> Callable[Concatenate[BlockingConnection, Given], Result]:
    """One of `calls`, as a method."""

    @wraps(call)
    def method(self: BlockingConnection, /, *given: Given.args, **named: Given.kwargs) -> Any:
        steps = call(self._caller, *given, **named)
        step = _resume(steps, None)
        while isinstance(step, Request):
            try:
                outcome = self._start(step, grpc)
            except grpc.RpcError as failure:
                outcome = error_of(failure, self._endpoints[step.service].address)
            step = _resume(steps, outcome)
        return step

    return method


def _awaitable(
    call: Callable[Concatenate[Caller, Given], Steps[Result]],
) -> Callable[Concatenate["AsyncClient", Given], Coroutine[Any, Any, Result]]:
    @wraps(call)
    async def method(self: "AsyncClient", /, *given: Given.args, **named: Given.kwargs) -> Result:
        return await run_async(call(self._caller, *given, **named), self._send)

    return method


async def run_async(steps: Steps[Result], send: Callable[[Request], Awaitable[bytes]]) -> Result:
    """The call's own work, such as reading and converting an image, stays off the event loop."""
    step: Result | Request = await asyncio.to_thread(_resume, steps, None)
    while isinstance(step, Request):
        outcome: bytes | LookhereError
        try:
            outcome = await send(step)
        except LookhereError as error:
            outcome = error
        step = await asyncio.to_thread(_resume, steps, outcome)
    return step


def _resume(steps: Steps[Any], outcome: Any) -> Any:
    """Hand a call the outcome of its last request. Gives its next request, or its result."""
    try:
        return steps.throw(outcome) if isinstance(outcome, LookhereError) else steps.send(outcome)
    except StopIteration as end:
        return end.value


class Client(BlockingConnection):
    """Talks to a captioner, a VQA service or both, each at `host:port`. Safe between threads.

    An image is a path, bytes, a file, a Pillow image, an array, or a reply's `receipt.image_key`.
    `bulk` calls wait behind interactive ones; `no_store` keeps images out of every cache.
    `tls` is True, or the PEM file of the authority to trust.
    """

    caption = blocking(calls.caption)
    score = blocking(calls.score)
    describe = blocking(calls.describe)
    find = blocking(calls.find)
    segment = blocking(calls.segment)
    answer = blocking(calls.answer)
    ask = blocking(calls.ask)
    info = blocking(calls.info)
    health = blocking(calls.health)


class AsyncClient(_Connection):
    """`Client` for asyncio. Cancelling a call drops its queued work on the server."""

    caption = _awaitable(calls.caption)
    score = _awaitable(calls.score)
    describe = _awaitable(calls.describe)
    find = _awaitable(calls.find)
    segment = _awaitable(calls.segment)
    answer = _awaitable(calls.answer)
    ask = _awaitable(calls.ask)
    info = _awaitable(calls.info)
    health = _awaitable(calls.health)

    async def close(self) -> None:
        while self._channels:
            await self._channels.popitem()[1].close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _send(self, request: Request) -> Any:
        try:
            return await self._start(request, grpc.aio)
        except grpc.RpcError as failure:
            raise error_of(failure, self._endpoints[request.service].address) from None
