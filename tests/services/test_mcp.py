"""`lookhere serve mcp`, as a process of its own, through the SDK's client."""

import asyncio
import json
import os
import signal
import subprocess

import mcp
import pytest

from benchmarks.processes import LOOKHERE, free_port
from lookhere import Box, Client, InvalidInput, LimitExceeded, Point
from lookhere.records import caption_record
from lookhere.searches import found_record
from lookhere_services.agents import folders as folders_module
from lookhere_services.agents.folders import Folders
from tests.support.data import SIZE, png
from tests.support.needs import ROOT
from tests.support.processes import Running, hosted, wait_until
from tests.support.segmenter import NAMER, SEGMENTER


@pytest.fixture
def photos(tmp_path):
    """Beside it are a file and a folder that may not be read."""
    for name in ("photos/trip/a.png", "photos-private/a.png", "outside.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(png(len(name)))
    (tmp_path / "photos" / "notes.txt").write_text("no image")
    return tmp_path / "photos"


@pytest.fixture(scope="module")
def services(tiny, tiny_owl):
    with hosted(NAMER, tiny["vqa"], segmenter=SEGMENTER, finder=tiny_owl) as address:
        yield address


def in_a_session(work, *flags):
    command, *words = map(str, [*LOOKHERE, "serve", "mcp", *flags])
    server = mcp.StdioServerParameters(command=command, args=words, env=dict(os.environ), cwd=ROOT)

    async def session():
        async with mcp.Client(server, read_timeout_seconds=120) as client:
            return await work(client)

    return asyncio.run(session())


def without_mask(record):
    return {key: value for key, value in record.items() if key != "segmentation"}


def test_the_tools_give_what_the_client_does_and_say_what_is_wrong(services, photos):
    path, box = photos / "trip" / "a.png", [5, 5, 70, 60]
    with Client(services, services) as client:
        described = client.describe(path).record()
        captions = client.caption(path, [Box(*box), Point(99, 30)])
        found = client.find(path, ["dog"], min_score=0, max_regions=3)
        answer = client.ask(path, "what is this", regions=[Box(*box)]).record()
    assert described["regions"]
    assert len(found) == 3
    described["regions"] = list(map(without_mask, described["regions"]))
    good = [
        ("describe", {}, described),
        (
            "caption",
            {"boxes": [box], "points": [[99, 30]]},
            {"captions": list(map(caption_record, captions))},
        ),
        (
            "find",
            {"texts": ["dog"], "min_score": 0, "max_regions": 3},
            {"regions": [found_record(each, SIZE) for each in found]},
        ),
        ("ask", {"question": "what is this", "box": box}, without_mask(answer)),
    ]
    bad = [
        ("caption", {"box": box}, "takes image, boxes, points, labels, and not 'box'"),
        ("caption", {"boxes": [[0.1, 0.1, 0.5, 0.5]]}, "looks like fractions"),
        ("caption", {"boxes": [[1, 2, 3]]}, "at least 4"),
        ("caption", {"boxes": [[9000, 2, 30, 30]]}, "outside"),
        ("caption", {"image": "notes.txt"}, "known format"),
        ("find", {"texts": []}, "say what to look for"),
        ("ask", {"question": " "}, "empty"),
        *((name, given | {"image": "../outside.png"}, "no file within") for name, given, _ in good),
    ]

    async def work(client):
        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == [name for name, _, _ in good]
        assert all(tool.description and tool.annotations.read_only_hint for tool in tools)
        assert str(photos) in client.instructions
        for name, given, problem in bad:
            result = await client.call_tool(name, {"image": str(path), **given})
            assert result.is_error
            assert problem in result.content[0].text
        for name, given, expected in good:
            result = await client.call_tool(name, {"image": "trip/a.png", **given})
            expected = json.loads(json.dumps({"width": SIZE[0], "height": SIZE[1], **expected}))
            assert result.structured_content == json.loads(result.content[0].text) == expected

    in_a_session(work, "--folder", photos, "--captioner", services, "--vqa", services)


@pytest.mark.slow
def test_it_answers_the_host_while_its_own_models_load(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_LOADED", str(tmp_path / "loaded"))

    async def work(client):
        waiting = asyncio.create_task(client.call_tool("caption", {"image": "trip/a.png"}))
        assert len((await client.list_tools()).tools) == 4
        assert not waiting.done()
        (tmp_path / "loaded").touch()
        return (await waiting).structured_content

    models = "--model", "tests.support.slow_start:SlowToStart"
    models += "--vqa-model", "tests.evaluation.echo:EchoAnswerer"
    assert in_a_session(work, "--folder", photos, *models)["captions"][0]["text"]


@pytest.mark.parametrize("ending", ["stdin", "signal"])
def test_it_ends_cleanly(photos, tmp_path, ending):
    away = f"127.0.0.1:{free_port()}"
    command = [*LOOKHERE, "serve", "mcp", "--folder", photos, "--captioner", away, "--vqa", away]
    with Running(tmp_path / "log", command, stdin=subprocess.PIPE) as server:
        server.process.stdin.write(b'{"jsonrpc": "2.0", "id": 7, "method": "ping"}\n')
        server.process.stdin.flush()
        wait_until(lambda: '"id":7' in server.log.read_text(), "a reply")
        if ending == "signal":
            server.process.terminate()
        else:
            server.process.stdin.close()
        assert "Traceback" not in server.finish(128 + signal.SIGTERM if ending == "signal" else 0)


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (("mcp",), "give --folder"),
        (("mcp", "--folder", ""), "is empty"),
        (("mcp", "--folder", "README.md"), "is no folder"),
        (("mcp", "--folder", ".", "--port", "80"), "stdin and stdout"),
        (("web", "--folder", "."), "for `serve mcp`"),
    ],
)
def test_flags_that_cannot_apply_are_refused(cli, words, problem):
    code, _, logged = cli("serve", *words)
    assert code == 2
    assert problem in logged


def test_only_files_under_the_folders_are_read(photos, tmp_path):
    (photos / "same.png").symlink_to("trip/a.png")
    (photos / "out.png").symlink_to(tmp_path / "outside.png")
    (photos / "private").symlink_to(tmp_path / "photos-private")
    (photos / "loop").symlink_to("loop")
    (tmp_path / "shortcut").symlink_to(photos)
    os.mkfifo(photos / "pipe")
    folders = Folders([tmp_path / "shortcut"])
    for name in ("trip/a.png", "same.png", photos / "same.png", tmp_path / "shortcut/same.png"):
        assert folders.read(str(name)) == (photos / "trip" / "a.png").read_bytes()
    refused = ["../outside.png", "../absent.png", "out.png", "private/a.png", "pipe", "loop"]
    refused += ["", "trip", str(tmp_path / "photos-private" / "a.png")]
    for name in refused:
        with pytest.raises(InvalidInput, match="no file within the folders"):
            folders.read(name)
    for name in ("a\0.png", "a" * 5000, "\ud800"):
        with pytest.raises(InvalidInput):
            folders.read(name)


def test_a_link_that_appears_after_the_check_is_not_followed(photos, tmp_path, monkeypatch):
    def swapped_first(*place, opened=folders_module._opened):
        (photos / "trip").rename(photos / "old")
        (photos / "trip").symlink_to(tmp_path / "photos-private")
        return opened(*place)

    monkeypatch.setattr(folders_module, "_opened", swapped_first)
    with pytest.raises(InvalidInput, match="cannot read"):
        Folders([photos]).read("trip/a.png")


def test_a_name_in_two_folders_or_a_huge_file_is_refused(photos, tmp_path):
    folders = Folders([photos / "trip", tmp_path / "photos-private", photos])
    assert folders.read("trip/a.png")
    with pytest.raises(InvalidInput, match="say which"):
        folders.read("a.png")
    with (photos / "huge.png").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(LimitExceeded):
        folders.read("huge.png")
