"""CaptionService."""

from collections.abc import Sequence
from typing import Any

import grpc

from lookhere.checks import check_whole
from lookhere.limits import LIMITS, check_limit
from lookhere.regions import WholeImage
from lookhere.results import Caption
from lookhere.targets import Target
from lookhere.v1 import caption_pb2 as pb
from lookhere.v1 import caption_pb2_grpc
from lookhere.wire import caption as wire
from lookhere.wire.common import info_to
from lookhere_services.captioning.engine import CaptionEngine
from lookhere_services.runtime.batcher import Batcher, Stage, Ticket
from lookhere_services.runtime.servicer import Context, ServiceOptions, Servicer, reported

_MAX_NEIGHBOURS = 100


class CaptionServicer(Servicer[Target, Caption]):
    name = pb.DESCRIPTOR.services_by_name["CaptionService"].full_name
    wire = wire
    warm_up_item = Target(WholeImage())

    def __init__(self, engine: CaptionEngine, batcher: Batcher, options: ServiceOptions) -> None:
        super().__init__(engine, batcher, options)

        def look_up(batch: Sequence[Any]) -> list[dict[str, list[str]]]:
            return [engine.nearest_words(words, count) for words, count in batch]

        self._look_up = Stage("nearest words", look_up, max_jobs=1, max_rows=1)

    def attach(self, server: grpc.aio.Server) -> None:
        caption_pb2_grpc.add_CaptionServiceServicer_to_server(self, server)

    async def Caption(self, request: pb.CaptionRequest, context: Context) -> Any:
        return await self.handle("Caption", request, context)

    async def ListNearestWords(
        self, request: pb.ListNearestWordsRequest, context: Context
    ) -> pb.ListNearestWordsResponse:
        async with reported("ListNearestWords", context):
            words = list(request.words)
            check_limit("words", len(words), LIMITS.max_items, "words")
            for index, word in enumerate(words):
                check_limit(f"words[{index}]", len(word), LIMITS.max_text_characters, "characters")
            count = check_whole("count", request.count or 4, 1, _MAX_NEIGHBOURS)
            with self.admission.place(request.ByteSize()):
                found = await self.pipeline.batcher.submit(
                    self._look_up, (words, count), 1, Ticket()
                )
            return pb.ListNearestWordsResponse(
                entries=[pb.NearestWords(word=word, neighbours=found.get(word)) for word in words]
            )

    async def GetCaptionInfo(
        self, request: pb.GetCaptionInfoRequest, context: Context
    ) -> pb.GetCaptionInfoResponse:
        return pb.GetCaptionInfoResponse(model=info_to(self.pipeline.engine.info()))
