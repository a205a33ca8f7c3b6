"""The HTTP API's calls. Bodies are the messages of protos/, so nothing is defined twice."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import grpc

from lookhere.client import calls
from lookhere.client.channels import HEALTH_CHECK, SERVING, Endpoint
from lookhere.client.clients import DEFAULT_TIMEOUT, run_async
from lookhere.errors import Unavailable
from lookhere.images import encode_jpeg, image_size, load_image
from lookhere.limits import LIMITS, check_limit
from lookhere.results import DEFAULT_LEVEL
from lookhere.targets import Target
from lookhere.v1 import (
    caption_pb2,
    caption_pb2_grpc,
    describe_pb2,
    describe_pb2_grpc,
    find_pb2,
    find_pb2_grpc,
    vqa_pb2,
    vqa_pb2_grpc,
    web_pb2,
)
from lookhere.wire.messages import fields_of, from_message, to_message
from lookhere.wire.status import error_of
from lookhere_services.serving.telemetry import REQUEST_ID
from lookhere_services.serving.threads import off_loop

logger = logging.getLogger(__name__)

_PREVIEW_SIDE, _LARGEST_JPEG_SIDE = 1280, 65_500
_HEALTH_SECONDS = 3


class Gateway:
    """Make it on the event loop that will use it. Each call takes a message and a request id."""

    def __init__(self, captioner: Endpoint, vqa: Endpoint) -> None:
        self._endpoints = {"captioner": captioner, "vqa": vqa}
        self._channels = {name: at.open(grpc.aio) for name, at in self._endpoints.items()}
        self._captions = caption_pb2_grpc.CaptionServiceStub(self._channels["captioner"])
        self._outlines = describe_pb2_grpc.DescribeServiceStub(self._channels["captioner"])
        self._finds = find_pb2_grpc.FindServiceStub(self._channels["captioner"])
        self._answers = vqa_pb2_grpc.VqaServiceStub(self._channels["vqa"])
        self._decoder = asyncio.Semaphore(1)  # a decoded photograph takes hundreds of megabytes

    async def close(self) -> None:
        for channel in self._channels.values():
            await channel.close()

    async def away(self) -> list[str]:
        """The services that do not say that they are ready."""

        async def is_ready(channel: Any) -> bool:
            with suppress(grpc.RpcError):
                reply = await channel.unary_unary(HEALTH_CHECK)(b"", timeout=_HEALTH_SECONDS)
                return bool(reply == SERVING)
            return False

        ready = await asyncio.gather(*map(is_ready, self._channels.values()))
        return [name for name, up in zip(self._channels, ready, strict=True) if not up]

    async def caption(self, request: Any, identifier: str) -> Any:
        return await self._forward("captioner", self._captions.Caption, request, identifier)

    async def score(self, request: Any, identifier: str) -> Any:
        return await self._forward("captioner", self._captions.Score, request, identifier)

    async def describe(self, request: Any, identifier: str) -> Any:
        return await self._forward("captioner", self._outlines.Describe, request, identifier)

    async def segment(self, request: Any, identifier: str) -> Any:
        return await self._forward("captioner", self._outlines.Segment, request, identifier)

    async def find(self, request: Any, identifier: str) -> Any:
        return await self._forward("captioner", self._finds.Find, request, identifier)

    async def answer(self, request: Any, identifier: str) -> Any:
        reply = await self._forward("vqa", self._answers.Answer, request, identifier)
        for result in reply.results:
            if result.HasField("answer") and not request.return_attention:
                result.answer.ClearField("levels")
        return reply

    async def ask(self, request: web_pb2.AskRequest, identifier: str) -> web_pb2.AskResponse:
        async def send(step: calls.Request) -> Any:
            method = self._channels[step.service].unary_unary(step.path)
            return await self._forward(step.service, method, step.data, identifier)

        steps = calls.ask(
            calls.Caller(self._channels, no_store=request.no_store),
            from_message(request.image),
            request.question,
            regions=(await off_loop(fields_of, request, "regions"))["regions"],
            level=request.level or DEFAULT_LEVEL,
            like=Target(policy=request.policy),
        )
        reply = to_message(web_pb2.AskResponse, await run_async(steps, send))
        if not request.return_attention:
            reply.ClearField("attention")
        return reply

    async def preview(self, request: web_pb2.PreviewRequest, _: str) -> web_pb2.PreviewResponse:
        async with self._decoder:
            return await off_loop(_preview, request.data, request.full_size)

    async def info(self, _: None, identifier: str) -> web_pb2.InfoResponse:
        asked = caption_pb2.GetCaptionInfoRequest(), vqa_pb2.GetVqaInfoRequest()
        ours = await self._forward("captioner", self._captions.GetCaptionInfo, asked[0], identifier)
        theirs = await self._forward("vqa", self._answers.GetVqaInfo, asked[1], identifier)
        return web_pb2.InfoResponse(captioner=ours.model, vqa=theirs.model)

    async def _forward(self, service: str, method: Any, request: Any, identifier: str) -> Any:
        """An error names the service by its role: its address is not for the web's callers."""
        metadata = (*self._endpoints[service].metadata, (REQUEST_ID, identifier))
        try:
            return await method(request, timeout=DEFAULT_TIMEOUT, metadata=metadata)
        except grpc.RpcError as failure:
            if failure.code() == grpc.StatusCode.UNAVAILABLE:  # its details hold the address
                logger.warning("%s", error_of(failure, self._endpoints[service].address))
                raise Unavailable(f"cannot reach the {service} service") from None
            raise error_of(failure, f"the {service} service") from None


@dataclass(frozen=True)
class Call:
    """A POST, or with no `request` type a GET."""

    path: str
    summary: str
    request: Any
    response: Any
    run: Callable[[Gateway, Any, str], Awaitable[Any]]


CALLS = (
    Call(
        "/v1/caption",
        "Caption one image once for each target. Each target succeeds or fails alone.",
        caption_pb2.CaptionRequest,
        caption_pb2.CaptionResponse,
        Gateway.caption,
    ),
    Call(
        "/v1/score",
        "The probability of each text for each target of one image.",
        caption_pb2.ScoreRequest,
        caption_pb2.ScoreResponse,
        Gateway.score,
    ),
    Call(
        "/v1/describe",
        "Find the things in one image, and outline, name and caption each.",
        describe_pb2.DescribeRequest,
        describe_pb2.DescribeResponse,
        Gateway.describe,
    ),
    Call(
        "/v1/find",
        "A box for each thing in one image that fits one of the texts, the best first.",
        find_pb2.FindRequest,
        find_pb2.FindResponse,
        Gateway.find,
    ),
    Call(
        "/v1/segment",
        "The mask of the object at each point, or in each box, of one image.",
        describe_pb2.SegmentRequest,
        describe_pb2.SegmentResponse,
        Gateway.segment,
    ),
    Call(
        "/v1/answer",
        "Answer questions about one image, with word, phrase and question attention if asked for.",
        vqa_pb2.AnswerRequest,
        vqa_pb2.AnswerResponse,
        Gateway.answer,
    ),
    Call(
        "/v1/ask",
        "Answer one question, with the thing that it is about and a caption that states the "
        "answer. Text in the image is not read reliably.",
        web_pb2.AskRequest,
        web_pb2.AskResponse,
        Gateway.ask,
    ),
    Call(
        "/v1/preview",
        "Any image file as an upright JPEG, with the size that coordinates refer to.",
        web_pb2.PreviewRequest,
        web_pb2.PreviewResponse,
        Gateway.preview,
    ),
    Call("/v1/info", "The models, policies and limits.", None, web_pb2.InfoResponse, Gateway.info),
)


def _preview(data: bytes, full_size: bool) -> web_pb2.PreviewResponse:
    check_limit("image", len(data), LIMITS.max_image_bytes, "bytes")
    width, height = image_size(data)
    side = _LARGEST_JPEG_SIDE if full_size else _PREVIEW_SIDE
    image = load_image(data, enough=side)
    image.thumbnail((side, side))
    return web_pb2.PreviewResponse(jpeg=encode_jpeg(image), width=width, height=height)
