"""Every long job gives way, and none starves. Time here is a count of the models' steps."""

import asyncio

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lookhere import Box, Decoding, Query, Target
from lookhere_services.model import ON_PAUSE, Features, pause
from lookhere_services.serving.batcher import Batcher, Stage, Ticket
from tests.support.data import png

STEP = 0.125  # seconds
ENCODING = 8  # steps
LONG = 128  # rows


class Bench:
    """A batcher whose jobs are numbers of steps. The event loop settles between any two."""

    def __init__(self):
        self.now, self.alarms, self.long_under_way, self.most_long = 0, [], 0, 0
        self.loop = asyncio.get_running_loop()
        self.batcher = Batcher(clock=lambda: self.now * STEP)
        self.encode = Stage("encode", self._run, 1, 1, is_encoding=True)
        self.decode = Stage("decode", self._run, 4, LONG)

    def _run(self, jobs):
        is_long = any(rows > 16 for _, rows in jobs)
        self.long_under_way += is_long
        self.most_long = max(self.most_long, self.long_under_way)
        try:
            for _ in range(max(steps for steps, _ in jobs)):
                asyncio.run_coroutine_threadsafe(self._step(), self.loop).result()
                pause()
        finally:
            self.long_under_way -= is_long
        return jobs

    async def _step(self):
        self.now += 1
        for due, alarm in self.alarms:
            if due <= self.now:
                alarm.set()
        for _ in range(20):
            await asyncio.sleep(0)

    async def request(self, start, jobs, encodings=1, bulk=False):
        """`jobs` are (steps, rows), one after another. Gives the steps that it had to wait."""
        if start > self.now:
            self.alarms.append((start, alarm := asyncio.Event()))
            await alarm.wait()
        began, ticket, submit = self.now, Ticket(bulk), self.batcher.submit
        images = [submit(self.encode, (ENCODING, 1), 1, ticket) for _ in range(encodings)]
        await asyncio.gather(*images)
        for job in jobs:
            assert await submit(self.decode, job, job[1], ticket) == job
        return self.now - began - ENCODING * encodings - sum(steps for steps, _ in jobs)

    def caption(self, start):
        """Encode, name, write and check."""
        return self.request(start, [(1, 1), (2, 1), (2, 2)])


def on_a_bench(requests):
    async def run():
        bench = Bench()
        try:
            return await asyncio.wait_for(asyncio.gather(*requests(bench)), 60), bench
        finally:
            await bench.batcher.close()

    return asyncio.run(run())


DEAR = {
    "one long job": {"jobs": [(120, LONG)]},
    "many long jobs": {"jobs": [(10, 100)] * 12},
    "many short jobs": {"jobs": [(4, 16)] * 30},
    "many windows": {"jobs": [], "encodings": 17},
    "bulk": {"jobs": [(120, LONG)], "bulk": True},
}


@pytest.mark.parametrize("kind", DEAR)
@pytest.mark.parametrize("start", [1, 9, 20, 70])
def test_a_caption_waits_about_one_encoding_beside_any_request(kind, start):
    (_, waited), _ = on_a_bench(lambda b: [b.request(0, **DEAR[kind]), b.caption(start)])
    # Until a request has used a turn, only its rows can tell it from an ordinary one.
    is_told = start >= 2 * ENCODING or kind in ("one long job", "many long jobs", "bulk")
    assert waited <= (1.5 if is_told else 2.25) * ENCODING


def test_a_job_that_is_longer_than_its_rows_say_gives_way_after_a_turn():
    (_, waited), _ = on_a_bench(lambda b: [b.request(0, [(120, 1)]), b.caption(10)])
    assert waited <= 1.5 * ENCODING


def test_ordinary_requests_are_served_in_order():
    ended = []

    async def caption(bench, start):
        await bench.caption(start)
        ended.append(start)

    on_a_bench(lambda bench: [caption(bench, start) for start in range(0, 20, 5)])
    assert ended == [0, 5, 10, 15]


def test_a_long_job_gives_way_to_a_far_shorter_long_one():
    (_, waited), _ = on_a_bench(lambda b: [b.request(0, [(200, LONG)]), b.request(60, [(20, 40)])])
    assert waited <= ENCODING


def test_a_job_that_cut_in_and_goes_on_is_put_back():
    (waited, _), _ = on_a_bench(lambda b: [b.request(0, [(60, 40)]), b.request(45, [(600, LONG)])])
    assert waited < 4 * 60


def test_a_long_job_ends_under_an_endless_stream_of_captions():
    def requests(bench):
        dear = asyncio.ensure_future(bench.request(0, [(30, LONG)]))

        async def captions():
            while not dear.done():
                await bench.caption(10)

        return [dear, captions(), captions(), captions()]

    (waited, *_), _ = on_a_bench(requests)
    assert waited < 8 * 30


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 120)), min_size=3, max_size=6))
def test_all_long_jobs_end_and_two_at_most_hold_memory_at_once(others):
    def requests(bench):
        yield bench.request(0, [(150, LONG)])
        yield from (bench.request(start, [(steps, LONG)]) for start, steps in others)

    assert on_a_bench(requests)[1].most_long <= 2


def test_a_batch_that_cuts_in_does_not_inherit_autocast():
    def under_autocast(jobs):
        with torch.autocast("cpu", torch.bfloat16):
            bench._run(jobs)
            return [torch.is_autocast_enabled("cpu")]

    async def other():
        await bench.request(2, [], encodings=0)
        product = Stage("product", lambda _: [(torch.eye(2) @ torch.eye(2)).dtype], 1, 1)
        return await bench.batcher.submit(product, None, 1, Ticket()), bench.now < 20

    def requests(given):
        nonlocal bench
        bench, stage = given, Stage("autocast", under_autocast, 1, 1)
        return [bench.batcher.submit(stage, (20, 1), 1, Ticket(bulk=True)), other()]

    bench = None
    assert on_a_bench(requests)[0] == [True, (torch.float32, True)]


@torch.inference_mode()
@pytest.mark.parametrize("role", ["captioner", "answerer"])
def test_many_long_rows_are_read_a_layer_between_pauses(role, request, monkeypatch):
    model, since_a_pause = request.getfixturevalue(role).model, [0]
    [values] = model.encoder.encode([model.encoder.prepare(png())])
    check, text = model.checker(Features(values, (160, 120))), "the red dog " * 20
    items = [Query(text)] * 8
    if role == "captioner":
        decoding = Decoding(prefix=text, max_tokens=1)
        items = [Target(Box(x, 0, 60, 60), policy="unlimited", decoding=decoding) for x in range(8)]
    attend = torch.nn.functional.scaled_dot_product_attention

    def counted(queries, *others, **options):
        since_a_pause[-1] += queries.shape[0] == 8 and others[0].shape[2] > 60
        return attend(queries, *others, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", counted)
    before = ON_PAUSE.set(lambda: since_a_pause.append(0))
    try:
        model.run([check(item) for item in items])
    finally:
        ON_PAUSE.reset(before)
    reading = [count for count in since_a_pause if count]
    assert reading[:2] == [1, 1]
