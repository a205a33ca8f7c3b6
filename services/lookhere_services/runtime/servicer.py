"""What both gRPC services do with a request."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Generic

import grpc

from lookhere.errors import InvalidInput, LookhereError, attempt
from lookhere.limits import LIMITS, check_limit
from lookhere.results import Reply
from lookhere.v1 import common_pb2
from lookhere.wire import common as wire
from lookhere.wire.status import status_of
from lookhere_services.runtime.batcher import Batcher
from lookhere_services.runtime.cache import FeatureCache
from lookhere_services.runtime.engine import Engine, Item, Result
from lookhere_services.runtime.pipeline import Pipeline

logger = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext


@dataclass(frozen=True)
class ServiceOptions:
    redis_url: str | None = None
    cache_megabytes: int = 128
    max_queue: int = 64  # requests in the service at once


class Servicer(ABC, Generic[Item, Result]):
    name: str

    def __init__(
        self, engine: Engine[Item, Result], batcher: Batcher, options: ServiceOptions
    ) -> None:
        cache = FeatureCache(engine.fingerprint, options.cache_megabytes * 2**20, options.redis_url)
        self.pipeline = Pipeline(engine, batcher, cache, options.max_queue)

    @abstractmethod
    def attach(self, server: grpc.aio.Server) -> None: ...

    async def handle(self, request: Any, field: str, parse: Callable[[Any], Item]) -> Reply[Result]:
        """Run the items in `request`'s repeated `field`."""
        messages = getattr(request, field)
        check_limit(field, len(messages), LIMITS.max_items, field)
        if not messages:
            raise InvalidInput(field, "is empty; send at least one")
        with self.pipeline.admission(request.priority == common_pb2.PRIORITY_BULK) as ticket:
            image = wire.image_from(request.image)
            items = await asyncio.to_thread(lambda: [attempt(parse, each) for each in messages])
            return await self.pipeline.process(image, items, field, ticket, not request.no_store)


@asynccontextmanager
async def errors_as_status(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except LookhereError as error:
        await context.abort(*status_of(error))
    except Exception as error:
        logger.exception("a request failed")
        fault = LookhereError(f"the service failed with {type(error).__name__}; see its log")
        await context.abort(*status_of(fault))
