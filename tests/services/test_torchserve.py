"""Real TorchServe on loopback, against our gRPC service."""

import base64
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.processes import free_port
from lookhere import Box, Client, Query, Target
from lookhere.v1 import caption_pb2, vqa_pb2
from lookhere.wire import json_form
from lookhere.wire.messages import from_message, to_message
from tests.support.compare import assert_same_answers, assert_same_captions
from tests.support.data import png
from tests.support.http import post
from tests.support.needs import need_program
from tests.support.processes import Running, assert_only_loopback, hosted, lookhere, wait_until

pytestmark = pytest.mark.slow

TARGETS = [
    Target(),
    Target(Box(0, 0, 70, 70), return_attention=True),
    Target(Box(0, 0, 70, 70), name="dog", ground=True),
    Target(Box(999, 0, 9, 9)),
]
LONG_WAIT = 100_000  # milliseconds


@pytest.fixture(scope="module")
def torchserve(tiny, tiny_owl, tmp_path_factory):
    need_program("java")
    store = tmp_path_factory.mktemp("store")
    models = ("--model", tiny["captioner"], "--vqa-model", tiny["vqa"], "--finder", tiny_owl)
    lookhere("package", "--out", store, *models, "--precision", "fp32")
    ports = {usual: free_port() for usual in ("8080", "8081")}
    settings = (store / "config.properties").read_text()
    for usual, port in ports.items():
        settings = settings.replace(f":{usual}\n", f":{port}\n")
    settings += f"grpc_inference_port={free_port()}\ngrpc_management_port={free_port()}\n"
    settings += f"metrics_address=http://127.0.0.1:{(metrics_port := free_port())}\n"
    # The captioner, which comes first, waits for a full batch: a test's four calls share one.
    settings = settings.replace('"maxBatchDelay": 20', f'"maxBatchDelay": {LONG_WAIT}', 1)
    (store / "config.properties").write_text(settings)
    command = [Path(sys.executable).with_name("torchserve"), "--start", "--foreground", "--ncs"]
    command += ["--model-store", ".", "--ts-config", "config.properties"]
    environment = os.environ | {"TMPDIR": str(store), "TEMP": str(store)}
    with Running(store / "log", command, cwd=store, env=environment) as running:
        running.wait_for(
            lambda: running.log.read_text().count("WORKER_MODEL_LOADED") >= 2, "workers"
        )
        keys = json.loads((store / "key_file.json").read_text())
        assert_only_loopback(running.descendants())
        sockets = [s for process in running.descendants() for s in process.net_connections()]
        open_ports = {socket.laddr.port for socket in sockets}
        assert (ports["8080"] in open_ports, metrics_port in open_ports) == (True, False)

        def predict(model, body):
            url = f"http://127.0.0.1:{ports['8080']}/predictions/{model}"
            return post(url, body, keys["inference"]["key"])

        def describe(model):
            url = f"http://127.0.0.1:{ports['8081']}/models/{model}"
            return post(url, None, keys["management"]["key"])[1][0]

        def count_batches():
            return len(re.findall("captioner.*Backend received inference", running.log.read_text()))

        yield SimpleNamespace(predict=predict, describe=describe, count_batches=count_batches)


@pytest.mark.parametrize(("model", "delay"), [("captioner", LONG_WAIT), ("vqa", 20)])
def test_batching_is_what_config_properties_says(torchserve, model, delay):
    described = torchserve.describe(model)
    assert (described["batchSize"], described["maxBatchDelay"]) == (4, delay)


def test_captions_equal_grpcs_and_a_bad_item_of_a_batch_fails_alone(torchserve, tiny, tiny_owl):
    bodies = [
        json_form.to_json(
            to_message(caption_pb2.CaptionRequest, {"image": png(i), "targets": TARGETS})
        )
        for i in (1, 2)
    ]
    broken = {"image": {"data": base64.b64encode(png()[:60]).decode()}}
    with ThreadPoolExecutor(4) as threads:
        calls = [bodies[0], broken, bodies[1], {"targets": 7}]
        first, bad, second, malformed = threads.map(torchserve.predict, ["captioner"] * 4, calls)
    assert wait_until(torchserve.count_batches, "the worker's log") == 1
    assert (bad[0], bad[1]["error"]["field"]) == (400, "image")
    assert (malformed[0], malformed[1]["error"]["field"]) == (400, "request")
    with hosted(tiny["captioner"], finder=tiny_owl) as address, Client(address) as client:
        for seed, (status, body) in ((1, first), (2, second)):
            assert status == 200
            theirs = from_message(json_form.from_json(body, caption_pb2.CaptionResponse()))
            ours = client.caption(png(seed), TARGETS)
            assert_same_captions(theirs.results[:3], ours.results[:3])
            assert theirs[2].spans[0].bbox == Box(0, 0, 70, 70)
            assert str(theirs.results[3]) == str(ours.results[3])


def test_answers_and_maps_equal_grpcs(torchserve, address):
    questions = ["what is this", "where is the red dog"]
    asked = {"image": png(), "questions": list(map(Query, questions))}
    status, body = torchserve.predict(
        "vqa", json_form.to_json(to_message(vqa_pb2.AnswerRequest, asked))
    )
    assert status == 200
    with Client(vqa=address) as client:
        theirs = from_message(json_form.from_json(body, vqa_pb2.AnswerResponse()))
        assert_same_answers(theirs, client.answer(png(), questions))
