"""The Python client, in blocking and asyncio forms with the same methods."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self, TypeVar

import grpc

from lookhere.calls import Targets, question_parts, target_parts
from lookhere.channels import HEALTH_CHECK, SERVING, Endpoint, Tls
from lookhere.descriptions import Description, Finding, Pointers
from lookhere.errors import InvalidInput, Unavailable
from lookhere.geometry import focus_box
from lookhere.images import ImageSource, image_payload
from lookhere.queries import Query, needs_of_questions
from lookhere.regions import Mask
from lookhere.remote import DEFAULT_TIMEOUT, RemoteAnswerer, RemoteCaptioner
from lookhere.results import (
    DEFAULT_LEVEL,
    Answer,
    Caption,
    FocusedAnswer,
    ModelInfo,
    Reply,
    TextScore,
)
from lookhere.targets import Target, needs_of
from lookhere.v1 import caption_pb2, caption_pb2_grpc, describe_pb2_grpc, vqa_pb2, vqa_pb2_grpc
from lookhere.wire import caption as caption_wire
from lookhere.wire import describe as describe_wire
from lookhere.wire import vqa as vqa_wire
from lookhere.wire.common import info_from

Service = TypeVar("Service")


class Client:
    """Talks to a captioner, a VQA service or both, each at `host:port`. Safe between threads.

    An image is a path, bytes, a file, a Pillow image, an array, or a reply's `receipt.image_key`.
    `bulk` calls wait behind interactive ones; `no_store` keeps images out of every cache.
    `tls` is True, or the PEM file of the authority to trust.
    """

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
        options: dict[str, Any] = {"timeout": timeout, "bulk": bulk, "no_store": no_store}
        options |= {"token": token, "tls": tls}
        self._captioner = RemoteCaptioner(captioner, **options) if captioner else None
        self._vqa = RemoteAnswerer(vqa, **options) if vqa else None

    def caption(self, image: ImageSource, targets: Targets = ()) -> Reply[Caption]:
        """One caption for each target; with none, the unforced caption."""
        return _required("captioner", self._captioner).caption(image, targets)

    def score(
        self,
        image: ImageSource,
        targets: Targets,
        texts: Sequence[str],
        *,
        names: bool = False,
    ) -> Reply[tuple[TextScore, ...]]:
        """For each target, how likely its caption is to start with each text; or its name is."""
        return _required("captioner", self._captioner).score(image, targets, texts, names=names)

    def describe(
        self,
        image: ImageSource,
        *,
        max_regions: int = Finding.max_regions,
        min_confidence: float = Finding.min_confidence,
        like: Target | None = None,
    ) -> Description:
        """Find the things in an image, and caption each with the policy and options of `like`."""
        finding = Finding(max_regions, min_confidence, like or Target())
        return _required("captioner", self._captioner).describe(image, finding)

    def segment(self, image: ImageSource, regions: Pointers) -> Reply[Mask]:
        """The mask of the object at each point, or in each box."""
        return _required("captioner", self._captioner).segment(image, regions)

    def answer(self, image: ImageSource, questions: Sequence[Query | str]) -> Reply[Answer]:
        """One answer, with its attention maps, for each question."""
        return _required("vqa", self._vqa).answer(image, questions)

    def ask(
        self,
        image: ImageSource,
        question: Query | str,
        *,
        level: str = DEFAULT_LEVEL,
        like: Target | None = None,
    ) -> FocusedAnswer:
        """Answer, then caption where the answer looked, with the policy and options of `like`.

        If the question has regions, the caption is of those.
        """
        payload = image_payload(image)
        answer = self.answer(payload, [question])[0]
        target = steered_by(answer, level, like, question)
        return focused(answer, level, self.caption(payload, [target]))

    def info(self) -> dict[str, ModelInfo]:
        """The model behind each of its services, under "captioner" and "vqa"."""
        services = {"captioner": self._captioner, "vqa": self._vqa}
        return {name: service.info() for name, service in services.items() if service}

    def health(self) -> dict[str, bool]:
        """Whether each of its services is ready. One that cannot be reached is not."""
        services = {"captioner": self._captioner, "vqa": self._vqa}
        return {name: service.is_ready() for name, service in services.items() if service}

    def close(self) -> None:
        for service in (self._captioner, self._vqa):
            if service:
                service.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient:
    """`Client` for asyncio. Cancelling a call drops its queued work on the server."""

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
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._timeout = timeout
        self._flags = bulk, no_store
        self._abilities: dict[str, frozenset[str]] = {}  # those that each service is known to have

    async def caption(self, image: ImageSource, targets: Targets = ()) -> Reply[Caption]:
        method = caption_pb2_grpc.CaptionServiceStub(self._channel("captioner")).Caption
        parts = await asyncio.to_thread(lambda: target_parts(image_payload(image), targets))
        await self._require(needs_of(each for part in parts.requests for each in part))
        requests = (caption_wire.request_to(parts.image, p, *self._flags) for p in parts.requests)
        replies = [await self._call("captioner", method, request) for request in requests]
        return parts.joined(list(map(caption_wire.reply_from, replies)))

    async def score(
        self,
        image: ImageSource,
        targets: Targets,
        texts: Sequence[str],
        *,
        names: bool = False,
    ) -> Reply[tuple[TextScore, ...]]:
        method = caption_pb2_grpc.CaptionServiceStub(self._channel("captioner")).Score
        await self._require({"texts": "score"})
        parts = await asyncio.to_thread(lambda: target_parts(image_payload(image), targets))
        rest = texts, names, *self._flags
        requests = (caption_wire.score_request_to(parts.image, p, *rest) for p in parts.requests)
        replies = [await self._call("captioner", method, request) for request in requests]
        return parts.joined(list(map(caption_wire.scores_from, replies)))

    async def describe(
        self,
        image: ImageSource,
        *,
        max_regions: int = Finding.max_regions,
        min_confidence: float = Finding.min_confidence,
        like: Target | None = None,
    ) -> Description:
        method = describe_pb2_grpc.DescribeServiceStub(self._channel("captioner")).Describe
        finding = Finding(max_regions, min_confidence, like or Target())
        await self._require(finding.needs)
        payload = await asyncio.to_thread(image_payload, image)
        request = describe_wire.request_to(payload, finding, *self._flags)
        return describe_wire.description_from(await self._call("captioner", method, request))

    async def segment(self, image: ImageSource, regions: Pointers) -> Reply[Mask]:
        method = describe_pb2_grpc.DescribeServiceStub(self._channel("captioner")).Segment
        await self._require({"segment": "segment"})
        parts = describe_wire.region_parts(await asyncio.to_thread(image_payload, image), regions)
        requests = describe_wire.segment_requests(parts, *self._flags)
        replies = [await self._call("captioner", method, request) for request in requests]
        return parts.joined(list(map(describe_wire.masks_from, replies)))

    async def answer(self, image: ImageSource, questions: Sequence[Query | str]) -> Reply[Answer]:
        method = vqa_pb2_grpc.VqaServiceStub(self._channel("vqa")).Answer
        payload = await asyncio.to_thread(image_payload, image)
        parts = question_parts(payload, questions)
        await self._require(needs_of_questions(parts.items), "vqa")
        requests = (vqa_wire.request_to(payload, p, *self._flags) for p in parts.requests or [[]])
        replies = [await self._call("vqa", method, request) for request in requests]
        return parts.joined(list(map(vqa_wire.reply_from, replies)))

    async def ask(
        self,
        image: ImageSource,
        question: Query | str,
        *,
        level: str = DEFAULT_LEVEL,
        like: Target | None = None,
    ) -> FocusedAnswer:
        payload = await asyncio.to_thread(image_payload, image)
        answer = (await self.answer(payload, [question]))[0]
        target = steered_by(answer, level, like, question)
        return focused(answer, level, await self.caption(payload, [target]))

    async def info(self) -> dict[str, ModelInfo]:
        return {name: await self._info(name) for name in self._endpoints}

    async def health(self) -> dict[str, bool]:
        ready = dict.fromkeys(self._endpoints, False)
        for name in ready:
            with suppress(Unavailable):
                method = self._channel(name).unary_unary(HEALTH_CHECK)
                ready[name] = await self._call(name, method, b"") == SERVING
        return ready

    async def close(self) -> None:
        while self._channels:
            await self._channels.popitem()[1].close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _channel(self, name: str) -> grpc.aio.Channel:
        # Opened on first use, since a channel belongs to the event loop that is running.
        if name not in self._channels:
            self._channels[name] = _required(name, self._endpoints.get(name)).open(grpc.aio)
        return self._channels[name]

    async def _info(self, name: str) -> ModelInfo:
        if name == "vqa":
            method = vqa_pb2_grpc.VqaServiceStub(self._channel(name)).GetVqaInfo
            return info_from((await self._call(name, method, vqa_pb2.GetVqaInfoRequest())).model)
        method = caption_pb2_grpc.CaptionServiceStub(self._channel(name)).GetCaptionInfo
        request = caption_pb2.GetCaptionInfoRequest(all_policies=True)
        return caption_wire.info_from(await self._call(name, method, request))

    async def _require(self, needs: dict[str, str], name: str = "captioner") -> None:
        if not self._abilities.get(name, frozenset()).issuperset(needs.values()):
            info = await self._info(name)
            self._abilities[name] = frozenset(info.abilities)
            info.require(needs)

    async def _call(self, name: str, method: Any, request: Any) -> Any:
        return await self._endpoints[name].call(method, request, self._timeout)


def _required(name: str, service: Service | None) -> Service:
    if service is None:
        raise InvalidInput(name, f'this call needs that service; pass {name}="host:port"')
    return service


def steered_by(
    answer: Answer, level: str, like: Target | None, question: Query | str = ""
) -> Target:
    if level not in answer.attention:
        raise InvalidInput("level", f"{level!r} is not one of {', '.join(answer.attention)}")
    pointed_at = question.regions if isinstance(question, Query) else ()
    return replace(like or Target(), regions=pointed_at or (answer.attention[level],))


def focused(answer: Answer, level: str, captions: Reply[Caption]) -> FocusedAnswer:
    attention = answer.attention[level]
    box = focus_box(attention, captions.receipt.image_size)
    return FocusedAnswer(
        answer.text, answer.confidence, answer.alternatives, captions[0].text, box, attention
    )
