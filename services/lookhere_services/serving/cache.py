"""The feature cache: memory first, then Redis if there is one. Any fault is a miss."""

import asyncio
import logging
import math
import struct
import sys
import time
import zlib
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from urllib.parse import parse_qs, urlsplit

import safetensors.torch
import torch
from cachetools import TLRUCache
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError, ResponseError
from safetensors import SafetensorError

from lookhere.errors import InvalidInput
from lookhere.images import ImageKey
from lookhere_services.model import Features
from lookhere_services.serving.telemetry import CACHE_FAULTS

logger = logging.getLogger(__name__)

# Far above a healthy round trip even on busy cores, since a false alarm costs encoder passes.
# Only a request by key waits this long: one with a file starts to encode meanwhile.
_TIMEOUT_SECONDS = 1.0
_REST_SECONDS = 3.0
_QUIET_SECONDS = 300  # between warnings; the metrics count every fault
DEFAULT_MEGABYTES = 128
# Larger values would not pass within the timeout, and each failure would rest the cache.
_MAX_REDIS_BYTES = 64 * 2**20
# Part of every key. Raise it when preprocessing or the layout of `to_bytes` changes.
FORMAT_VERSION = 1
_CHECKSUM = struct.Struct("<I")

_Memory: TypeAlias = "TLRUCache[str, tuple[Features, float]]"  # each with its lifetime in seconds


@dataclass(frozen=True)
class CacheOptions:
    redis_url: str | None = None
    megabytes: int | None = None  # None: `DEFAULT_MEGABYTES`, or two images if that is more
    seconds: int = 7 * 24 * 3600
    no_store: bool = False  # as if every request said so
    # By fingerprint. With this, features in memory outlive their cache and its event loop.
    kept: dict[str, _Memory] | None = field(default=None, compare=False, repr=False)


class FeatureCache:
    """`fingerprint` stands for the weights, the preprocessing and the precision."""

    def __init__(self, fingerprint: str, options: CacheOptions) -> None:
        self._prefix = f"lookhere:{FORMAT_VERSION}:{fingerprint}:"
        room = 2**20 * (DEFAULT_MEGABYTES if options.megabytes is None else options.megabytes)
        # By default no image counts for over half the room, so two fit whatever the model.
        self._largest_size = room // 2 if options.megabytes is None else sys.maxsize
        self._memory: _Memory = TLRUCache(
            room, ttu=lambda _, held, now: now + held[1], getsizeof=lambda held: self._size(held[0])
        )
        if options.kept is not None:
            self._memory = options.kept.setdefault(fingerprint, self._memory)
        self._seconds = options.seconds
        self._redis = connect_redis(options.redis_url) if options.redis_url else None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._resting_until = 0.0
        self._quiet_until = 0.0
        self._too_small: set[str] = set()

    def from_memory(self, image: ImageKey) -> Features | None:
        held = self._memory.get(image.digest)
        return held[0] if held else None

    def from_redis(self, image: ImageKey, keep: bool) -> "asyncio.Task[Features | None]":
        """The caller may stop waiting for it. `keep` copies a hit into memory."""
        return self._in_background(self._read(image, keep))

    def put(self, image: ImageKey, features: Features) -> None:
        """Returns at once; Redis is written in the background."""
        self._remember(image, features, self._seconds)
        if not self._redis:
            return
        if features.values.nbytes <= _MAX_REDIS_BYTES:
            self._in_background(self._write(image, features))
        else:
            self._say_too_large("Redis", features)

    def _size(self, features: Features) -> int:
        return min(features.values.nbytes, self._largest_size)

    def _remember(self, image: ImageKey, features: Features, seconds: float) -> None:
        if self._size(features) <= self._memory.maxsize:
            self._memory[image.digest] = features, seconds
        elif self._memory.maxsize:
            self._say_too_large("the memory cache; raise --cache-mb", features)

    def _say_too_large(self, place: str, features: Features) -> None:
        if place not in self._too_small:
            self._too_small.add(place)
            megabytes = math.ceil(features.values.nbytes / 2**20)
            logger.warning("An image's features take %d MB, too much for %s", megabytes, place)

    async def _write(self, image: ImageKey, features: Features) -> None:
        key, data = self._prefix + image.digest, await asyncio.to_thread(to_bytes, features)
        await self._ask(lambda redis: redis.set(key, data, ex=self._seconds))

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
        if not (features := from_bytes(data, image.digest)):
            CACHE_FAULTS.labels("damaged").inc()
            logger.warning("Redis held a damaged value; the image will be encoded again")
            return None
        if keep:  # for what is left of its time, so that a copy does not outlive the expiry
            left = milliseconds / 1000 if milliseconds >= 0 else self._seconds
            self._remember(image, features, left)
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
            if time.monotonic() > self._quiet_until:
                logger.warning("Redis failed (%.200s); going on without it", error)
                self._quiet_until = time.monotonic() + _QUIET_SECONDS
            refused = isinstance(error, ResponseError)
            CACHE_FAULTS.labels("refused" if refused else "unreachable").inc()
            if not refused:  # a full Redis can still be read
                self._resting_until = time.monotonic() + _REST_SECONDS
            return None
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
    try:
        client.connection_pool.make_connection()  # it opens nothing, but takes the URL's options
    except (TypeError, ValueError, RedisError) as error:
        options = ", ".join(parse_qs(urlsplit(url).query))
        raise InvalidInput(
            "redis", f"the URL has an option that is not known ({options}); TLS is rediss://"
        ) from error
    return client


def to_bytes(features: Features) -> bytes:
    """Safetensors, then a CRC-32 of them and the key: a flipped bit would still load."""
    tensors = {"values": features.values.cpu(), "size": torch.tensor(features.size)}
    body = safetensors.torch.save(tensors)
    return body + _checksum(body, features.key)


def from_bytes(data: bytes, key: str | None) -> Features | None:
    """None if `data` is damaged."""
    body, checksum = data[: -_CHECKSUM.size], data[-_CHECKSUM.size :]
    if checksum != _checksum(body, key):
        return None
    try:
        tensors = safetensors.torch.load(body)
        width, height = tensors["size"].tolist()
        return Features(tensors["values"], (width, height), key)
    except (SafetensorError, KeyError, ValueError):
        return None


def _checksum(body: bytes, key: str | None) -> bytes:
    return _CHECKSUM.pack(zlib.crc32(body, zlib.crc32((key or "").encode())))
