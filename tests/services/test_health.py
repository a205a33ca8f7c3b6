"""Nobody holds up the others, health is true, and errors name their cause."""

import asyncio
import errno
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
import torch
from PIL import Image
from prometheus_client import REGISTRY

from benchmarks.processes import served
from lookhere import Box, Client, Decoding, ImageKey, InvalidInput, LookhereError, Target
from lookhere.datasets import Sample
from lookhere_services import registry
from lookhere_services.hardware import Hardware
from lookhere_services.model import ON_PAUSE, Features, Scoring, pause
from lookhere_services.models import hub
from lookhere_services.serving import server
from lookhere_services.serving.admission import Admission
from lookhere_services.serving.batcher import Batcher, Stage, Ticket
from lookhere_services.serving.cache import CacheOptions, FeatureCache, connect_redis
from lookhere_services.serving.engine import Call, Engine
from lookhere_services.serving.threads import off_loop
from lookhere_services.training import features
from tests.support.data import png
from tests.support.http import post
from tests.support.needs import ROOT
from tests.support.processes import wait_until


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


def with_batcher(work, **options):
    async def run():
        batcher = Batcher(**options)
        try:
            return await asyncio.wait_for(work(batcher), 60)
        finally:
            await batcher.close()

    return asyncio.run(run())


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


@pytest.mark.parametrize(
    "name",
    [
        *("StopIteration", "SystemExit", "KeyboardInterrupt", "GeneratorExit", "TimeoutError"),
        *("MemoryError", "asyncio.CancelledError", "concurrent.futures.CancelledError"),
    ],
)
def test_whatever_a_model_raises_fails_only_that_call(host, name):
    with Client(host(captioner="tests.support.backends:Throwing"), timeout=60) as client:
        with pytest.raises(LookhereError, match="the service failed"):
            client.caption(png(), [Target(decoding=Decoding(prefix=name))])
        assert client.caption(png())[0].text


def test_a_model_that_makes_no_step_is_reported(monkeypatch):
    monkeypatch.setattr("lookhere_services.serving.batcher._STUCK_SECONDS", 1)
    reported = threading.Event()
    stuck = Stage("stuck", lambda _: [reported.wait(60)], 1, 1)
    assert with_batcher(
        lambda batcher: batcher.submit(stuck, None, 1, Ticket()), on_broken=lambda _: reported.set()
    )


@pytest.mark.slow
def test_a_broken_device_ends_the_process():
    program = """
from lookhere import Client, Decoding, Target
from lookhere_services.serving import engine
from tests.support.data import png
from tests.support.processes import hosted

engine.why_unusable = lambda device: "an illegal memory access"
with hosted(captioner="tests.support.backends:Throwing") as address, Client(address) as client:
    client.caption(png(), [Target(decoding=Decoding(prefix="RuntimeError"))])
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == os.EX_SOFTWARE
    assert "no longer works: an illegal memory access" in done.stderr


def test_the_rows_of_one_request_are_split_when_memory_runs_out(captioner, monkeypatch):
    boxes = [Box(4 * at, 0, 20, 30) for at in range(7)]
    expected, run = [each.text for each in captioner.caption(png(), boxes)], captioner.model.run

    def cramped(items):
        if len(items) > 2:
            raise torch.OutOfMemoryError
        return run(items)

    monkeypatch.setattr(captioner.model, "run", cramped)
    assert [each.text for each in captioner.caption(png(), boxes)] == expected


@pytest.mark.slow
def test_the_web_server_is_ready_only_while_its_services_are(address):
    colours = "examples.colour_captioner:ColourCaptioner"
    with (
        served("captioner", "--model", colours) as captioner,
        served("web", "--captioner", captioner.address, "--vqa", address) as web,
    ):
        health = f"http://{web.address}/health"
        wait_until(lambda: post(health, None) == (200, {"status": "ready"}), "readiness")
        captioner.process.kill()
        captioner.process.wait()
        assert post(health, None) == (503, {"status": "unavailable", "away": ["captioner"]})


def test_connections_are_renewed_so_that_clients_find_new_replicas(host, gate, monkeypatch):
    options = dict(server._OPTIONS)
    assert options["grpc.max_connection_age_ms"] <= 120_000
    monkeypatch.setattr(
        server, "_OPTIONS", list((options | {"grpc.max_connection_age_ms": 200}).items())
    )
    address = host(captioner=gate.model)

    def connections():
        ours = psutil.Process().net_connections("tcp")
        return {
            each.laddr.port
            for each in ours
            if each.raddr and address.endswith(f":{each.raddr.port}")
        }

    gate.hold()
    with Client(address) as client, ThreadPoolExecutor(1) as thread:
        long_call = thread.submit(client.caption, png())
        wait_until(lambda: gate.is_holding, "the call to start")
        first = connections()
        wait_until(lambda: client.info() and connections() - first, "a new connection")
        gate.allow()
        assert long_call.result()[0].text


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


def replace_the_hub(monkeypatch, download):
    monkeypatch.setattr("huggingface_hub.model_info", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)


def test_a_failed_download_names_its_cause(monkeypatch):
    from huggingface_hub import errors

    def hub_error(kind):
        return kind.__new__(kind)

    for error, words in [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), "No space left on device in .*HF_HOME"),
        (RuntimeError("IO Error: No space left on device (os error 28)"), "No space left"),
        (PermissionError(errno.EACCES, os.strerror(errno.EACCES)), "Permission denied"),
        (hub_error(errors.GatedRepoError), "gated.*HF_TOKEN"),
        (hub_error(errors.RevisionNotFoundError), "no such revision"),
        (ConnectionError(), "the network"),
    ]:

        def download(*_, error=error, local_files_only=False, **__):
            raise FileNotFoundError if local_files_only else error

        replace_the_hub(monkeypatch, download)
        with pytest.raises(InvalidInput, match=words):
            hub.locate("someone/model")


def test_a_pinned_revision_is_read_from_the_cache(tiny, tmp_path, monkeypatch):
    from lookhere_services import load_captioner

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (snapshots := tmp_path / "models--someone--model" / "snapshots").mkdir(parents=True)
    (snapshots / ("a" * 40)).symlink_to(tiny["captioner"])
    assert load_captioner(f"someone/model@{'a' * 40}", "cpu").info().revision == "a" * 40
    with pytest.raises(InvalidInput, match="could not be fetched"):
        hub.locate(f"someone/model@{'b' * 40}")


def test_a_default_model_is_fetched_at_its_pinned_commit(tmp_path, monkeypatch):
    def download(_, revision, local_files_only=False, **__):
        if local_files_only:
            raise FileNotFoundError
        return tmp_path / revision

    replace_the_hub(monkeypatch, download)
    for name in (registry.DEFAULT_CAPTIONER, registry.DEFAULT_ANSWERER, registry.DEFAULT_SEGMENTER):
        assert hub.locate(name).name == hub.PINNED[name]
        assert hub.locate(f"{name}@main").name == "main"


def test_another_cached_copy_of_a_default_model_is_used_and_says_what_it_lacks(
    tiny, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    name, pinned = "Salesforce/blip-vqa-base", hub.PINNED["Salesforce/blip-vqa-base"]
    cached = tmp_path / "models--Salesforce--blip-vqa-base"
    for part in ("snapshots", "refs"):
        (cached / part).mkdir(parents=True)
    (cached / "refs" / "main").write_text("a" * 40)
    (cached / "snapshots" / ("a" * 40)).symlink_to(tiny["vqa"])
    registry.load_answerer(tiny["vqa"], "cpu")
    assert "lacks" not in caplog.text
    assert registry.load_answerer(name, "cpu").info().revision == "a" * 40
    assert f"give the model as {name}@{pinned}" in caplog.text
    (cached / "snapshots" / pinned).symlink_to(tiny["vqa"])
    assert hub.locate(name).name == pinned


def test_only_a_model_that_reads_text_needs_its_tokenizer_cached(tmp_path, monkeypatch):
    def download(*_, local_files_only=False, **__):
        return tmp_path if local_files_only else tmp_path / "fetched"

    replace_the_hub(monkeypatch, download)
    for name in ("config.json", "preprocessor_config.json", "model.safetensors"):
        (tmp_path / name).write_text("{}")
    assert hub.locate("someone/model") == tmp_path
    (tmp_path / "config.json").write_text('{"text_config": {}}')
    assert hub.locate("someone/model") == tmp_path / "fetched"


def test_a_cached_file_is_not_hashed_again(tmp_path):
    (tmp_path / "shared").write_text("weights")
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs" / ("c" * 64)).symlink_to("../shared")
    (tmp_path / "model.safetensors").symlink_to(f"blobs/{'c' * 64}")
    assert hub.file_digest(tmp_path / "model.safetensors") == "c" * 64


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose CUDA does not work")
def test_a_gpu_that_is_listed_but_cannot_run_is_explained(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert Hardware.choose("auto").device.type == "cpu"
    assert "the GPU does not work: " in caplog.text
    with pytest.raises(InvalidInput, match=r"cuda cannot be used .*(driver|CUDA)"):
        Hardware.choose("cuda")


def test_check_tests_a_backend_as_it_is(cli):
    code, out, _ = cli("check", "captioner", "--model", "tests.support.backends:Careless")
    assert (code, "FAIL" in out) == (1, True)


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


def test_a_call_that_passes_two_admissions_is_one_in_the_queue():
    before = REGISTRY.get_sample_value("lookhere_queue_depth")
    with Admission(4, is_measured=False).place(0), Admission(4).place(0):
        assert REGISTRY.get_sample_value("lookhere_queue_depth") == before + 1


def test_frames_of_one_name_and_size_do_not_share_training_features(tmp_path):
    hardware = Hardware.choose("cpu", "fp32")
    encoder = SimpleNamespace(spec=SimpleNamespace(side=8), hardware=hardware, weights=dict)
    digests = set()
    for colour in ("red", "blue", "red"):
        Image.new("RGB", (8, 8), colour).save(tmp_path / "0.bmp")
        digests.add(features._digest([Sample(0, tmp_path / "0.bmp")], encoder))
    assert len(digests) == 2
