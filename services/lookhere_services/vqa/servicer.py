"""VqaService."""

from typing import Any

import grpc

from lookhere.queries import Query
from lookhere.results import Answer
from lookhere.v1 import vqa_pb2 as pb
from lookhere.v1 import vqa_pb2_grpc
from lookhere.wire import vqa as wire
from lookhere.wire.common import info_to
from lookhere_services.runtime.servicer import Context, Servicer


class VqaServicer(Servicer[Query, Answer]):
    name = pb.DESCRIPTOR.services_by_name["VqaService"].full_name
    wire = wire
    warm_up_item = Query("What is this?")

    def attach(self, server: grpc.aio.Server) -> None:
        vqa_pb2_grpc.add_VqaServiceServicer_to_server(self, server)

    async def Answer(self, request: pb.AnswerRequest, context: Context) -> Any:
        return await self.handle("Answer", request, context)

    async def GetVqaInfo(
        self, request: pb.GetVqaInfoRequest, context: Context
    ) -> pb.GetVqaInfoResponse:
        return pb.GetVqaInfoResponse(model=info_to(self.pipeline.engine.info()))
