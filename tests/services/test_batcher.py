import asyncio
import threading
import weakref

import pytest
from prometheus_client import REGISTRY

from lookhere import Overloaded
from lookhere_services.serving import batcher as batching
from lookhere_services.serving.admission import Admission
from lookhere_services.serving.batcher import Batcher, Stage, Ticket
from tests.support.batching import with_batcher


def batches_of(jobs, max_jobs=4, max_rows=10):
    """Queues (value, rows, bulk) jobs behind a busy model; gives the batches and the results."""
    batches, busy, release = [], threading.Event(), threading.Event()

    def model(values):
        busy.set()
        release.wait()
        batches.append(list(values))
        if "bad" in values:
            raise MemoryError
        return [value.upper() for value in values]

    async def run():
        batcher, stage = Batcher(), Stage("test", model, max_jobs, max_rows)
        first = asyncio.create_task(batcher.submit(stage, "first", 1, Ticket()))
        await asyncio.to_thread(busy.wait)
        tasks = [asyncio.create_task(batcher.submit(stage, v, n, Ticket(b))) for v, n, b in jobs]
        await asyncio.sleep(0)
        release.set()
        results = await asyncio.gather(first, *tasks, return_exceptions=True)
        await batcher.close()
        return results[1:]

    results = asyncio.run(run())
    return batches[1:], results


def test_waiting_jobs_share_a_batch_up_to_its_rows():
    batches, results = batches_of([("a", 4, False), ("b", 4, False), ("c", 4, False)])
    assert (batches, results) == ([["a", "b"], ["c"]], ["A", "B", "C"])


def test_an_interactive_job_overtakes_bulk_work():
    batches, _ = batches_of([("bulk", 1, True)] * 6 + [("person", 1, False)])
    assert batches[0] == ["person"]


def test_bulk_work_is_not_starved():
    batches, _ = batches_of([("bulk", 1, True)] + [("person", 1, False)] * 20, max_jobs=1)
    assert 0 < batches.index(["bulk"]) < 10


def test_a_failing_batch_is_split_until_only_the_culprit_fails():
    _, results = batches_of([(value, 1, False) for value in ("a", "bad", "c", "d")])
    assert isinstance(results.pop(1), MemoryError)
    assert results == ["A", "C", "D"]


def test_a_failed_batch_is_freed_before_its_halves_run():
    held = []

    def model(values):
        if len(values) == 1:
            return [[each() for each in held]]
        activations = set(values)
        held.append(weakref.ref(activations))
        try:
            raise MemoryError
        except MemoryError as error:
            raise RuntimeError("a layer failed") from error

    async def run():
        batcher, stage = Batcher(), Stage("test", model, 2, 2)
        results = await asyncio.gather(*(batcher.submit(stage, v, 1, Ticket()) for v in "ab"))
        await batcher.close()
        return results

    assert asyncio.run(run()) == [[None], [None]]


def test_a_server_that_falls_idle_returns_what_its_last_batch_freed(monkeypatch):
    returned = threading.Event()
    monkeypatch.setattr(batching, "return_freed_memory", returned.set)
    monkeypatch.setattr(batching, "TIDY_SECONDS", 0.2)

    async def work(batcher):
        await batcher.submit(Stage("test", list, 1, 1), None, 1, Ticket())
        assert await asyncio.to_thread(returned.wait, 10)

    with_batcher(work)


def test_admission_keeps_places_for_people_and_bounds_bytes():
    admission = Admission(4)
    with admission.place(0, True), admission.place(0, True), admission.place(0, True):
        with pytest.raises(Overloaded), admission.place(0, bulk=True):
            pass
        with admission.place(0), pytest.raises(Overloaded), admission.place(0):
            pass
    with admission.place(300 * 2**20), pytest.raises(Overloaded), admission.place(100 * 2**20):
        pass


def test_a_model_that_raises_stop_iteration_fails_its_call():
    stage = Stage("test", lambda _: next(iter(())), 1, 1)
    with pytest.raises(RuntimeError, match="StopIteration"):
        with_batcher(lambda batcher: batcher.submit(stage, None, 1, Ticket()))


def test_a_call_that_passes_two_admissions_is_one_in_the_queue():
    before = REGISTRY.get_sample_value("lookhere_queue_depth")
    with Admission(4, is_measured=False).place(0), Admission(4).place(0):
        assert REGISTRY.get_sample_value("lookhere_queue_depth") == before + 1
