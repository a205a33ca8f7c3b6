"""The HTTP API's calls. Bodies are the messages of protos/, so nothing is defined twice."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import grpc

from lookhere.channels import HEALTH_CHECK, SERVING, Endpoint
from lookhere.client import focused, steered_by
from lookhere.errors import InvalidInput
from lookhere.images import encode_jpeg, image_size, load_image
from lookhere.limits import LIMITS, check_limit
from lookhere.queries import Query
from lookhere.remote import DEFAULT_TIMEOUT
from lookhere.results import DEFAULT_LEVEL, LEVELS
from lookhere.targets import Target
from lookhere.v1 import (
    caption_pb2,
    caption_pb2_grpc,
    describe_pb2,
    describe_pb2_grpc,
    vqa_pb2,
    vqa_pb2_grpc,
    web_pb2,
)
from lookhere.wire import caption as caption_wire
from lookhere.wire import common
from lookhere.wire import vqa as vqa_wire
from lookhere_services.serving.telemetry import REQUEST_ID
from lookhere_services.serving.threads import off_loop

_PREVIEW_SIDE = 1280
_HEALTH_SECONDS = 3


class Gateway:
    """Make it on the event loop that will use it. Each call takes a message and a request id."""

    def __init__(self, captioner: Endpoint, vqa: Endpoint) -> None:
        self._captioner, self._vqa = captioner, vqa
        self._channels = captioner.open(grpc.aio), vqa.open(grpc.aio)
        self._captions = caption_pb2_grpc.CaptionServiceStub(self._channels[0])
        self._outlines = describe_pb2_grpc.DescribeServiceStub(self._channels[0])
        self._answers = vqa_pb2_grpc.VqaServiceStub(self._channels[1])
        self._decoder = asyncio.Semaphore(1)  # a decoded photograph takes hundreds of megabytes

    async def close(self) -> None:
        for channel in self._channels:
            await channel.close()

    async def away(self) -> list[str]:
        """The services that do not say that they are ready."""

        async def is_ready(channel: Any) -> bool:
            with suppress(grpc.RpcError):
                reply = await channel.unary_unary(HEALTH_CHECK)(b"", timeout=_HEALTH_SECONDS)
                return bool(reply == SERVING)
            return False

        ready = await asyncio.gather(*map(is_ready, self._channels))
        return [name for name, up in zip(("captioner", "vqa"), ready, strict=True) if not up]

    async def caption(self, request: Any, identifier: str) -> Any:
        return await _forward(self._captioner, self._captions.Caption, request, identifier)

    async def score(self, request: Any, identifier: str) -> Any:
        return await _forward(self._captioner, self._captions.Score, request, identifier)

    async def describe(self, request: Any, identifier: str) -> Any:
        await self._require("describe", identifier)
        return await _forward(self._captioner, self._outlines.Describe, request, identifier)

    async def segment(self, request: Any, identifier: str) -> Any:
        await self._require("segment", identifier)
        return await _forward(self._captioner, self._outlines.Segment, request, identifier)

    async def answer(self, request: Any, identifier: str) -> Any:
        return await _forward(self._vqa, self._answers.Answer, request, identifier)

    async def ask(self, request: web_pb2.AskRequest, identifier: str) -> web_pb2.AskResponse:
        image, level = common.image_from(request.image), request.level or DEFAULT_LEVEL
        query = await off_loop(_query, request)
        if query.needs:  # an older service would ignore the regions
            common.info_from((await self.info(None, identifier)).vqa).require(query.needs)
        if level not in LEVELS and level not in (await self.info(None, identifier)).vqa.levels:
            raise InvalidInput("level", f"{level!r} is not one of {', '.join(LEVELS)}")
        asked = vqa_wire.request_to(image, [query], False, request.no_store)
        answer = vqa_wire.reply_from(await self.answer(asked, identifier))[0]
        target = steered_by(answer, level, Target(policy=request.policy), query)
        wanted = caption_wire.request_to(image, [target], False, request.no_store)
        result = focused(
            answer, level, caption_wire.reply_from(await self.caption(wanted, identifier))
        )
        return web_pb2.AskResponse(
            answer=result.answer,
            confidence=result.confidence,
            alternatives=map(asdict, result.alternatives),
            caption=result.caption,
            box=asdict(result.box),
            attention=common.map_to(result.attention),
        )

    async def preview(self, request: web_pb2.PreviewRequest, _: str) -> web_pb2.PreviewResponse:
        async with self._decoder:
            return await off_loop(_preview, request.data)

    async def info(self, _: None, identifier: str) -> web_pb2.InfoResponse:
        asked = caption_pb2.GetCaptionInfoRequest(all_policies=True), vqa_pb2.GetVqaInfoRequest()
        ours = await _forward(self._captioner, self._captions.GetCaptionInfo, asked[0], identifier)
        theirs = await _forward(self._vqa, self._answers.GetVqaInfo, asked[1], identifier)
        return web_pb2.InfoResponse(captioner=ours.model, vqa=theirs.model)

    async def _require(self, ability: str, identifier: str) -> None:
        """To gRPC, a captioner with no segmenter would look like another kind of service."""
        asked = caption_pb2.GetCaptionInfoRequest()
        reply = await _forward(self._captioner, self._captions.GetCaptionInfo, asked, identifier)
        common.info_from(reply.model).require({ability: ability})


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
        "/v1/segment",
        "The mask of the object at each point, or in each box, of one image.",
        describe_pb2.SegmentRequest,
        describe_pb2.SegmentResponse,
        Gateway.segment,
    ),
    Call(
        "/v1/answer",
        "Answer questions about one image, with word, phrase and question attention.",
        vqa_pb2.AnswerRequest,
        vqa_pb2.AnswerResponse,
        Gateway.answer,
    ),
    Call(
        "/v1/ask",
        "Answer one question and caption where the answer looked. Text is not read reliably, "
        "and the caption does not confirm the answer.",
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


async def _forward(endpoint: Endpoint, method: Any, request: Any, identifier: str) -> Any:
    return await endpoint.call(method, request, DEFAULT_TIMEOUT, (REQUEST_ID, identifier))


def _query(request: web_pb2.AskRequest) -> Query:
    check_limit("regions", len(request.regions), LIMITS.max_regions, "regions")
    regions = caption_wire.regions_from("regions", request.regions)
    try:
        return Query(request.question, regions=regions)
    except InvalidInput as error:
        raise type(error)("question", error.problem) from None


def _preview(data: bytes) -> web_pb2.PreviewResponse:
    check_limit("image", len(data), LIMITS.max_image_bytes, "bytes")
    width, height = image_size(data)
    image = load_image(data, enough=_PREVIEW_SIDE)
    image.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
    return web_pb2.PreviewResponse(jpeg=encode_jpeg(image), width=width, height=height)
