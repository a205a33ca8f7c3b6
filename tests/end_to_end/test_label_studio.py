"""The ML backend and the exported tasks, against a real Label Studio and a stand-in."""

import base64
import json
import os
import subprocess
from contextlib import suppress
from urllib.request import urlopen

import pytest
import requests

from benchmarks.processes import free_port, served
from lookhere import Box
from tests.support.data import png
from tests.support.http import post
from tests.support.needs import ROOT, lacking
from tests.support.processes import Running, assert_only_loopback
from tests.support.studio import stand_in

pytestmark = pytest.mark.slow

TOOLS = ROOT / ".tools" / "label-studio" / "bin"
CONFIG = ROOT / "deploy" / "label-studio.xml"
DOG = {"x": 0, "y": 0, "width": 50, "height": 100 * 100 / 120, "rotation": 0}
# No usage reports, error reports, update checks or remote feature flags.
OFFLINE = {
    "COLLECT_ANALYTICS": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "LATEST_VERSION_CHECK": "false",
    "FEATURE_FLAGS_OFFLINE": "true",
}
# Its settings for a model, and the webhook that it adds for one, on loopback.
LOCAL_MODEL = {"ML_BLOCK_LOCAL_IP": "false", "SSRF_PROTECTION_ENABLED": "false"}
SDK_CHECK = """
import json, sys
from label_studio_sdk.label_interface import LabelInterface
interface = LabelInterface(open(sys.argv[1]).read())
for task in json.load(open(sys.argv[2])):
    [prediction] = task.pop("predictions")  # validate_task raises a TypeError on them
    print(interface.validate_task(task), interface.validate_prediction(prediction))
"""


def context(value):
    return {"result": [{"type": "rectangle", "from_name": "box", "value": value}]}


def tool(name):
    return TOOLS / name if (TOOLS / "label-studio").exists() else lacking("run `make label-studio`")


@pytest.fixture
def backend(host, teachable, adapter, address):
    services = ("--captioner", host(captioner=teachable, adapter=adapter), "--vqa", address)
    return lambda *flags: served(
        "web", *services, "--token", "sesame", "--label-studio-url", *flags
    )


def test_images_are_fetched_from_the_configured_address_only(backend):
    with (
        stand_in() as (url, seen),
        stand_in() as (other, elsewhere),
        backend(url, "--label-studio-token", "abc") as web,
    ):

        def predict(image, value=DOG, password="sesame"):
            body = {"tasks": [{"data": {"image": image}}], "params": {"context": context(value)}}
            basic = f"Basic {base64.b64encode(f'u:{password}'.encode()).decode()}"
            return post(f"http://{web.address}/label-studio/predict", body, Authorization=basic)

        turned = {
            "x": 50,
            "y": 0,
            "width": 100 * 100 / 160,
            "height": 100 * 80 / 120,
            "rotation": 90,
        }
        status, reply = predict("/data/upload/1/é b.png", turned)
        assert (status, seen) == (200, [("/data/upload/1/%C3%A9%20b.png", "Token abc")])
        assert reply["results"][0]["result"][0]["value"] == pytest.approx(DOG, abs=1e-6)
        assert predict(f"{other}/data/upload/1/a.png")[0] == 400
        assert (predict("/a.png", password="wrong")[0], predict("/a.png", {"x": "1"})[0]) == (
            401,
            400,
        )
    assert (elsewhere, [path for path, _ in seen[1:]]) == ([], ["/a.png"])


def test_the_sdk_accepts_exported_tasks(cli, address, dataset, tmp_path):
    lines, out = tmp_path / "l.jsonl", tmp_path / "tasks.json"
    cli("annotate", dataset, "--out", lines, "--captioner", address, "--workers", 0, "--limit", 2)
    cli("export", lines, "--format", "label-studio", "--out", out)
    tasks = json.loads(out.read_text())
    tasks[1]["predictions"][0]["result"][0]["from_name"] = "wrong"  # so the check can fail
    out.write_text(json.dumps(tasks))
    printed = subprocess.check_output([tool("python"), "-c", SDK_CHECK, CONFIG, out], text=True)
    assert printed.splitlines() == ["True True", "True False"]


def test_a_box_drawn_in_label_studio_comes_back_named(backend, naming, tmp_path):
    port, account = free_port(), {"email": "test@example.com", "password": "long-enough-1"}
    url = f"http://127.0.0.1:{port}"
    command = [
        tool("label-studio"),
        "start",
        "--no-browser",
        "--internal-host",
        "127.0.0.1",
        "--port",
        port,
    ]
    command += [
        "--data-dir",
        tmp_path,
        "--username",
        account["email"],
        "--password",
        account["password"],
    ]
    settings = os.environ | OFFLINE | LOCAL_MODEL | {"HOME": str(tmp_path)}

    def is_up():
        with suppress(OSError), urlopen(f"{url}/health"):
            return True

    with Running(tmp_path / "log", command, env=settings) as studio, requests.Session() as session:
        studio.wait_for(is_up, "Label Studio", seconds=600)
        session.get(f"{url}/user/login/")
        session.post(
            f"{url}/user/login/", account | {"csrfmiddlewaretoken": session.cookies["csrftoken"]}
        )

        def api(path, **given):
            reply = session.post(
                f"{url}/api/{path}", headers={"X-CSRFToken": session.cookies["csrftoken"]}, **given
            )
            assert reply.ok, reply.text
            return reply.json()

        project = api("projects/", json={"title": "test", "label_config": CONFIG.read_text()})["id"]
        [task] = api(
            f"projects/{project}/import?return_task_ids=true", files={"file": ("a.png", png(1))}
        )["task_ids"]
        with backend(url, "--label-studio-token", api("token/")["token"]) as web:
            model = {
                "project": project,
                "url": f"http://{web.address}/label-studio",
                "is_interactive": True,
            }
            model |= {
                "auth_method": "BASIC_AUTH",
                "basic_auth_user": "u",
                "basic_auth_pass": "sesame",
            }
            connected = api("ml/", json=model)
            drawn = {"task": task, "context": context(DOG)}
            reply = api(f"ml/{connected['id']}/interactive-annotating", json=drawn)
        assert_only_loopback([studio.process, *studio.descendants()])
    _, name, caption = reply["data"]["result"]
    [expected] = naming.caption(png(1), [Box(0, 0, 80, 100)])
    assert (name["value"]["text"], caption["value"]["text"]) == (["dog"], [expected.text])
