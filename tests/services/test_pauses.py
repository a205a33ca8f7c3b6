"""Long work pauses between its steps, where urgent work cuts in and cancelled work stops."""

import asyncio
import threading

import torch

from lookhere import Box, Target
from lookhere_services.model import ON_PAUSE, Features, Scoring, pause
from lookhere_services.serving.batcher import Stage, Ticket
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.engine import Call, Engine
from lookhere_services.serving.threads import off_loop
from tests.support.batching import with_batcher
from tests.support.data import png


class Endless:
    """A stage that steps until it is told to stop."""

    def __init__(self):
        self.started, self.may_end, self.ended = (threading.Event() for _ in range(3))
        self.stage = Stage("endless", self._run, 1, 1)

    def _run(self, values):
        self.started.set()
        try:
            while not self.may_end.wait(0.001):
                pause()
        finally:
            self.ended.set()
        return values


def test_an_interactive_job_runs_between_the_steps_of_a_bulk_one():
    endless = Endless()

    async def work(batcher):
        bulk = asyncio.create_task(batcher.submit(endless.stage, "bulk", 1, Ticket(bulk=True)))
        await asyncio.to_thread(endless.started.wait)
        first = await batcher.submit(Stage("quick", list, 1, 1), "person", 1, Ticket())
        endless.may_end.set()
        return first, await bulk

    assert with_batcher(work) == ("person", "bulk")


def test_a_real_call_is_the_same_inside_the_pauses_of_another(captioner):
    outer, inner = [Box(5, 5, 30, 30), Box(30, 10, 20, 30)], [Box(0, 0, 20, 40)]
    model, found = captioner.model, []

    def run(image, boxes):
        [values] = model.encoder.encode([model.encoder.prepare(image)])
        check = model.checker(Features(values, (64, 48), key=str(len(boxes))))
        return model.run([check(Target(box, policy="tapered-4")) for box in boxes])

    def cut_in():
        before = ON_PAUSE.set(lambda: None)
        found.append(run(png(seed=2), inner))
        ON_PAUSE.reset(before)

    with torch.inference_mode():
        expected = run(png(), outer), run(png(seed=2), inner)
        before = ON_PAUSE.set(cut_in)
        try:
            assert run(png(), outer) == expected[0]
        finally:
            ON_PAUSE.reset(before)
    assert len(found) > 4
    assert all(each == expected[1] for each in found)


@torch.inference_mode()
def test_scoring_pauses_between_its_steps_too(captioner):
    model, pauses = captioner.model, []
    [values] = model.encoder.encode([model.encoder.prepare(png())])
    item = Scoring(Target(Box(5, 5, 30, 30), policy="tapered-4"), ("a b c d",), names=False)
    checked = model.checker(Features(values, (64, 48)))(item)
    before = ON_PAUSE.set(lambda: pauses.append(None))
    try:
        model.run([checked])
    finally:
        ON_PAUSE.reset(before)
    assert len(pauses) >= 3


def test_a_cancelled_job_stops_at_its_next_step_and_counts_until_then():
    endless = Endless()

    async def work(batcher):
        job = asyncio.create_task(batcher.submit(endless.stage, None, 1, Ticket()))
        await asyncio.to_thread(endless.started.wait)
        job.cancel()
        await asyncio.wait([job])
        return job.cancelled(), endless.ended.is_set()

    assert with_batcher(work) == (True, True)


def test_cancelled_work_in_a_thread_counts_until_it_ends():
    async def work():
        started, release = threading.Event(), threading.Event()
        task = asyncio.create_task(off_loop(lambda: (started.set(), release.wait())))
        await asyncio.to_thread(started.wait)
        for _ in range(3):
            task.cancel()
            await asyncio.sleep(0.01)
        early = task.done()
        release.set()
        await asyncio.wait([task])
        return early, task.cancelled()

    assert asyncio.run(work()) == (False, True)


def test_an_interactive_call_hurries_the_bulk_encoding_of_its_image(captioner):
    endless = Endless()

    async def work(batcher):
        engine = Engine(captioner.model, batcher, CacheOptions())
        busy = asyncio.create_task(batcher.submit(endless.stage, None, 1, Ticket(bulk=True)))
        await asyncio.to_thread(endless.started.wait)
        bulk = asyncio.create_task(engine.encode(Call(png(), ticket=Ticket(bulk=True))))
        while not batcher._queue:
            await asyncio.sleep(0.001)
        source = (await engine.encode(Call(png()))).source
        endless.may_end.set()
        await busy
        return source, (await bulk).source

    assert with_batcher(work) == ("memory", "computed")
