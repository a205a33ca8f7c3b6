"""The HTTP API."""

import base64
import socket

import jsonschema
import openapi_spec_validator
import pytest

from benchmarks.processes import free_port, served
from lookhere import Box, Client, Query, load_image
from tests.support.data import blocks, png, turned
from tests.support.http import post

IMAGE = {"data": base64.b64encode(png()).decode()}


@pytest.fixture(scope="module")
def url(address):
    with served("web", "--captioner", address, "--vqa", address, "--token", "open-sesame") as web:
        yield f"http://{web.address}/"


@pytest.fixture
def call(url):
    """Also checks each reply against the OpenAPI description."""
    description = post(f"{url}openapi.json", None)[1]

    def checked(name, body, token="open-sesame", **headers):
        status, reply = post(f"{url}v1/{name}", body, token, **headers)
        [operation] = description["paths"][f"/v1/{name}"].values()
        content = operation["responses"]["200" if status == 200 else "default"]["content"]
        jsonschema.validate(reply, content["application/json"]["schema"] | description)
        return status, reply

    return checked


def test_the_description_is_valid_openapi(url):
    openapi_spec_validator.validate(post(f"{url}openapi.json", None)[1])


def test_http_equals_grpc(call, address):
    box = {"x": 5, "y": 5, "width": 70, "height": 70}
    targets = [{"regions": [{"box": box}], "return_attention": True}, {"policy": "harder"}]
    good, bad = call("caption", {"image": IMAGE, "targets": targets})[1]["results"]
    asked = call("ask", {"image": IMAGE, "question": "what is this"})[1]
    answered = call("answer", {"image": IMAGE, "questions": [{"text": "what is this"}]})[1]
    with Client(address, address) as client:
        assert good["caption"]["text"] == client.caption(png(), Box(**box))[0].text
        expected = client.ask(png(), "what is this")
    assert bad["error"]["field"] == "targets[1].policy"
    assert (asked["answer"], asked["caption"]) == (expected.answer, expected.caption)
    assert Box(**asked["box"]) == expected.box
    assert answered["results"][0]["answer"]["text"] == expected.answer
    assert call("info", None)[1]["captioner"]["grid_width"] == 6


def test_a_question_about_a_region(call, address):
    box = {"x": 5, "y": 5, "width": 40, "height": 40}
    body = {"image": IMAGE, "question": "what is this", "regions": [{"box": box}]}
    asked = call("ask", body)[1]
    with Client(address, address) as client:
        expected = client.ask(png(), Query("what is this", regions=Box(**box)))
    assert (asked["caption"], Box(**asked["box"])) == (expected.caption, expected.box)
    assert call("ask", body | {"regions": [{}]})[1]["error"]["field"] == "regions[0].shape"


def test_scores_over_http(call, captioner):
    status, reply = call("score", {"image": IMAGE, "texts": ["red dog"]})
    [[expected]] = captioner.score(png(), [], ["red dog"])
    assert status == 200
    assert reply["results"][0]["scores"][0]["log_probability"] == pytest.approx(
        expected.log_probability
    )


def test_the_preview_is_upright(call):
    data = base64.b64encode(turned(blocks(size=(40, 20)), 6, "TIFF")).decode()
    preview = call("preview", {"data": data})[1]
    assert (preview["width"], preview["height"]) == (20, 40)
    assert load_image(base64.b64decode(preview["jpeg"])).size == (20, 40)


@pytest.mark.parametrize(
    ("name", "body", "status", "words"),
    [
        ("caption", b"{", 400, "not JSON"),
        ("caption", [], 400, "JSON object"),
        ("caption", {"image": IMAGE, "target": []}, 400, 'no field named "target"'),
        ("caption", {"image": {"data": "aGk="}}, 400, "known format"),
        ("caption", {"image": {"key": "0" * 64}}, 404, "send its bytes"),
        ("caption", {"image": IMAGE, "targets": [{}] * 257}, 413, "limit of 256"),
        ("ask", {"image": IMAGE, "question": " "}, 400, "empty"),
        ("ask", {"image": IMAGE, "question": "what", "level": "deep"}, 400, "not one of"),
        ("ask", {"image": IMAGE, "question": "what", "policy": "x"}, 400, "unknown"),
    ],
)
def test_bad_requests(call, name, body, status, words):
    code, reply = call(name, body)
    assert code == status
    assert words in reply["error"]["message"]


def test_the_token_and_the_content_type_are_needed(call):
    assert call("info", None, token=None)[0] == call("info", None, token="guess")[0] == 401
    assert call("caption", {"image": IMAGE}, **{"Content-Type": "text/plain"})[0] == 400


def test_a_huge_body_is_refused_before_it_is_sent(url):
    host, port = url.split("/")[2].split(":")
    with socket.create_connection((host, int(port)), timeout=30) as connection:
        head = "POST /v1/caption HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer open-sesame\r\n"
        connection.sendall(f"{head}Content-Length: 999999999\r\n\r\n".encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_service_that_is_away_is_503():
    away = f"127.0.0.1:{free_port()}"
    with served("web", "--captioner", away, "--vqa", away) as web:
        status, reply = post(f"http://{web.address}/v1/caption", {"image": IMAGE})
    assert (status, reply["error"]["reason"]) == (503, "UNAVAILABLE")
    assert web.process.returncode == 0
