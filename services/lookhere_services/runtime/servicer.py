"""What both gRPC services do with a request."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias

import grpc
from PIL import Image

from lookhere.errors import LookhereError
from lookhere.images import encode_png
from lookhere.v1 import common_pb2
from lookhere.wire.common import image_from
from lookhere.wire.status import status_of
from lookhere_services.runtime.admission import Admission
from lookhere_services.runtime.batcher import Batcher, Ticket
from lookhere_services.runtime.cache import FeatureCache
from lookhere_services.runtime.engine import Engine, Item, Result
from lookhere_services.runtime.pipeline import Pipeline
from lookhere_services.runtime.telemetry import REQUEST_ID, observed, request_id

Context: TypeAlias = grpc.aio.ServicerContext


@dataclass(frozen=True)
class ServiceOptions:
    redis_url: str | None = None
    cache_megabytes: int = 128
    cache_seconds: int = 7 * 24 * 3600
    max_queue: int = 64  # requests in the service at once
    no_store: bool = False  # as if every request said so


class Servicer(ABC, Generic[Item, Result]):
    name: str
    wire: Any  # the module of `lookhere.wire` for its messages
    warm_up_item: Item

    def __init__(
        self, engine: Engine[Item, Result], batcher: Batcher, options: ServiceOptions
    ) -> None:
        memory = options.cache_megabytes * 2**20
        cache = FeatureCache(engine.fingerprint, memory, options.cache_seconds, options.redis_url)
        self.pipeline = Pipeline(engine, batcher, cache)
        self.admission = Admission(options.max_queue)
        self._no_store = options.no_store

    @abstractmethod
    def attach(self, server: grpc.aio.Server) -> None: ...

    async def warm_up(self) -> None:
        """Pay for kernels and threads before a user does. Noise is in no cache."""
        image = encode_png(Image.effect_noise((64, 64), 64))
        await self.pipeline.process(image, [self.warm_up_item], "warm-up", Ticket(), store=False)

    async def handle(self, method: str, request: Any, context: Context) -> Any:
        """Answer a request that holds an image and its items."""
        bulk = request.priority == common_pb2.PRIORITY_BULK
        async with reported(method, context) as logged:
            with self.admission.place(request.ByteSize(), bulk):
                image = image_from(request.image)
                items = await asyncio.to_thread(self.wire.items_from, request)
                store = not (request.no_store or self._no_store)
                reply = await self.pipeline.process(
                    image, items, self.wire.ITEMS, Ticket(bulk), store
                )
                failed = sum(isinstance(each, LookhereError) for each in reply.results)
                logged |= {
                    "items": len(items),
                    "failed": failed,
                    "features": reply.receipt.features,
                }
                return await asyncio.to_thread(self.wire.reply_to, reply)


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
