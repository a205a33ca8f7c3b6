"""The gRPC services: from messages to a role's calls, and back."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Protocol, TypeAlias

import grpc
from PIL import Image

from lookhere import costs
from lookhere.asking import checked_like
from lookhere.checks import check_whole
from lookhere.descriptions import Finding, checked_pointer
from lookhere.errors import InvalidInput, LookhereError, attempt
from lookhere.geometry import bounds
from lookhere.images import encode_png
from lookhere.limits import LIMITS, check_limit
from lookhere.options import checked_texts
from lookhere.queries import Query
from lookhere.regions import Box, Mask, Point
from lookhere.results import ModelInfo, Reply
from lookhere.searches import Search, checked_queries
from lookhere.targets import Target
from lookhere.v1 import (
    caption_pb2,
    caption_pb2_grpc,
    common_pb2,
    describe_pb2,
    describe_pb2_grpc,
    find_pb2,
    find_pb2_grpc,
    vqa_pb2,
    vqa_pb2_grpc,
)
from lookhere.wire.messages import fields_of, from_message, to_message
from lookhere.wire.status import status_of
from lookhere_services.pipeline.asking.answering import Answering
from lookhere_services.pipeline.asking.explaining import explain
from lookhere_services.pipeline.describing import describe
from lookhere_services.pipeline.finding.searcher import Searcher
from lookhere_services.pipeline.outlining import Outlining
from lookhere_services.pipeline.roles import Captioning
from lookhere_services.serving.admission import Admission
from lookhere_services.serving.batcher import Ticket
from lookhere_services.serving.engine import Call
from lookhere_services.serving.telemetry import REQUEST_ID, observed, request_id
from lookhere_services.serving.threads import off_loop

Context: TypeAlias = grpc.aio.ServicerContext

_MAX_NEIGHBOURS = 100
_BYTES_A_RUN = 40  # once it is a number in a `Mask`


class Role(Protocol):
    async def close(self) -> None: ...


class Servicer(Protocol):
    name: str

    @property
    def role(self) -> Role: ...

    def attach(self, server: grpc.aio.Server) -> None: ...

    async def warm_up(self) -> None:
        """Pay for kernels and threads before a user does."""
        ...


async def caption(role: Captioning, request: caption_pb2.CaptionRequest) -> Reply[Any]:
    targets = await off_loop(_targets, request)
    await off_loop(_check_totals, role.info, targets)
    return await role.caption(_call(request), targets)


async def score(role: Captioning, request: caption_pb2.ScoreRequest) -> Reply[Any]:
    call, texts = _call(request), checked_texts("texts", request.texts)
    targets = await off_loop(_targets, request)
    await off_loop(_check_totals, role.info, targets, texts)
    return await role.score(call, targets, texts, request.names)


async def answer(role: Answering, request: vqa_pb2.AnswerRequest) -> Reply[Any]:
    if not request.questions:
        raise InvalidInput("questions", "is empty; send at least one")
    return await role.answer(_call(request), await off_loop(_items, request, "questions"))


class CaptionServicer:
    name: str = caption_pb2.DESCRIPTOR.services_by_name["CaptionService"].full_name

    def __init__(self, role: Captioning, admission: Admission) -> None:
        self.role, self._admission = role, admission

    def attach(self, server: grpc.aio.Server) -> None:
        caption_pb2_grpc.add_CaptionServiceServicer_to_server(self, server)

    async def warm_up(self) -> None:
        await self.role.caption(_noise(), [Target(Box(0, 0, 32, 32))])

    async def Caption(self, request: caption_pb2.CaptionRequest, context: Context) -> Any:
        async with _admitted("Caption", self._admission, request, context) as respond:
            return await respond(await caption(self.role, request), caption_pb2.CaptionResponse)

    async def Score(self, request: caption_pb2.ScoreRequest, context: Context) -> Any:
        async with _admitted("Score", self._admission, request, context) as respond:
            return await respond(await score(self.role, request), caption_pb2.ScoreResponse)

    async def Explain(self, request: caption_pb2.ExplainRequest, context: Context) -> Any:
        async with _admitted("Explain", self._admission, request, context) as respond:
            if not request.questions:
                raise InvalidInput("questions", "is empty; send at least one")
            like = checked_like(await off_loop(from_message, request.like))
            answered = await off_loop(_items, request, "questions")
            await off_loop(_check_totals, self.role.info, [like] * len(answered))
            reply = await explain(self.role, _call(request), answered, like, request.mask)
            return await respond(reply, caption_pb2.ExplainResponse)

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
                found = await self.role.nearest_words(words, count)
            entries = [caption_pb2.NearestWords(word=w, neighbours=found.get(w)) for w in words]
            return caption_pb2.ListNearestWordsResponse(entries=entries)

    async def GetCaptionInfo(
        self, request: caption_pb2.GetCaptionInfoRequest, context: Context
    ) -> caption_pb2.GetCaptionInfoResponse:
        return to_message(caption_pb2.GetCaptionInfoResponse, self.role.info)


class DescribeServicer:
    """Beside a `CaptionServicer`, with the same role and queue. With no segmenter, it refuses."""

    name: str = describe_pb2.DESCRIPTOR.services_by_name["DescribeService"].full_name

    def __init__(self, role: Captioning, admission: Admission) -> None:
        self.role, self._admission = role, admission

    @property
    def _outlining(self) -> Outlining:
        self.role.info.require({"segment": "segment"})
        assert self.role.outlining
        return self.role.outlining

    def attach(self, server: grpc.aio.Server) -> None:
        describe_pb2_grpc.add_DescribeServiceServicer_to_server(self, server)

    async def warm_up(self) -> None:
        if self.role.outlining:
            await self._outlining.segment(_noise(), [Point(32, 32)])

    async def Describe(self, request: describe_pb2.DescribeRequest, context: Context) -> Any:
        async with reported("Describe", context) as logged:
            with self._admission.place(request.ByteSize(), _is_bulk(request)):
                finding = await off_loop(_finding, request)
                self.role.info.require(finding.needs)
                await off_loop(_check_totals, self.role.info, [finding.like] * finding.max_regions)
                found = await describe(self.role, _call(request), finding)
                logged.update(items=len(found.regions), features=found.receipt.features)
                return await off_loop(to_message, describe_pb2.DescribeResponse, found)

    async def Segment(self, request: describe_pb2.SegmentRequest, context: Context) -> Any:
        async with _admitted("Segment", self._admission, request, context) as respond:
            regions = _items(request, "regions", _pointer)
            reply = await self._outlining.segment(_call(request), regions)
            return await respond(await off_loop(_with_boxes, reply), describe_pb2.SegmentResponse)

    async def GetDescribeInfo(
        self, request: describe_pb2.GetDescribeInfoRequest, context: Context
    ) -> describe_pb2.GetDescribeInfoResponse:
        async with reported("GetDescribeInfo", context):
            return to_message(describe_pb2.GetDescribeInfoResponse, {"model": self._outlining.info})


class FindServicer:
    """Beside a `CaptionServicer`, with the same queue, or alone for a command that only finds."""

    name: str = find_pb2.DESCRIPTOR.services_by_name["FindService"].full_name

    def __init__(self, role: Captioning | Searcher, admission: Admission) -> None:
        self.role, self._admission = role, admission

    @property
    def _searcher(self) -> Searcher:
        if isinstance(self.role, Searcher):
            return self.role
        self.role.info.require({"find": "find"})
        assert self.role.finding
        return self.role.finding

    def attach(self, server: grpc.aio.Server) -> None:
        find_pb2_grpc.add_FindServiceServicer_to_server(self, server)

    async def warm_up(self) -> None:
        """A service that is never asked to find does not load the model."""

    async def Find(self, request: find_pb2.FindRequest, context: Context) -> Any:
        async with _admitted("Find", self._admission, request, context) as respond:
            texts = await off_loop(checked_queries, request.texts)
            search = Search(**fields_of(request, *Search.__dataclass_fields__))
            reply = await self._searcher.search(_call(request), texts, search)
            return await respond(reply, find_pb2.FindResponse)

    async def GetFindInfo(
        self, request: find_pb2.GetFindInfoRequest, context: Context
    ) -> find_pb2.GetFindInfoResponse:
        async with reported("GetFindInfo", context):
            outlining = self._searcher.outlining
            models = {
                "model": await self._searcher.info(),
                "segmenter": outlining and outlining.info,
            }
            return to_message(find_pb2.GetFindInfoResponse, models)


class VqaServicer:
    name: str = vqa_pb2.DESCRIPTOR.services_by_name["VqaService"].full_name

    def __init__(self, role: Answering, max_queue: int) -> None:
        self.role = role
        self._admission = Admission(max_queue)

    def attach(self, server: grpc.aio.Server) -> None:
        vqa_pb2_grpc.add_VqaServiceServicer_to_server(self, server)

    async def warm_up(self) -> None:
        await self.role.answer(_noise(), [Query("What is this?")])

    async def Answer(self, request: vqa_pb2.AnswerRequest, context: Context) -> Any:
        async with _admitted("Answer", self._admission, request, context) as respond:
            return await respond(await answer(self.role, request), vqa_pb2.AnswerResponse)

    async def GetVqaInfo(
        self, request: vqa_pb2.GetVqaInfoRequest, context: Context
    ) -> vqa_pb2.GetVqaInfoResponse:
        return to_message(vqa_pb2.GetVqaInfoResponse, {"model": self.role.info})


def _items(request: Any, field: str, read: Callable[[Any], Any] = from_message) -> list[Any]:
    """Each target, question or region of a request, or else what is wrong with it."""
    messages = getattr(request, field)
    check_limit(field, len(messages), LIMITS.max_items, field)
    return [attempt(read, message) for message in messages]


def _targets(request: Any) -> list[Target | InvalidInput]:
    return _items(request, "targets") or [Target()]


def _pointer(region: caption_pb2.Region) -> Box | Point:
    """Any other shape is refused unread, as a map may be large."""
    is_small = region.WhichOneof("shape") in ("box", "point")
    return checked_pointer(from_message(region) if is_small else None)


def _finding(request: describe_pb2.DescribeRequest) -> Finding:
    if isinstance(like := attempt(from_message, request.like), InvalidInput):
        raise like.within("like")
    return Finding(like=like, **fields_of(request, "max_regions", "min_confidence"))


def _with_boxes(reply: Reply[Mask]) -> Reply[Any]:
    results = [
        {"mask": mask, "box": bounds(mask, reply.receipt.image_size)}
        if isinstance(mask, Mask)
        else mask
        for mask in reply.results
    ]
    return Reply(results, reply.receipt)


def _call(request: Any) -> Call:
    return Call(from_message(request.image), not request.no_store, Ticket(_is_bulk(request)))


def _is_bulk(request: Any) -> bool:
    return bool(request.priority == common_pb2.PRIORITY_BULK)


def _check_totals(
    info: ModelInfo, items: Sequence[Target | InvalidInput], texts: Sequence[str] = ()
) -> None:
    """`texts` are to be scored for each target."""
    size, tokens = len(items) * costs.score_bytes(texts), len(items) * costs.text_tokens(texts)
    for target in items:
        if isinstance(target, Target):
            size += costs.reply_bytes(target, info.grid, info.decoding)
            tokens += costs.tokens(target, info.decoding)
    check_limit("reply", size, LIMITS.max_reply_bytes, "bytes of attention maps and scores")
    check_limit("request", tokens, LIMITS.max_request_tokens, "tokens (a text counts one a byte)")


def _footprint(request: Any) -> int:
    """The bytes that a request holds while it waits."""
    regions = []
    for target in getattr(request, "targets", ()):
        regions += [*target.regions, *target.avoid]
    for question in getattr(request, "questions", ()):
        regions += question.regions
    runs = sum(len(region.mask.runs) for region in regions)
    return int(request.ByteSize()) + _BYTES_A_RUN * runs


def _noise() -> Call:
    return Call(encode_png(Image.effect_noise((64, 64), 64)), store=False)


@asynccontextmanager
async def _admitted(
    method: str, admission: Admission, request: Any, context: Context
) -> AsyncIterator[Callable[[Reply[Any], Any], Awaitable[Any]]]:
    """Hold a place for a request about an image. Yields what logs its reply and converts it."""
    async with reported(method, context) as logged:

        async def respond(reply: Reply[Any], kind: Any) -> Any:
            failed = sum(isinstance(each, LookhereError) for each in reply.results)
            logged.update(items=len(reply), failed=failed, features=reply.receipt.features)
            return await off_loop(to_message, kind, reply)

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
