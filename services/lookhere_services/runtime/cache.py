"""The feature cache: memory first, then Redis if there is one. Any fault is a miss."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError, ResponseError

from lookhere.errors import InvalidInput
from lookhere.images import ImageKey
from lookhere_services.runtime.features import FORMAT_VERSION, Features
from lookhere_services.runtime.lru import Lru

logger = logging.getLogger(__name__)

# Far above a healthy round trip even on busy cores, since a false alarm costs an encoder pass.
_TIMEOUT_SECONDS = 0.5
_REST_SECONDS = 3.0
_EXPIRY_SECONDS = 7 * 24 * 3600


class FeatureCache:
    """`fingerprint` stands for the weights, the preprocessing and the precision."""

    def __init__(self, fingerprint: str, memory_bytes: int, redis_url: str | None = None) -> None:
        self._prefix = f"lookhere:{FORMAT_VERSION}:{fingerprint}:"
        self._memory: Lru[Features] = Lru(memory_bytes)
        self._redis = connect_redis(redis_url) if redis_url else None
        self._writes: set[asyncio.Task[Any]] = set()
        self._resting_until = 0.0
        self._healthy = True

    async def get(self, image: ImageKey, keep: bool = True) -> tuple[Features, str] | None:
        """The features and the tier that held them. `keep` copies a Redis hit into memory."""
        if features := self._memory.get(image.digest):
            return features, "memory"
        data = await self._ask(lambda redis: redis.get(self._prefix + image.digest))
        if not isinstance(data, bytes):
            return None
        if not (features := Features.from_bytes(data, image.digest)):
            logger.warning("Redis held a damaged value; the image will be encoded again")
            return None
        if keep:
            self._memory.put(image.digest, features, features.values.nbytes)
        return features, "redis"

    def put(self, image: ImageKey, features: Features) -> None:
        """Returns at once; Redis is written in the background."""
        self._memory.put(image.digest, features, features.values.nbytes)
        if self._redis:
            key = self._prefix + image.digest
            write = asyncio.create_task(
                self._ask(lambda redis: redis.set(key, features.to_bytes(), ex=_EXPIRY_SECONDS))
            )
            self._writes.add(write)
            write.add_done_callback(self._writes.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._writes)
        if self._redis:
            await self._redis.aclose()

    async def _ask(self, command: Callable[[Redis], Awaitable[Any]]) -> Any:
        if not self._redis or time.monotonic() < self._resting_until:
            return None
        try:
            reply = await command(self._redis)
        except (RedisError, OSError) as error:
            if self._healthy:
                logger.warning("Redis failed (%s); going on without it", error)
            self._healthy = False
            if not isinstance(error, ResponseError):  # a full Redis can still be read
                self._resting_until = time.monotonic() + _REST_SECONDS
            return None
        self._healthy = True
        return reply


def connect_redis(url: str) -> Redis:
    """No retries: with the library's defaults a frozen Redis holds a call for up to a minute."""
    try:
        client: Redis = Redis.from_url(
            url,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
    except ValueError as error:
        raise InvalidInput("redis", "expected a URL like redis://127.0.0.1:6379") from error
    return client
