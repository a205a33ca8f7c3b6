"""Who gets in. Nothing here listens beyond 127.0.0.1: other addresses are only decided on."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from wsgiref.simple_server import make_server

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.processes import free_port, served
from lookhere import InvalidInput
from lookhere_cli.main import build_parser
from lookhere_cli.serve import access_for
from lookhere_services.serving import metrics_port, ports
from lookhere_services.serving.access import Access, Forbidden
from tests.support.data import png
from tests.support.http import form

OUTWARD = ["0.0.0.0", "::", "[::]", "", "192.168.1.5", "gpu-box.lan", "localhost.other.test", "0"]


def decided(*flags):
    return access_for(build_parser().parse_args(["serve", "web", *map(str, flags)]))


def status_of(address, path, method="GET", body="{}", **headers):
    connection = HTTPConnection(address, timeout=60)
    try:
        body = body if method == "POST" else None
        connection.request(method, path, body, {"Content-Type": "application/json", **headers})
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.mark.parametrize("host", OUTWARD)
def test_beyond_loopback_needs_a_token_or_no_auth(host):
    with pytest.raises(InvalidInput, match=r"--token.*--no-auth"):
        decided("--host", host)
    with pytest.raises(InvalidInput, match=r"--token.*--no-auth"):
        decided("--host", host, "--token", "")
    assert decided("--host", host, "--token", "t").token == "t"
    assert decided("--host", host, "--no-auth").token is None


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "localhost", "::1", "[::1]"])
def test_loopback_needs_neither(host):
    assert decided("--host", host).token is None


@pytest.mark.parametrize("role", ["captioner", "vqa", "web"])
def test_the_refusal_comes_before_any_port_is_taken(cli, monkeypatch, role):
    def never(*_):
        pytest.fail("it went on to listen")

    monkeypatch.setattr(ports, "listen", never)
    monkeypatch.setattr(metrics_port, "listen", never)
    code, _, message = cli("serve", role, "--host", "0.0.0.0", "--metrics-port", 9090)
    assert (code, message.count("\n"), "--no-auth" in message) == (2, 1, True)


def test_flags_that_cannot_apply_are_refused():
    with pytest.raises(InvalidInput, match="choose one"):
        decided("--token", "t", "--no-auth")
    with pytest.raises(InvalidInput, match="is not a name"):
        decided("--allowed-hosts", "https://box.lan")


def test_servers_that_start_together_make_one_private_token_and_keep_it(tmp_path):
    path = tmp_path / "token"
    with ThreadPoolExecutor(8) as threads:
        [token] = set(threads.map(lambda _: decided("--token-file", path).token, range(8)))
    assert len(token) == 64
    assert (path.read_text(), path.stat().st_mode & 0o777) == (f"{token}\n", 0o600)
    assert list(tmp_path.iterdir()) == [path]
    assert decided("--token-file", path, "--token", "mine").token == "mine"
    assert decided("--token-file", path).token == token
    assert decided("--token-file", tmp_path / "another").token != token


def test_a_token_file_that_gives_no_token_never_opens_the_server(tmp_path):
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "binary").write_bytes(b"\xff\xfe")
    for name in ("empty", "binary", "no-folder/token", "."):
        with pytest.raises(InvalidInput, match="token"):
            decided("--token-file", tmp_path / name)


@pytest.mark.parametrize(
    "host",
    [
        *(
            "127.0.0.1:8000",
            "LOCALHOST:32768",
            "localhost.",
            "[::1]:8000",
            "[::1]",
            "app.localhost",
        ),
        *("192.168.1.5:8000", "host.docker.internal:8000", "box.lan:80", "b.lan", "gpu-box:8000"),
    ],
)
def test_own_names_are_answered(host):
    access = decided("--host", "gpu-box", "--no-auth", "--allowed-hosts", "Box.lan, b.lan:8000")
    access.check_host(host)
    with pytest.raises(Forbidden):
        access.check_host(f"{host}.other.test")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(["localhost", "127.0.0.1", "[::1]", "box.lan", *".:@-/8"])))
def test_no_name_under_another_site_passes_for_ours(parts):
    access, name = Access(allowed_hosts=("box.lan",)), "".join(parts) + ".other.test:8000"
    with pytest.raises(Forbidden):
        access.check_host(name)
    with pytest.raises(Forbidden):
        access.check_origin(f"http://{name}", "127.0.0.1:8000")


@pytest.fixture(scope="module")
def no_models():
    """Flags for a web server whose services are away. A call that is let in gets a 503."""
    away = f"127.0.0.1:{free_port()}"
    return "--captioner", away, "--vqa", away, "--label-studio-url", f"http://{away}"


def test_with_no_token_other_sites_are_refused(no_models):
    metrics = free_port()
    flags = "--allowed-hosts", "proxy.lan", "--metrics-port", str(metrics)
    with served("web", *no_models, *flags) as web:
        at = web.address
        calls = [
            ("/v1/info", "GET"),
            ("/v1/caption", "POST"),
            ("/label-studio/setup", "POST"),
        ]
        for call in calls:
            assert status_of(at, *call) == 503
            assert status_of(at, *call, Origin=f"http://{at}") == 503
            assert status_of(at, *call, Origin="https://proxy.lan") == 503
            # A published port is not the one that the server listens on.
            assert status_of(at, *call, Host="localhost:1", Origin="http://localhost:1") == 503
        for call in [*calls, ("/label-studio/predict", "POST")]:
            assert status_of(at, *call, Host="other.test", Origin="http://other.test") == 403
            for origin in ("http://other.test", "null", "http://127.0.0.1:1", ""):
                assert status_of(at, *call, Origin=origin) == 403
        body, kind = form(("image", png()))  # which any site's page can send without asking
        upload = "/v1/caption", "POST", body
        assert status_of(at, *upload, **kind, Origin=f"http://{at}") == 503
        assert status_of(at, *upload, **kind, Origin="http://other.test") == 403
        assert status_of(at, *upload, **kind, Host="other.test") == 403
        for path in ("/", "/main.js", "/health", "/openapi.json", "/samples.json"):
            assert status_of(at, path, Host="other.test") == 403
        assert status_of(f"127.0.0.1:{metrics}", "/metrics") == 200
        assert status_of(f"127.0.0.1:{metrics}", "/metrics", Host="other.test") == 403


def test_with_a_token_any_name_or_proxy_will_do_but_only_with_it(no_models):
    with served("web", *no_models, "--token", "t") as web:
        for host in ("gpu-box.lan:8000", "web:8000", web.address):
            headers = {"Host": host, "Origin": "https://lookhere.example"}
            assert status_of(web.address, "/", **headers) == 200
            assert status_of(web.address, "/v1/info", **headers) == 401
            assert status_of(web.address, "/v1/info", **headers, Authorization="Bearer t") == 503


@pytest.mark.parametrize(("host", "without_token"), [("0.0.0.0", 401), ("127.0.0.1", 200)])
def test_metrics_need_the_token_beyond_loopback(host, without_token):
    with make_server("127.0.0.1", 0, metrics_port.metrics_app(host, Access("t"))) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            at = f"127.0.0.1:{server.server_port}"
            assert status_of(at, "/metrics") == without_token
            assert status_of(at, "/metrics", Authorization="Bearer wrong") == without_token
            assert status_of(at, "/metrics", Authorization="Bearer t") == 200
        finally:
            server.shutdown()


@pytest.mark.slow
def test_a_web_server_that_hosts_its_models_takes_a_token():
    models = "--model", "examples.colour_captioner:ColourCaptioner"
    models += "--vqa-model", "tests.evaluation.echo:EchoAnswerer"
    with served("web", *models, "--token", "t") as web:
        assert status_of(web.address, "/v1/info") == 401
        assert status_of(web.address, "/v1/info", Authorization="Bearer t") == 200
