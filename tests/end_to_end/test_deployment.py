"""The deployment files, as far as they can be checked with no container engine."""

import base64
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import redis
import yaml

from benchmarks.processes import free_port
from lookhere_cli.main import build_parser
from lookhere_eval.jobs.private_ray import private_environment
from tests.support.data import png
from tests.support.http import post
from tests.support.needs import ROOT, need_program, need_shared
from tests.support.processes import Running, assert_only_loopback
from tests.support.segmenter import SEGMENTER


def compose(*overrides):
    files = [word for name in ("docker-compose.yml", *overrides) for word in ("-f", name)]
    command = [need_program("docker-compose"), *files, "config", "--format", "json"]
    return json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)[
        "services"
    ]


@pytest.mark.parametrize(
    "overrides", [(), ("deploy/compose.gpu.yml", "deploy/compose.replicas.yml")]
)
def test_the_stack_is_private_and_checked(overrides):
    services = compose(*overrides)
    assert set(services) == {"redis", "captioner", "vqa", "web", "ray-head", "ray-worker"}
    for name, service in services.items():
        assert service["healthcheck"]["test"][0] == "CMD"
        assert [port["host_ip"] for port in service.get("ports", [])] == ["127.0.0.1"] * (
            name in ("captioner", "vqa", "web")
        )
        assert name == "redis" or service["image"] == "lookhere:0.1.0"
        if name.startswith("ray"):
            assert service["shm_size"]
            assert service["environment"]["RAY_AUTH_MODE"] == "token"
            assert "ray-token" in [each["source"] for each in service["volumes"]]
        if name in ("captioner", "vqa"):
            assert int(service["environment"]["OMP_NUM_THREADS"])
            assert int(service["deploy"]["resources"]["reservations"]["memory"]) >= 2**31
            assert "/models" in [each["target"] for each in service["volumes"]]
    assert (ROOT / services["captioner"]["build"]["dockerfile"]).exists()
    assert services["captioner"]["environment"]["LOOKHERE_DESCRIBE"] == "1"
    assert "allkeys-lru" in services["redis"]["command"]
    assert ("nvidia" in json.dumps(services["captioner"])) == bool(overrides)


def test_the_dockerfile_copies_what_exists_and_installs_torch_before_the_code():
    text = (ROOT / "deploy" / "Dockerfile").read_text()
    allowed = (ROOT / ".dockerignore").read_text().split()
    for line in re.findall(r"^COPY (.*)", text, re.M):
        for source in line.split()[:-1]:
            assert (ROOT / source).exists()
            assert f"!{source}" in allowed
    assert text.index("-r requirements.txt") < text.index("COPY src") < text.index("USER 1000")
    assert "ray_bootstrap_config.yaml" in text
    listing = re.search(r"python requirements.py ([\w ]+)>", text)[1].split()
    printed = subprocess.check_output(
        [sys.executable, "deploy/requirements.py", *listing], cwd=ROOT, text=True
    )
    assert {"torch", "ray[default]", "timm", "transformers"} <= {
        re.split("[<>=]", line)[0] for line in printed.split()
    }


@pytest.mark.slow
def test_the_stacks_own_commands_run_and_pass_their_health_checks(tiny, tmp_path):
    need_program("redis-server")
    services = compose()
    ports = {usual: str(free_port()) for usual in ("6379", "50051", "50052", "8000")}

    def local(text):
        text = re.sub(r"\b(redis|captioner|vqa)(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        return re.sub(r"\b\d{4,5}\b", lambda port: ports.get(port[0], port[0]), text)

    with ExitStack() as stack:
        for name in ("redis", "captioner", "vqa", "web"):
            service = services[name]
            environment = os.environ | {
                k: local(v) for k, v in service.get("environment", {}).items() if v
            }
            environment |= {
                "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
                "PYTHONPATH": f"{os.environ.get('PYTHONPATH', '')}:{ROOT}",
                "LOOKHERE_MODEL": str(tiny["captioner"]),
                "LOOKHERE_SEGMENTER": SEGMENTER,
                "LOOKHERE_VQA_MODEL": str(tiny["vqa"]),
                "LOOKHERE_PRECISION": "fp32",
                "LOOKHERE_METRICS_PORT": str(free_port()),
            }
            command = [
                *map(local, service["command"]),
                *(["--bind", "127.0.0.1"] * (name == "redis")),
            ]
            check = list(map(local, service["healthcheck"]["test"][1:]))

            def is_healthy(check=check, environment=environment):
                return subprocess.run(check, env=environment, capture_output=True).returncode == 0

            assert not is_healthy()
            running = stack.enter_context(
                Running(tmp_path / name, command, env=environment, cwd=tmp_path)
            )
            running.wait_for(is_healthy, name)
            assert_only_loopback([running.process])
        body = {"image": {"data": base64.b64encode(png()).decode()}, "question": "what is this"}
        status, reply = post(f"http://127.0.0.1:{ports['8000']}/v1/ask", body)
        assert (status, bool(reply["caption"])) == (200, True)
        body = {"image": body["image"], "regions": [{"point": {"x": 5, "y": 5}}]}
        reply = post(f"http://127.0.0.1:{ports['8000']}/v1/segment", body)[1]
        assert reply["results"][0]["mask"]["runs"]
        cache = redis.Redis("127.0.0.1", int(ports["6379"]))
        running.wait_for(lambda: cache.dbsize() == 2, "both models' features in Redis")


def manifests(name):
    return list(yaml.safe_load_all((ROOT / "deploy" / "kubernetes" / name).read_text()))


def test_the_kubernetes_example_is_valid_and_its_commands_parse():
    [job], resources = manifests("job.yaml"), manifests("services.yaml")
    cluster = job["spec"]["rayClusterSpec"]
    templates = [
        group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])
    ]
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, **each}
        for each in templates
    ]
    for resource in resources + pods:
        kubernetes_validate.validate(
            resource, kubernetes_validate.utils.latest_version(), strict=True
        )
    assert f'"ray=={cluster["rayVersion"]}"' in (ROOT / "pyproject.toml").read_text()
    specs = [each["spec"]["template"]["spec"] for each in resources if each["kind"] == "Deployment"]
    for model in (c for spec in specs for c in spec["containers"] if "command" in c):
        assert model["livenessProbe"]["grpc"] == model["startupProbe"]["grpc"]
        assert model["resources"]["requests"]["memory"]
        assert "OMP_NUM_THREADS" in [each["name"] for each in model["env"]]
    assert cluster["authOptions"] == {"mode": "token"}
    assert job["spec"]["backoffLimit"] > 0
    commands = [c["command"] for spec in specs for c in spec["containers"] if "command" in c]
    for command in (*commands, shlex.split(job["spec"]["entrypoint"])):
        assert build_parser().parse_args(command[1:]).run


def test_the_job_is_valid_under_kuberays_own_schema():
    definition = yaml.load(need_shared("schemas/ray.io_rayjobs.yaml").read_text(), yaml.CSafeLoader)
    [schema] = [v["schema"] for v in definition["spec"]["versions"] if v["name"] == "v1"]

    def closed(node):
        """Kubernetes drops an unknown field in silence."""
        if not isinstance(node, dict):
            return node
        shut = {"additionalProperties": False} if "properties" in node else {}
        return {key: closed(value) for key, value in node.items()} | shut

    validator = jsonschema.Draft4Validator(closed(schema["openAPIV3Schema"]))
    [job] = manifests("job.yaml")
    validator.validate(job)
    job["spec"]["rayClusterSpec"]["authOptions"] = {"mod": "token"}
    assert not validator.is_valid(job)


@pytest.mark.slow
def test_the_ray_head_makes_its_token_once(tmp_path):
    """Only the first half of its command, which starts nothing."""
    first = compose()["ray-head"]["command"][-1].split("&&")[0]
    environment = {k: v for k, v in (os.environ | private_environment(tmp_path)).items() if v}
    del environment["RAY_AUTH_TOKEN"]
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    tokens = set()
    for _ in range(2):
        subprocess.run(["sh", "-c", first], env=environment, check=True)
        tokens.add((tmp_path / ".ray" / "auth_token").read_text())
    assert [len(token) >= 32 for token in tokens] == [True]
