"""The feature cache, against a real Redis that is made to fail."""

import asyncio
import itertools

import pytest
import torch

from benchmarks.random_blip import write_tiny
from lookhere import AsyncClient, Box, Client, ImageKey, ImageNotCached, InvalidInput, Target
from lookhere_services.model import Features
from lookhere_services.serving import cache
from lookhere_services.serving.cache import CacheOptions, FeatureCache, connect_redis
from lookhere_services.serving.telemetry import CACHE_FAULTS
from tests.support.compare import assert_same_captions
from tests.support.data import WORDS, png
from tests.support.processes import wait_until

TARGETS = [Target(), Target(Box(0, 0, 70, 70))]


@pytest.fixture
def client(host, tiny, redis):
    """Of a server whose only cache is Redis."""
    with Client(host(captioner=tiny["captioner"], redis_url=redis.url, cache_megabytes=0)) as each:
        yield each


def stored(redis, count=1):
    wait_until(lambda: redis.client.dbsize() == count, "the write")
    return redis.client.keys()


@pytest.fixture(autouse=True)
def short_rests(monkeypatch):
    monkeypatch.setattr(cache, "_REST_SECONDS", 0.2)


def assert_cache_comes_back(client):
    seeds = itertools.count(1000)

    def hits():
        image = png(next(seeds))
        return [client.caption(image).receipt.features for _ in range(3)][-1] == "redis"

    wait_until(hits, "Redis to be used again", 30)


def test_another_server_reads_the_same_features(client, host, tiny, redis):
    fresh = client.caption(png(), TARGETS)
    stored(redis)
    with Client(host(captioner=tiny["captioner"], redis_url=redis.url)) as other:
        replies = [other.caption(fresh.receipt.image_key, TARGETS) for _ in range(2)]
    assert [reply.receipt.features for reply in replies] == ["redis", "memory"]
    assert_same_captions(replies[0], fresh, tolerance=0)


def test_each_checkpoint_and_precision_has_its_own_entry(host, tiny, redis, tmp_path):
    other = write_tiny(tmp_path / "other", "captioner", WORDS, seed=1)
    for model, precision in (
        (tiny["captioner"], "fp32"),
        (tiny["captioner"], "bf16"),
        (other, "fp32"),
    ):
        with Client(host(captioner=model, precision=precision, redis_url=redis.url)) as client:
            assert client.caption(png()).receipt.features == "computed"
    assert len(stored(redis, 3)) == 3


def test_a_dead_redis_is_a_miss_and_is_used_again_when_it_returns(client, redis):
    expected = client.caption(png(), TARGETS)
    redis.kill()
    assert_same_captions(client.caption(png(), TARGETS), expected)
    redis.start()
    assert_cache_comes_back(client)


def test_no_request_waits_for_a_frozen_redis(host, tiny, redis, monkeypatch):
    """Redis's timeout is made far longer than the call's, so a reply proves that none waited."""
    monkeypatch.setattr(cache, "_TIMEOUT_SECONDS", 600)
    at = host(captioner=tiny["captioner"], redis_url=redis.url, cache_megabytes=0)
    with Client(at, timeout=20) as client:
        expected = client.caption(png(), TARGETS)
        redis.freeze()
        try:
            assert_same_captions(client.caption(png(), TARGETS), expected)
        finally:
            redis.thaw()
        assert_cache_comes_back(client)


def test_a_frozen_redis_is_counted_and_rested(client, redis):
    faults = CACHE_FAULTS.labels("unreachable")._value
    before = faults.get()
    redis.freeze()
    client.caption(png())
    wait_until(lambda: faults.get() > before, "the timeout")
    redis.thaw()
    assert_cache_comes_back(client)


@pytest.mark.usefixtures("waiting_for_redis")
def test_a_full_redis_is_still_read(client, redis, captioner):
    client.caption(png())
    stored(redis)
    redis.client.config_set("maxmemory", 1)
    assert_same_captions(client.caption(png(1), TARGETS), captioner.caption(png(1), TARGETS))
    assert client.caption(png()).receipt.features == "redis"
    assert redis.client.dbsize() == 1
    redis.client.config_set("maxmemory", 0)
    assert_cache_comes_back(client)


@pytest.mark.parametrize("damage", ["flipped bit", "cut short", "a list", "another image's"])
def test_a_corrupt_value_is_a_miss_and_is_replaced(client, redis, damage):
    expected = client.caption(png(), TARGETS)
    [key] = stored(redis)
    good = redis.client.get(key)
    client.caption(png(1))
    [other] = set(stored(redis, 2)) - {key}
    redis.client.delete(key)
    if damage == "a list":
        redis.client.rpush(key, "x")
    else:
        flipped = good[:900] + bytes([good[900] ^ 1]) + good[901:]
        values = {"flipped bit": flipped, "cut short": good[:3]}
        redis.client.set(key, values.get(damage) or redis.client.get(other))
    reply = client.caption(png(), TARGETS)
    assert reply.receipt.features == "computed"
    assert_same_captions(reply, expected)
    wait_until(lambda: client.caption(png()).receipt.features == "redis", "the repair")


@pytest.mark.parametrize("by", ["client", "server"])
def test_no_store_keeps_an_image_out_of_every_cache(host, tiny, redis, by):
    at = host(captioner=tiny["captioner"], redis_url=redis.url, no_store=by == "server")
    with Client(at, no_store=by == "client") as client:
        assert [client.caption(png()).receipt.features for _ in range(2)] == ["computed"] * 2
        with pytest.raises(ImageNotCached):
            client.caption(ImageKey.of(png()))
    assert redis.client.dbsize() == 0


def test_entries_expire_in_both_tiers(host, tiny, redis):
    with Client(host(captioner=tiny["captioner"], redis_url=redis.url, cache_seconds=1)) as client:
        client.caption(png())
        wait_until(lambda: redis.client.info("stats")["expired_keys"] == 1, "the expiry")
        assert client.caption(png()).receipt.features == "computed"


def test_concurrent_requests_for_one_image_encode_it_once(host, tiny):
    async def sources(at):
        async with AsyncClient(at) as client:
            replies = await asyncio.gather(*(client.caption(png()) for _ in range(5)))
        return sorted(reply.receipt.features for reply in replies)

    assert asyncio.run(sources(host(captioner=tiny["captioner"]))) == ["computed"] + ["memory"] * 4


def test_the_memory_cache_drops_the_least_recently_used():
    keys = {name: ImageKey.of(name.encode()) for name in ("a", "b", "c", "huge")}

    async def held():
        store = cache.FeatureCache("model", cache.CacheOptions(megabytes=1))
        for name, key in keys.items():
            store.put(key, Features(torch.zeros(300_000 if name == "huge" else 100_000), (1, 1)))
            store.from_memory(keys["a"])
        await store.close()
        return [name for name, key in keys.items() if store.from_memory(key)]

    assert asyncio.run(held()) == ["a", "c"]


def test_by_default_two_images_fit_however_large_and_stay_out_of_redis(redis, caplog):
    keys = [ImageKey.of(bytes([number])) for number in range(3)]
    as_llavas = Features(torch.zeros(1).expand(150 * 2**20), (1, 1))

    async def held(**options):
        store = cache.FeatureCache("model", cache.CacheOptions(**options))
        for key in keys:
            store.put(key, as_llavas)
        await store.close()
        return [bool(store.from_memory(key)) for key in keys]

    assert asyncio.run(held(redis_url=redis.url)) == [False, True, True]
    assert (redis.client.dbsize(), caplog.text.count("600 MB, too much for Redis")) == (0, 1)
    assert asyncio.run(held(megabytes=128)) == [False] * 3
    assert caplog.text.count("raise --cache-mb") == 1


def test_photos_never_go_to_redis(host, redis, waiting_for_redis):
    address = host(captioner="examples.colour_captioner:ColourCaptioner", redis_url=redis.url)
    with Client(address) as client:
        assert client.caption(client.caption(png()).receipt.image_key)[0].text
    assert "cmdstat_get" not in redis.client.info("commandstats")
    assert redis.client.dbsize() == 0


@pytest.mark.parametrize("option", ["ssl=true", "timeout=5", "ssl_cert_reqs=none"])
def test_a_redis_option_is_refused_by_name_and_without_the_password(option):
    with pytest.raises(InvalidInput, match=option.split("=")[0]) as refusal:
        connect_redis(f"redis://:secret@127.0.0.1:1?{option}")
    assert "secret" not in str(refusal.value)


def test_a_full_redis_that_can_be_read_is_warned_of_once(redis, caplog):
    redis.client.config_set("maxmemory", 1)

    async def work():
        cache = FeatureCache("model", CacheOptions(redis.url))
        for seed in range(3):
            key = ImageKey.of(png(seed))
            await cache.from_redis(key, keep=True)
            cache.put(key, Features(torch.zeros(4), (1, 1), key.digest))
            await asyncio.gather(*cache._tasks)
        await cache.close()

    asyncio.run(work())
    assert caplog.text.count("Redis failed") == 1
