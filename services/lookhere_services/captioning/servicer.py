"""CaptionService."""

import asyncio
from collections.abc import Sequence
from typing import Any

import grpc

from lookhere.checks import check_whole
from lookhere.limits import LIMITS, check_limit
from lookhere.results import Caption
from lookhere.targets import Target
from lookhere.v1 import caption_pb2 as pb
from lookhere.v1 import caption_pb2_grpc
from lookhere.wire import caption as wire
from lookhere.wire.common import info_to
from lookhere_services.captioning.engine import CaptionEngine
from lookhere_services.runtime.batcher import Batcher, Stage
from lookhere_services.runtime.servicer import Context, ServiceOptions, Servicer, errors_as_status

_MAX_NEIGHBOURS = 100


class CaptionServicer(Servicer[Target, Caption]):
    name = pb.DESCRIPTOR.services_by_name["CaptionService"].full_name

    def __init__(self, engine: CaptionEngine, batcher: Batcher, options: ServiceOptions) -> None:
        super().__init__(engine, batcher, options)

        def look_up(batch: Sequence[Any]) -> list[dict[str, list[str]]]:
            return [engine.nearest_words(words, count) for words, count in batch]

        self._look_up = Stage(look_up, max_jobs=1, max_rows=1)

    def attach(self, server: grpc.aio.Server) -> None:
        caption_pb2_grpc.add_CaptionServiceServicer_to_server(self, server)

    async def Caption(self, request: pb.CaptionRequest, context: Context) -> pb.CaptionResponse:
        async with errors_as_status(context):
            if not request.targets:
                request.targets.add()
            reply = await self.handle(request, "targets", wire.target_from)
            return await asyncio.to_thread(wire.reply_to, reply)

    async def ListNearestWords(
        self, request: pb.ListNearestWordsRequest, context: Context
    ) -> pb.ListNearestWordsResponse:
        async with errors_as_status(context):
            words = list(request.words)
            check_limit("words", len(words), LIMITS.max_items, "words")
            for index, word in enumerate(words):
                check_limit(f"words[{index}]", len(word), LIMITS.max_text_characters, "characters")
            count = check_whole("count", request.count or 4, 1, _MAX_NEIGHBOURS)
            with self.pipeline.admission(bulk=False) as ticket:
                found = await self.pipeline.batcher.submit(self._look_up, (words, count), 1, ticket)
            return pb.ListNearestWordsResponse(
                entries=[pb.NearestWords(word=word, neighbours=found.get(word)) for word in words]
            )

    async def GetCaptionInfo(
        self, request: pb.GetCaptionInfoRequest, context: Context
    ) -> pb.GetCaptionInfoResponse:
        return pb.GetCaptionInfoResponse(model=info_to(self.pipeline.engine.info()))
