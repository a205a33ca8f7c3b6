"""The feature cache: memory first, then Redis if there is one. Any fault is a miss."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError, ResponseError

from lookhere.errors import InvalidInput
from lookhere.images import ImageKey
from lookhere_services.runtime.features import FORMAT_VERSION, Features
from lookhere_services.runtime.lru import Lru
from lookhere_services.runtime.telemetry import CACHE_FAULTS

logger = logging.getLogger(__name__)

# Far above a healthy round trip even on busy cores, since a false alarm costs encoder passes.
# No request waits this long: the pipeline starts to encode while a slow read goes on.
_TIMEOUT_SECONDS = 1.0
_REST_SECONDS = 3.0


class FeatureCache:
    """`fingerprint` stands for the weights, the preprocessing and the precision."""

    def __init__(
        self, fingerprint: str, memory_bytes: int, seconds: int, redis_url: str | None = None
    ) -> None:
        self._prefix = f"lookhere:{FORMAT_VERSION}:{fingerprint}:"
        self._memory: Lru[Features] = Lru(memory_bytes)
        self._seconds = seconds
        self._redis = connect_redis(redis_url) if redis_url else None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._resting_until = 0.0
        self._healthy = True

    def from_memory(self, image: ImageKey) -> Features | None:
        return self._memory.get(image.digest)

    def from_redis(self, image: ImageKey, keep: bool) -> "asyncio.Task[Features | None]":
        """The caller may stop waiting for it. `keep` copies a hit into memory."""
        return self._in_background(self._read(image, keep))

    def put(self, image: ImageKey, features: Features) -> None:
        """Returns at once; Redis is written in the background."""
        self._memory.put(image.digest, features, features.values.nbytes, self._seconds)
        key = self._prefix + image.digest
        self._in_background(
            self._ask(lambda redis: redis.set(key, features.to_bytes(), ex=self._seconds))
        )

    def _in_background(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _read(self, image: ImageKey, keep: bool) -> Features | None:
        def value_and_time_left(redis: Redis) -> Awaitable[Any]:
            commands, key = redis.pipeline(transaction=False), self._prefix + image.digest
            commands.get(key)
            commands.pttl(key)
            return commands.execute()

        data, milliseconds = await self._ask(value_and_time_left) or (None, 0)
        if not isinstance(data, bytes):
            return None
        if not (features := Features.from_bytes(data, image.digest)):
            CACHE_FAULTS.labels("damaged").inc()
            logger.warning("Redis held a damaged value; the image will be encoded again")
            return None
        if keep:  # for what is left of its time, so that a copy does not outlive the expiry
            left = milliseconds / 1000 if milliseconds >= 0 else self._seconds
            self._memory.put(image.digest, features, features.values.nbytes, left)
        return features

    async def close(self) -> None:
        await asyncio.gather(*self._tasks)
        if self._redis:
            await self._redis.aclose()

    async def _ask(self, command: Callable[[Redis], Awaitable[Any]]) -> Any:
        if not self._redis or time.monotonic() < self._resting_until:
            return None
        try:
            reply = await command(self._redis)
        except (RedisError, OSError) as error:
            if self._healthy:
                logger.warning("Redis failed (%.200s); going on without it", error)
            self._healthy = False
            refused = isinstance(error, ResponseError)
            CACHE_FAULTS.labels("refused" if refused else "unreachable").inc()
            if not refused:  # a full Redis can still be read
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
