"""A service outlives the faults that it can, and says truly when it cannot serve."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch

from benchmarks.processes import served
from lookhere import Box, Client, Decoding, InvalidInput, LookhereError, Target
from lookhere_services.hardware import Hardware
from lookhere_services.serving import server
from lookhere_services.serving.batcher import Stage, Ticket
from tests.support.batching import with_batcher
from tests.support.data import png
from tests.support.http import post
from tests.support.needs import ROOT
from tests.support.processes import wait_until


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


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose CUDA does not work")
def test_a_gpu_that_is_listed_but_cannot_run_is_explained(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert Hardware.choose("auto").device.type == "cpu"
    assert "the GPU does not work: " in caplog.text
    with pytest.raises(InvalidInput, match=r"cuda cannot be used .*(driver|CUDA)"):
        Hardware.choose("cuda")
