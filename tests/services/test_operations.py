"""`lookhere serve` as its operator meets it: a real process, under stress."""

import base64
import datetime
import ipaddress
import json
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.processes import LOOKHERE, free_port, served
from lookhere import Box, Client, Decoding, LookhereError, Target, Unauthenticated, Unavailable
from lookhere.client.channels import Endpoint
from lookhere.v1 import caption_pb2_grpc
from lookhere.v1.caption_pb2 import CaptionRequest
from lookhere.wire.messages import to_message
from lookhere_services.serving.access import Access
from tests.support.data import png
from tests.support.processes import Running, lookhere, wait_until


def named(name):
    """A target that the gated backend notes under this name."""
    return [Target(decoding=Decoding(prefix=name))]


def metric(port, name, **labels):
    with urlopen(f"http://127.0.0.1:{port}/metrics") as page:
        families = list(text_string_to_metric_families(page.read().decode()))
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(each.value for each in samples if labels.items() <= each.labels.items())


@pytest.fixture
def server(gate):
    """With a queue of four, and metrics."""
    port = free_port()
    flags = ("--model", gate.model, "--max-queue", "4", "--metrics-port", str(port))
    with served("captioner", *flags) as running, Endpoint(running.address).open() as channel:
        call = caption_pb2_grpc.CaptionServiceStub(channel).Caption

        def send(name, image=None, **options):
            fields = {"image": image or png(), "targets": named(name)}
            return call.future(to_message(CaptionRequest, fields), **options)

        yield running, send, lambda *name, **labels: metric(port, *name, **labels)
        gate.allow()


@pytest.mark.slow
def test_overload_is_refused_while_the_model_is_stuck_and_health_still_answers(server, gate, cli):
    running, send, measured = server
    gate.hold()
    held = [send("held") for _ in range(4)]
    wait_until(lambda: measured("lookhere_queue_depth") == 4, "a full queue")
    heavy, sizes = png() + bytes(2**20), []
    for _ in range(10):
        refused = [send("extra", heavy) for _ in range(40)]
        assert {call.code() for call in refused} == {grpc.StatusCode.RESOURCE_EXHAUSTED}
        sizes.append(running.megabytes())
    assert sizes[-1] - sizes[1] < 80  # 320 MB were sent in between
    assert cli("health", running.address)[:2] == (0, "ready\n")
    gate.allow()
    assert all(call.result().results[0].caption.text for call in held)
    assert measured("lookhere_requests_total", outcome="OVERLOADED") == 400
    assert measured("lookhere_request_seconds_count", method="Caption") == 404
    assert measured("lookhere_features_total", source="memory") == 3
    assert measured("lookhere_batch_rows_count", stage="decode") >= 4


@pytest.mark.slow
def test_the_queued_work_of_cancelled_and_expired_calls_is_dropped(server, gate):
    _, send, measured = server
    gate.hold()
    first = send("first")
    wait_until(lambda: gate.is_holding, "the model to be busy")
    cancelled = send("cancelled")
    wait_until(lambda: measured("lookhere_queue_depth") == 2, "one to queue")
    expired = send("expired", timeout=5)
    wait_until(lambda: measured("lookhere_queue_depth") == 3, "both to queue")
    cancelled.cancel()
    assert expired.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    wait_until(lambda: measured("lookhere_queue_depth") == 1, "both to leave")
    gate.allow()
    assert first.code() == send("last").code() == grpc.StatusCode.OK
    assert [name for _, name in gate.calls] == ["", "first", "last"]  # after the warm-up


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.slow
def test_calls_in_flight_finish_after_a_signal(server, gate, cli, number):
    running, send, measured = server
    gate.hold()
    calls = [send("running"), send("queued")]
    wait_until(lambda: measured("lookhere_queue_depth") == 2, "both to arrive")
    running.process.send_signal(number)
    wait_until(lambda: cli("health", running.address)[0] == 1, "it to stop taking calls")
    gate.allow()
    assert [call.code() for call in calls] == [grpc.StatusCode.OK] * 2
    assert running.process.wait(60) == 0


@pytest.mark.slow
def test_logs_are_json_with_request_ids_and_none_of_the_input(server):
    running, send, _ = server
    fine = send("my secret", metadata=[("x-request-id", "trace-1")])
    assert dict(fine.trailing_metadata())["x-request-id"] == "trace-1"
    crashed = send("crash on my secret")
    assert crashed.code() == grpc.StatusCode.INTERNAL
    assert send("still serving").code() == grpc.StatusCode.OK
    log = running.log.read_text()
    requests = {
        line["request_id"]: line for line in map(json.loads, log.splitlines()) if "method" in line
    }
    assert requests["trace-1"]["outcome"] == "OK"
    assert requests[dict(crashed.trailing_metadata())["x-request-id"]]["error"] == "RuntimeError"
    assert "secret" not in log + crashed.details()


@pytest.mark.slow
def test_a_server_is_ready_only_after_its_warm_up(gate, tmp_path, cli):
    gate.hold()
    port = free_port()
    command = [*LOOKHERE, "serve", "captioner", "--model", gate.model, "--port", port]
    with Running(tmp_path / "log", command) as running:
        running.wait_for(lambda: gate.is_holding, "the warm-up")
        code, _, message = cli("health", f"127.0.0.1:{port}")
        assert (code, "warming up" in message) == (1, True)
        gate.allow()
        running.wait_for(lambda: cli("health", f"127.0.0.1:{port}")[0] == 0, "readiness")


@pytest.mark.slow
def test_clients_spread_over_replicas(gate):
    with (
        served("captioner", "--model", gate.model) as one,
        served("captioner", "--model", gate.model) as two,
    ):
        with (
            Client(f"ipv4:{one.address},{two.address}") as client,
            ThreadPoolExecutor(2) as threads,
        ):

            def has_reached_both():
                client.caption(png())
                return min(gate.calls_to(each.process) for each in (one, two)) > 1  # the warm-up

            # Until a replica is connected, the other rightly gets every call.
            wait_until(has_reached_both, "both connections")
            list(threads.map(lambda _: client.caption(png(), named("spread")), range(40)))
        callers = [int(process) for process, name in gate.calls if name == "spread"]
        assert min(callers.count(each.process.pid) for each in (one, two)) >= 10


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "lookhere test")])
    day = datetime.timedelta(days=1)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(hosts, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (tmp_path / "cert.pem").write_bytes(signed.public_bytes(pem))
    (tmp_path / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return tmp_path / "cert.pem", tmp_path / "key.pem"


@pytest.mark.slow
def test_tls_and_the_token_in_the_client_the_evaluator_and_the_web_server(
    gate, certificate, dataset, tmp_path, cli
):
    pem, key = certificate
    secure = ("--tls-cert", pem, "--tls-key", key, "--token", "s3cret")
    with served("captioner", "--model", gate.model, *secure) as server:
        at = server.address
        for options, error in (
            ({"token": "s3cret"}, Unavailable),
            ({"token": "s3cret", "tls": True}, Unavailable),  # no usual authority signed it
            ({"tls": pem}, Unauthenticated),
            ({"tls": pem, "token": "wrong"}, Unauthenticated),
        ):
            with Client(at, **options) as client, pytest.raises(error):
                client.caption(png())
        with Client(at, token="s3cret\n", tls=pem) as client:
            assert client.caption(png())[0].text
        assert cli("health", at, "--tls-ca", pem)[0] == 0
        out = tmp_path / "out.jsonl"
        done = lookhere(
            "annotate",
            dataset,
            "--out",
            out,
            "--captioner",
            at,
            "--tls-ca",
            pem,
            "--token",
            "s3cret",
        )
        assert "18 captioned + 0 errors" in done.stdout
        assert (
            "s3cret"
            not in (tmp_path / "out.jsonl.manifest.json").read_text() + server.log.read_text()
        )
        with served("web", "--captioner", at, "--vqa", at, "--tls-ca", pem, *secure) as web:
            body = json.dumps({"image": {"data": base64.b64encode(png()).decode()}}).encode()
            headers = {"Authorization": "Bearer s3cret", "Content-Type": "application/json"}
            request = Request(f"https://{web.address}/v1/caption", body, headers)
            with urlopen(request, context=ssl.create_default_context(cafile=pem)) as reply:
                assert json.load(reply)["results"][0]["caption"]["text"].startswith("something")


def test_a_key_that_does_not_fit_is_named(certificate):
    with pytest.raises(LookhereError, match="is not the unencrypted key of"):
        Access(None, certificate[0], certificate[0])


@pytest.mark.parametrize("role", ["captioner", "web"])
@pytest.mark.slow
def test_a_port_in_use_is_one_line(role):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = lookhere("serve", role, "--port", taken.getsockname()[1], expect=2)
    [line] = done.stderr.splitlines()
    assert "it is in use" in line
    assert "--port" in line


@pytest.mark.slow
def test_weights_that_cannot_be_fetched_are_one_line(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    [line] = lookhere("serve", "captioner", "--port", "0", expect=2).stderr.splitlines()
    assert "check the name and the network, or give a folder" in line


@pytest.mark.slow
def test_batches_of_ever_new_sizes_do_not_grow_an_fp32_server(tiny, monkeypatch):
    # A server hosted in this process may have set them, and the child must do so itself.
    monkeypatch.delenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", raising=False)
    monkeypatch.delenv("LRU_CACHE_CAPACITY", raising=False)
    decoding = Decoding(min_tokens=2, max_tokens=2)
    targets = [Target(Box(0, 0, 5 + at / 4, 20), decoding=decoding) for at in range(128)]
    flags = ("--model", tiny["captioner"], "--device", "cpu", "--precision", "fp32")
    with served("captioner", *flags) as running, Client(running.address) as client:

        def megabytes_after(sizes):
            for size in sizes:
                assert len(list(client.caption(png(), targets[:size]))) == size
            return running.megabytes()

        warm = megabytes_after(range(128, 112, -1))
        growth = megabytes_after(range(112, 0, -1)) - warm
    assert growth < 40  # over 100 if every size keeps its kernels
