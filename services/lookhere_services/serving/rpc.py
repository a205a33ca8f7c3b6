"""The gRPC services: from messages to a role's calls, and back."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

import grpc
from PIL import Image

from lookhere import costs
from lookhere.checks import check_whole
from lookhere.errors import InvalidInput, LookhereError
from lookhere.images import encode_png
from lookhere.limits import LIMITS, check_limit
from lookhere.policies import FORCING_ALONE, FORCING_KINDS, NAMED
from lookhere.queries import Query
from lookhere.regions import Box, Point
from lookhere.results import Reply
from lookhere.targets import Target, checked_texts
from lookhere.v1 import (
    caption_pb2,
    caption_pb2_grpc,
    common_pb2,
    describe_pb2,
    describe_pb2_grpc,
    vqa_pb2,
    vqa_pb2_grpc,
)
from lookhere.wire import caption as caption_wire
from lookhere.wire import common
from lookhere.wire import describe as describe_wire
from lookhere.wire import vqa as vqa_wire
from lookhere.wire.status import status_of
from lookhere_services.serving.admission import Admission
from lookhere_services.serving.batcher import Ticket
from lookhere_services.serving.describing import describe
from lookhere_services.serving.engine import Call, Engine
from lookhere_services.serving.roles import Answering, Captioning
from lookhere_services.serving.telemetry import REQUEST_ID, observed, request_id
from lookhere_services.serving.threads import off_loop

Context: TypeAlias = grpc.aio.ServicerContext

_MAX_NEIGHBOURS = 100
_BYTES_A_RUN = 40  # once it is a number in a `Mask`


class Servicer(Protocol):
    name: str
    engine: Engine

    def attach(self, server: grpc.aio.Server) -> None: ...

    async def warm_up(self) -> None:
        """Pay for kernels and threads before a user does."""
        ...


async def caption(role: Captioning, request: caption_pb2.CaptionRequest) -> Reply[Any]:
    def read() -> list[Target | InvalidInput]:
        items, model = caption_wire.items_from(request), (role.info.grid, role.info.decoding)
        _check_reply(sum(costs.reply_bytes(t, *model) for t in items if isinstance(t, Target)))
        return items

    return await role.caption(_call(request), await off_loop(read))


async def score(role: Captioning, request: caption_pb2.ScoreRequest) -> Reply[Any]:
    call, texts = _call(request), checked_texts("texts", request.texts)
    _check_reply(len(request.targets) * costs.score_bytes(texts))
    targets = await off_loop(caption_wire.items_from, request)
    return await role.score(call, targets, texts, request.names)


async def answer(role: Answering, request: vqa_pb2.AnswerRequest) -> Reply[Any]:
    call = _call(request)
    return await role.answer(call, await off_loop(vqa_wire.items_from, request))


class CaptionServicer:
    name: str = caption_pb2.DESCRIPTOR.services_by_name["CaptionService"].full_name

    def __init__(self, role: Captioning, admission: Admission) -> None:
        self.engine = role.engine
        self._role, self._admission = role, admission

    def attach(self, server: grpc.aio.Server) -> None:
        caption_pb2_grpc.add_CaptionServiceServicer_to_server(self, server)

    async def warm_up(self) -> None:
        await self._role.caption(_noise(), [Target(Box(0, 0, 32, 32))])

    async def Caption(self, request: caption_pb2.CaptionRequest, context: Context) -> Any:
        async with _admitted("Caption", self._admission, request, context) as respond:
            return await respond(await caption(self._role, request), caption_wire.reply_to)

    async def Score(self, request: caption_pb2.ScoreRequest, context: Context) -> Any:
        async with _admitted("Score", self._admission, request, context) as respond:
            return await respond(await score(self._role, request), caption_wire.scores_to)

    async def ListNearestWords(
        self, request: caption_pb2.ListNearestWordsRequest, context: Context
    ) -> caption_pb2.ListNearestWordsResponse:
        async with reported("ListNearestWords", context):
            words = list(request.words)
            check_limit("words", len(words), LIMITS.max_items, "words")
            for index, word in enumerate(words):
                check_limit(f"words[{index}]", len(word), LIMITS.max_text_characters, "characters")
            count = check_whole("count", request.count or 4, 1, _MAX_NEIGHBOURS)
            with self._admission.place(request.ByteSize()):
                found = await self._role.nearest_words(words, count)
            entries = [caption_pb2.NearestWords(word=w, neighbours=found.get(w)) for w in words]
            return caption_pb2.ListNearestWordsResponse(entries=entries)

    async def GetCaptionInfo(
        self, request: caption_pb2.GetCaptionInfoRequest, context: Context
    ) -> caption_pb2.GetCaptionInfoResponse:
        info = self._role.info
        if not request.all_policies:
            default = (
                str(FORCING_ALONE) if info.default_policy == str(NAMED) else info.default_policy
            )
            known = tuple(kind for kind in info.policies if kind in FORCING_KINDS)
            info = replace(info, policies=known, default_policy=default)
        return caption_wire.info_to(info)


class DescribeServicer:
    """Beside a `CaptionServicer`, with the same role and queue."""

    name: str = describe_pb2.DESCRIPTOR.services_by_name["DescribeService"].full_name

    def __init__(self, role: Captioning, admission: Admission) -> None:
        assert role.outlining
        self.engine = role.outlining.engine
        self._role, self._outlining, self._admission = role, role.outlining, admission

    def attach(self, server: grpc.aio.Server) -> None:
        describe_pb2_grpc.add_DescribeServiceServicer_to_server(self, server)

    async def warm_up(self) -> None:
        await self._outlining.segment(_noise(), [Point(32, 32)])

    async def Describe(self, request: describe_pb2.DescribeRequest, context: Context) -> Any:
        async with reported("Describe", context) as logged:
            with self._admission.place(request.ByteSize(), _is_bulk(request)):
                finding = await off_loop(describe_wire.finding_from, request)
                model = self._role.info.grid, self._role.info.decoding
                _check_reply(finding.max_regions * costs.reply_bytes(finding.like, *model))
                found = await describe(self._role, _call(request), finding)
                logged.update(items=len(found.regions), features=found.receipt.features)
                return await off_loop(describe_wire.description_to, found)

    async def Segment(self, request: describe_pb2.SegmentRequest, context: Context) -> Any:
        async with _admitted("Segment", self._admission, request, context) as respond:
            reply = await self._outlining.segment(_call(request), describe_wire.items_from(request))
            return await respond(reply, describe_wire.masks_to)

    async def GetDescribeInfo(
        self, request: describe_pb2.GetDescribeInfoRequest, context: Context
    ) -> describe_pb2.GetDescribeInfoResponse:
        return describe_pb2.GetDescribeInfoResponse(model=common.info_to(self._outlining.info))


class VqaServicer:
    name: str = vqa_pb2.DESCRIPTOR.services_by_name["VqaService"].full_name

    def __init__(self, role: Answering, max_queue: int) -> None:
        self.engine = role.engine
        self._role = role
        self._admission = Admission(max_queue)

    def attach(self, server: grpc.aio.Server) -> None:
        vqa_pb2_grpc.add_VqaServiceServicer_to_server(self, server)

    async def warm_up(self) -> None:
        await self._role.answer(_noise(), [Query("What is this?")])

    async def Answer(self, request: vqa_pb2.AnswerRequest, context: Context) -> Any:
        async with _admitted("Answer", self._admission, request, context) as respond:
            return await respond(await answer(self._role, request), vqa_wire.reply_to)

    async def GetVqaInfo(
        self, request: vqa_pb2.GetVqaInfoRequest, context: Context
    ) -> vqa_pb2.GetVqaInfoResponse:
        return vqa_pb2.GetVqaInfoResponse(model=common.info_to(self._role.info))


def _call(request: Any) -> Call:
    return Call(common.image_from(request.image), not request.no_store, Ticket(_is_bulk(request)))


def _is_bulk(request: Any) -> bool:
    return bool(request.priority == common_pb2.PRIORITY_BULK)


def _check_reply(size: int) -> None:
    check_limit("reply", size, LIMITS.max_reply_bytes, "bytes of attention maps and scores")


def _footprint(request: Any) -> int:
    """The bytes that a request holds while it waits."""
    targets = getattr(request, "targets", ())
    regions = [each for t in targets for each in (*t.regions, *t.avoid)]
    regions += [each for question in getattr(request, "questions", ()) for each in question.regions]
    runs = sum(len(each.mask.runs) for each in regions)
    return int(request.ByteSize()) + _BYTES_A_RUN * runs


def _noise() -> Call:
    return Call(encode_png(Image.effect_noise((64, 64), 64)), store=False)


@asynccontextmanager
async def _admitted(
    method: str, admission: Admission, request: Any, context: Context
) -> AsyncIterator[Callable[[Reply[Any], Callable[[Reply[Any]], Any]], Awaitable[Any]]]:
    """Hold a place for a request about an image. Yields what logs its reply and converts it."""
    async with reported(method, context) as logged:

        async def respond(reply: Reply[Any], to_message: Callable[[Reply[Any]], Any]) -> Any:
            failed = sum(isinstance(each, LookhereError) for each in reply.results)
            logged.update(items=len(reply), failed=failed, features=reply.receipt.features)
            return await off_loop(to_message, reply)

        with admission.place(await off_loop(_footprint, request), _is_bulk(request)):
            yield respond


@asynccontextmanager
async def reported(method: str, context: Context) -> AsyncIterator[dict[str, Any]]:
    """Count and log a call, and turn its error into a status."""
    identifier = request_id(dict(context.invocation_metadata() or ()).get(REQUEST_ID))
    trailer = ((REQUEST_ID, identifier),)
    context.set_trailing_metadata(trailer)
    try:
        with observed(method, identifier) as logged:
            yield logged
    except LookhereError as error:
        code, details, metadata = status_of(error)
        await context.abort(code, details, metadata + trailer)
