"""The HTTP API."""

import base64
import json
import socket
from urllib.error import HTTPError
from urllib.request import urlopen

import jsonschema
import openapi_spec_validator
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.processes import free_port, served
from lookhere import Box, Client, InvalidInput, LimitExceeded, Query, load_image
from lookhere.v1 import caption_pb2
from lookhere_services.web.forms import from_form
from tests.support.data import blocks, png, turned
from tests.support.http import form, post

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


def test_replies_name_a_model_but_not_where_it_is_kept(call, tiny):
    info = call("info", None)[1]
    refusal = call("caption", {"image": IMAGE, "targets": [{"policy": "named"}]})[1]
    assert info["captioner"]["name"] == tiny["captioner"].name
    assert tiny["captioner"].name in refusal["results"][0]["error"]["message"]
    for folder in (tiny["captioner"], tiny["vqa"]):
        assert str(folder.parent) not in json.dumps([info, refusal])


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


def test_attention_comes_only_when_asked_for(call):
    ask = {"image": IMAGE, "question": "what is this"}
    answer = {"image": IMAGE, "questions": [{"text": "what is this"}, {"text": " "}]}
    for wanted in ({}, {"return_attention": True}):
        assert ("attention" in call("ask", ask | wanted)[1]) == bool(wanted)
        good, bad = call("answer", answer | wanted)[1]["results"]
        assert len(good["answer"]["levels"]) == (3 if wanted else 0)
        assert "error" in bad


def test_an_upload_equals_the_same_call_in_json(call):
    targets = [{"regions": [{"box": {"x": x, "y": 5, "width": 70, "height": 70}}]} for x in (5, 80)]
    asked = [("question", "what is this"), ("return_attention", "True")]
    for name, body, parts in (
        ("caption", {"targets": targets}, [("targets", json.dumps(each)) for each in targets]),
        ("caption", {"targets": targets}, [("targets", json.dumps(targets).encode())]),
        ("score", {"texts": ["[dog", "7"]}, [("texts", "[dog"), ("texts", "7")]),
        ("ask", {"question": "what is this", "return_attention": True}, asked),
        ("preview", IMAGE, []),
    ):
        expected = call(name, body if name == "preview" else {"image": IMAGE, **body})[1]
        data, headers = form(("image", png()), *parts)
        status, reply = call(name, data, **headers)
        assert (status, reply | {"receipt": None}) == (200, expected | {"receipt": None})


def test_an_upload_needs_the_token_and_may_name_an_earlier_image(call):
    data, headers = form(("image", png()))
    assert call("caption", data, token=None, **headers)[0] == 401
    first = call("caption", data, **headers)[1]
    data, headers = form(("image", json.dumps({"key": first["receipt"]["image_key"]})))
    assert call("caption", data, **headers)[1]["results"] == first["results"]


def parsed(*parts, cut=0):
    data, headers = form(*parts)
    body = bytearray(data[: len(data) - cut])
    return from_form(body, headers["Content-Type"], caption_pb2.ScoreRequest())


@given(st.binary(min_size=1) | st.sampled_from([b"\r\n", b"\r\n--", b"--\r\n\r\n"]), st.text())
def test_a_form_keeps_every_byte_and_letter(content, text):
    request = parsed(("texts", f"a{text}"), ("image", content))
    assert (request.image.data, request.texts) == (content, [f"a{text}"])


def test_a_large_upload_stays_in_memory(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "/no/such/folder")
    assert len(parsed(("image", bytes(2**22))).image.data) == 2**22


@pytest.mark.parametrize(
    ("parts", "problem"),
    [
        ([], "image: is missing"),
        ([("image", "photo.jpg")], "image=@photo.jpg"),
        ([("image", b"a"), ("image", b"b")], "more than once"),
        ([("file", b"a")], "has a part 'file'; it takes image, "),
        ([("image", b"a"), ("targets", "{")], "targets: is not JSON"),
        ([("image", b"a"), ("texts", b"\xff")], "texts: is not UTF-8"),
        ([("image", b"a"), ("no_store", "maybe")], "neither true nor false"),
        ([("image", b"a"), ("no_store", "true"), ("no_store", "false")], "more than once"),
    ],
)
def test_a_bad_form_is_refused(parts, problem):
    with pytest.raises(InvalidInput, match=problem):
        parsed(("priority", "PRIORITY_BULK"), *parts)


def test_a_form_that_is_cut_short_or_too_large_is_refused():
    with pytest.raises(InvalidInput, match="ended before"):
        parsed(("image", b"a"), ("texts", "a long text"), cut=20)
    with pytest.raises(InvalidInput, match="not a multipart form"):
        from_form(bytearray(b"x"), "multipart/form-data", caption_pb2.ScoreRequest())
    lists = "[" + "[]," * 40_000 + "[]]"
    for parts in ([("texts", "a")] * 2600, [("targets", lists)] * 2, [("image", bytes(2**26 + 1))]):
        with pytest.raises(LimitExceeded):
            parsed(*parts)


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


@pytest.mark.parametrize(
    ("path", "kind"), [("", "text/html"), ("views/app.js", "javascript"), ("base.css", "text/css")]
)
def test_the_pages_files_come_with_their_type_and_policy(url, path, kind):
    with urlopen(url + path) as reply:
        assert kind in reply.headers["Content-Type"]
        assert "default-src 'self'" in reply.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("path", "status"), [("../app.py", 404), ("%2e%2e/app.py", 404), ("v1/caption", 405)]
)
def test_nothing_else_is_served_as_a_file(url, path, status):
    with pytest.raises(HTTPError) as refusal:
        urlopen(url + path)
    assert refusal.value.code == status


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
