"""Builds the image, and uses the compose stack as docs/deployment.md says. `make test-image`."""

import json
import re

import pytest

from lookhere_eval.sample_data import write_sample_data
from tests.image.engine import Compose, EngineStack, has_engine
from tests.image.namespaces import NamespaceStack

PHOTO = "/data/images/coffee.png"


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    data, models = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("models")
    write_sample_data(data)
    for path in (data, models, *data.rglob("*")):
        path.chmod(0o755)  # the stack runs as another user
    # The other tests switch these two off. Here they have the defaults.
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("LOOKHERE_NAMER")
        patch.delenv("LOOKHERE_FINDER")
        return Compose(LOOKHERE_DATA=str(data), LOOKHERE_MODELS=str(models))


@pytest.fixture(scope="module")
def stack(compose, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    stack = EngineStack(compose) if has_engine() else NamespaceStack(compose, folder)
    stack.build()
    try:
        stack.up()
        yield stack
    finally:
        stack.down()


def output(stack, service, *command):
    done = stack.exec(service, *command)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wget(stack, url, *flags):
    """From the head, which is where a user's commands run."""
    return stack.exec("ray-head", "wget", "--tries=1", "-O-", *flags, url)


def bearer(stack):
    return f"--header=Authorization: Bearer {output(stack, 'web', 'cat', '/secrets/token').strip()}"


def test_no_service_runs_as_root(stack, compose):
    for name in compose.services():
        assert int(output(stack, name, "id", "-u")) > 0


def test_an_evaluation_runs_on_both_ray_nodes(stack):
    command = "lookhere", "evaluate", "/data", "--out", "/runs/first", "--crops", "0", "--brief"
    output(stack, "ray-head", *command, "--workers", "2", "--batch-size", "1")
    lines = output(stack, "ray-head", "cat", "/runs/first/records.jsonl").splitlines()
    records = [json.loads(line) for line in lines]
    assert not [each for each in records if each["kind"] == "error"]
    assert "rocket" in {each.get("name") for each in records}
    assert any(each.get("prediction") for each in records)
    assert "<table" in output(stack, "ray-head", "cat", "/runs/first/report.html")
    actors = json.loads(output(stack, "ray-head", "ray", "list", "actors", "--format", "json"))
    assert len({each["node_id"] for each in actors}) == 2


def test_a_job_can_be_submitted(stack):
    command = "lookhere", "annotate", "/data", "--out", "/runs/job.jsonl", "--limit", "1"
    output(stack, "ray-head", "ray", "job", "submit", "--", *command)
    assert json.loads(output(stack, "ray-head", "head", "-1", "/runs/job.jsonl"))["caption"]


def test_every_role_answers(stack):
    def said(*words):
        return output(stack, "ray-head", "lookhere", *words)

    assert "cup" in said("describe", PHOTO)
    assert "spoon" in said("find", PHOTO, "a spoon")
    assert "coffee" in said("ask", PHOTO, "What is in the cup?")
    assert "cup" in said("caption", PHOTO, "--box", "170,20,240,290", "--labels", "cup,car")


def test_every_door_asks_for_its_token(stack):
    for words in (("caption", PHOTO), ("ask", PHOTO, "What is this?")):
        refused = stack.exec("ray-head", "env", "-u", "LOOKHERE_TOKEN_FILE", "lookhere", *words)
        assert refused.returncode != 0
        assert "token" in refused.stderr
    for url in ("http://web:8000/v1/info", "http://captioner:9090/metrics"):
        assert "401 Unauthorized" in wget(stack, url).stderr
        assert wget(stack, url, bearer(stack)).returncode == 0
    assert "401 Unauthorized" in wget(stack, "http://127.0.0.1:8265/api/jobs/").stderr


def test_the_models_stay_within_their_reservations(stack, compose, capsys):
    """After the tests above, which have loaded every model."""
    for name in ("captioner", "vqa"):
        statuses = output(stack, name, "sh", "-c", "cat /proc/[0-9]*/status")
        peak = 1024 * max(map(int, re.findall(r"VmHWM:\s+(\d+)", statuses)))
        with capsys.disabled():
            print(f"\n{name}: {peak / 1e9:.2f} GB at its peak")
        reserved = compose.services()[name]["deploy"]["resources"]["reservations"]["memory"]
        assert 1e9 < peak < int(reserved)


def test_a_restarted_captioner_keeps_its_token_and_finds_its_features_in_redis(stack):
    command = "lookhere", "caption", PHOTO, "--box", "170,20,240,290"
    before, token = output(stack, "ray-head", *command), bearer(stack)
    stack.restart("captioner")
    assert output(stack, "ray-head", *command) == before
    metrics = wget(stack, "http://captioner:9090/metrics", token).stdout
    assert re.search(r'^lookhere_features_total{.*source="redis".*} [1-9]', metrics, re.M)
