"""Where Label Studio's token goes, and how long a fetch may take."""

import asyncio
import base64
import json
import posixpath
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.processes import free_port, served
from lookhere import InvalidInput, Unavailable
from lookhere_services.web.label_studio_images import LabelStudio, open_session
from tests.support.data import png
from tests.support.http import post
from tests.support.processes import wait_until
from tests.support.studio import stand_in


def fetched(studio, *addresses):
    async def fetch():
        async with open_session() as session:
            return [await studio.image(session, address, lambda _: None) for address in addresses]

    return asyncio.run(fetch())


@pytest.fixture
def server():
    with stand_in() as running:
        yield running


@pytest.mark.parametrize("prefix", ["", "/ls"])
def test_every_kind_of_image_address_gets_the_token(server, prefix):
    url, seen = server
    paths = [
        f"{prefix}/data/upload/7/1a2b-my_dog.v2.png",
        f"{prefix}/data/local-files/?d=pets/a%20%26%2Bb.png",
        f"{prefix}/storage-data/uploaded/?filepath=upload/7/a.png",
        f"{prefix}/tasks/3/resolve/?fileuri=czM6Ly9h",
        f"{prefix}/projects/3/presign/?fileuri=czM6Ly9h",
    ]
    addresses = [*paths, url + paths[0]]
    assert fetched(LabelStudio(url + prefix, "abc"), *addresses) == [png(1)] * 6
    assert seen == [(path, "Token abc") for path in [*paths, paths[0]]]


def test_other_paths_get_no_credentials(server):
    url, seen = server
    others = ["/static/a.png", "/api/users/", "/data/export/1.json", "/data/upload/%252e%252e/a"]
    fetched(LabelStudio(url, "a.b.c"), "/data/upload/1/a.png", *others)
    assert seen[:2] == [("/api/token/refresh", None), ("/data/upload/1/a.png", "Bearer short")]
    assert seen[2:] == [(path, None) for path in others]


def test_addresses_outside_the_url_are_not_fetched(server):
    url, seen = server
    with stand_in() as (other, elsewhere):
        for address in (
            "/data/upload/1/a.png",
            "/ls2/data/upload/1/a.png",
            "/ls/data/upload/../../api/users",
            "/ls/data/upload/%2e%2E/%2e%2e/api/users",
            "/ls/data/upload/1%2f..%2f..%2f..%2fapi",
            "/ls/data/upload/..;/api",
            "/ls/data/upload/1\\..\\..\\api",
            f"{url}/ls/../data/upload/1/a.png",
            f"{other}/ls/data/upload/1/a.png",
            f"{other.removeprefix('http:')}/ls/data/upload/1/a.png",
            f"{url}@{other.removeprefix('http://')}/ls/data/upload/1/a.png",
            "/ls/data/upload/\ud800",
            "http://[/ls",
            "file:///ls/a",
        ):
            with pytest.raises(InvalidInput, match="image: is not"):
                fetched(LabelStudio(f"{url}/ls", "a.b.c"), address)
    assert seen == elsewhere == []


def test_no_spelling_takes_the_token_out_of_the_uploads(server):
    url, seen = server
    pieces = [
        "a",
        "api",
        ".",
        "..",
        "%2e",
        "%252e",
        "/",
        "%2f",
        "%252f",
        "\\",
        ";",
        "%3f",
        "#",
        "\n",
    ]

    @settings(derandomize=True, max_examples=150, deadline=None)
    @given(st.lists(st.sampled_from(pieces), max_size=8))
    def fetch(parts):
        with suppress(InvalidInput):
            fetched(LabelStudio(f"{url}/ls", "abc"), "/ls/data/upload/" + "".join(parts))

    fetch()
    with_token = [path for path, credentials in seen if credentials]
    assert with_token
    for path in with_token:
        as_a_lax_proxy_reads_it = unquote(unquote(path)).replace("\\", "/").replace(";", "/")
        assert posixpath.normpath(as_a_lax_proxy_reads_it).startswith("/ls/data/upload/")


def test_a_redirect_is_not_followed(server):
    url, seen = server
    with pytest.raises(InvalidInput, match="redirects are not followed"):
        fetched(LabelStudio(url, "abc"), "/data/upload/1/moved")
    assert len(seen) == 1


@pytest.mark.parametrize("reply", [b"<html>", b"[]", b"{}", b'{"access": 1}', b'{"access": "\\n"}'])
def test_a_refresh_that_gives_no_token_is_named(reply):
    with stand_in(reply) as (url, _), pytest.raises(Unavailable, match="gave no access token"):
        fetched(LabelStudio(url, "a.b.c"), "/data/upload/1/a.png")


def test_the_deadline_covers_the_whole_fetch(server):
    with pytest.raises(Unavailable, match=r"within 0\.3 s"):
        fetched(LabelStudio(server[0], seconds=0.3), "/data/upload/1/slow")


def test_a_label_studio_that_is_away_is_named():
    with pytest.raises(Unavailable, match="cannot reach Label Studio"):
        fetched(LabelStudio(f"http://127.0.0.1:{free_port()}"), "/a.png")


def test_slow_fetches_hold_no_thread(server):
    url, seen = server
    away = f"127.0.0.1:{free_port()}"
    task = {
        "tasks": [{"data": {"image": "/data/upload/1/slow"}}],
        "params": {"context": {"result": [{"type": "rectangle", "value": {}}]}},
    }
    flags = "--captioner", away, "--vqa", away, "--label-studio-url", url
    with served("web", *flags) as web, ExitStack() as callers:
        for count in range(1, 41):  # Python's shared pool never has more than 32 threads
            caller = callers.enter_context(closing(HTTPConnection(web.address)))
            headers = {"Content-Type": "application/json"}
            caller.request("POST", "/label-studio/predict", json.dumps(task), headers)
            wait_until(lambda count=count: len(seen) == count, "the fetch to begin")
        body = {"data": base64.b64encode(png()).decode()}
        assert post(f"http://{web.address}/v1/preview", body)[0] == 200
        assert "UNAVAILABLE" not in web.log.read_text()  # none had to time out first
