"""The deployment files, as far as they can be checked with no container engine."""

import base64
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import redis
import yaml

from benchmarks.processes import free_port
from lookhere import Client, Unauthenticated
from lookhere_cli.main import build_parser
from lookhere_cli.serve import access_for
from lookhere_eval.jobs.private_ray import private_environment
from tests.support.data import png
from tests.support.http import post
from tests.support.needs import ROOT, need_program, need_shared
from tests.support.processes import Running, assert_only_loopback
from tests.support.segmenter import SEGMENTER

SCRIPTS = f"{Path(sys.executable).parent}:{os.environ['PATH']}"


def compose(*overrides, **variables):
    """The services, as `up` would start them with only these variables set."""
    command = [need_program("docker-compose"), "--env-file", os.devnull]
    for name in ("docker-compose.yml", *overrides):
        command += ["-f", name]
    command += ["config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=variables))["services"]


@pytest.mark.parametrize(
    "overrides", [(), ("deploy/compose.gpu.yml", "deploy/compose.replicas.yml")]
)
def test_the_stack_is_private_and_checked(overrides):
    services = compose(*overrides)
    services.pop("gpu-check", None)
    assert set(services) == {"redis", "captioner", "vqa", "web", "ray-head", "ray-worker"}
    for name, service in services.items():
        assert service["healthcheck"]["test"][0] == "CMD"
        assert [port["host_ip"] for port in service.get("ports", [])] == ["127.0.0.1"] * (
            name in ("captioner", "vqa", "web")
        )
        assert name == "redis" or service["image"] == "lookhere:0.1.0"
        if name != "redis":
            mounts = {volume["target"]: volume["source"] for volume in service["volumes"]}
            assert (
                mounts[os.path.dirname(service["environment"]["LOOKHERE_TOKEN_FILE"])] == "secrets"
            )
        if name.startswith("ray"):
            assert service["shm_size"]
            assert service["environment"]["RAY_AUTH_MODE"] == "token"
            assert "ray-token" in mounts.values()
        if name in ("captioner", "vqa"):
            assert int(service["environment"]["OMP_NUM_THREADS"])
            assert int(service["deploy"]["resources"]["reservations"]["memory"]) >= 2**31
            assert "/models" in mounts
    assert (ROOT / services["captioner"]["build"]["dockerfile"]).exists()
    assert services["captioner"]["environment"]["LOOKHERE_DESCRIBE"] == "1"
    assert "allkeys-lru" in services["redis"]["command"]
    assert services["redis"]["network_mode"] == "none"
    sharing = {
        name for name in services for v in services[name]["volumes"] if "redis" in v.values()
    }
    assert sharing == {"redis", "captioner", "vqa"}
    assert ("nvidia" in json.dumps(services["captioner"])) == bool(overrides)


def test_the_second_looks_variables_reach_the_captioner():
    chosen = {"LOOKHERE_NAMER": "/models/siglip", "LOOKHERE_NOUNS": "/models/nouns.txt"}
    assert compose(**chosen)["captioner"]["environment"].items() >= chosen.items()
    assert not any(map(compose()["captioner"]["environment"].get, chosen))


@pytest.mark.parametrize("name", ["captioner", "vqa", "web"])
def test_a_users_token_wins_and_an_up_without_it_leaves_the_stack_closed(
    name, tmp_path, monkeypatch
):
    def token_of(service):
        for variable, value in service["environment"].items():
            monkeypatch.setenv(variable, value or "")
        words = [word.replace("/secrets", str(tmp_path)) for word in service["command"][1:]]
        return access_for(build_parser().parse_args(words)).token

    assert token_of(compose(LOOKHERE_TOKEN="mine")[name]) == "mine"
    assert token_of(compose()[name]) == (tmp_path / "token").read_text().strip()


@pytest.mark.slow
def test_a_gpu_that_cannot_be_used_stops_the_stack_once_and_says_why():
    services = compose("deploy/compose.gpu.yml")
    for name in ("captioner", "vqa"):
        waits_for = services[name]["depends_on"]
        assert set(waits_for) == {"redis", "gpu-check"}
        assert waits_for["gpu-check"]["condition"] == "service_completed_successfully"
    check = services["gpu-check"]
    assert (check["restart"], check["image"]) == ("no", services["captioner"]["image"])
    environment = os.environ | {"PATH": SCRIPTS, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(check["command"], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search("cannot use the GPU: .+\n.*driver 580.*TORCH_BUILD", done.stderr)


@pytest.mark.parametrize(
    ("overrides", "variables", "fetch"),
    [
        ((), {}, "--torch-backend cpu"),
        (("deploy/compose.gpu.yml",), {}, None),  # PyPI's then comes with the other requirements
        (("deploy/compose.gpu.yml",), {"TORCH_BUILD": "cu126"}, "--torch-backend cu126"),
        ((), {"TORCH_INDEX": "file:///wheels"}, "--index-url file:///wheels"),
    ],
)
def test_only_the_gpu_override_asks_for_cuda(overrides, variables, fetch):
    """Runs the Dockerfile's step for torch, with installers that only say what they were told."""
    dockerfile = (ROOT / "deploy" / "Dockerfile").read_text().replace("\\\n", " ")
    assert "ARG TORCH_BUILD=cpu" in dockerfile
    arguments = compose(*overrides, **variables)["captioner"]["build"]["args"]
    step = re.search(r"^RUN (if .*)", dockerfile, re.M)[1]
    script = f'pip() {{ echo "$@"; }}; uv() {{ echo "$@"; }}; {step}'
    told = subprocess.check_output(["/bin/sh", "-ec", script], env=arguments, text=True)
    assert f"{fetch} torch torchvision" in told if fetch else not told


def test_the_image_gets_what_the_package_and_the_stack_need(tmp_path):
    """Holds the Dockerfile to the files that it depends on, and runs its list of requirements."""
    dockerfile = (ROOT / "deploy" / "Dockerfile").read_text()
    in_context = (ROOT / ".dockerignore").read_text().split()
    for line in re.findall(r"^COPY (.*)", dockerfile, re.M):
        *sources, target = line.split()
        for source in sources:
            assert f"!{source}" in in_context
            copy = tmp_path / target / Path(source).name if target == "./" else tmp_path / target
            copy.symlink_to(ROOT / source)
            assert copy.exists()
    settings = tomllib.loads((tmp_path / "pyproject.toml").read_text())
    packages = settings["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    for needed in (*packages, settings["project"]["readme"]):
        assert (tmp_path / needed).exists()

    listing = re.search(r"RUN python (requirements\.py [\w ]+)>", dockerfile)[1].split()
    printed = subprocess.check_output([sys.executable, *listing], cwd=tmp_path, text=True)
    assert set(printed.splitlines()) > set(settings["project"]["dependencies"])

    # A new volume takes the owner of the image's folder, or else root, who alone could write.
    owned = re.search(r"install -d -o lookhere -g lookhere (.*)", dockerfile)[1].split()
    services = compose()
    del services["redis"]  # its image is not ours
    for service in services.values():
        for volume in service["volumes"]:
            assert volume.get("read_only") or volume["target"] in owned


@pytest.mark.slow
def test_the_stacks_own_commands_run_and_pass_their_health_checks(tiny, tmp_path):
    need_program("redis-server")
    services = compose()
    ports = {usual: str(free_port()) for usual in ("50051", "50052", "8000")}

    def local(text):
        text = re.sub(r"\b(captioner|vqa)(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        text = re.sub(r"\b\d{4,5}\b", lambda port: ports.get(port[0], port[0]), text)
        return re.sub(r"/(secrets|redis|data)(?=/)", str(tmp_path), text)

    def environment_of(service):
        environment = os.environ | {"PATH": SCRIPTS}
        for variable, value in service.get("environment", {}).items():
            if value:
                environment[variable] = local(value)
        return environment

    with ExitStack() as stack:
        for name in ("redis", "captioner", "vqa", "web"):
            service = services[name]
            environment = environment_of(service) | {
                "PYTHONPATH": f"{os.environ.get('PYTHONPATH', '')}:{ROOT}",
                "LOOKHERE_MODEL": str(tiny["captioner"]),
                "LOOKHERE_SEGMENTER": SEGMENTER,
                "LOOKHERE_VQA_MODEL": str(tiny["vqa"]),
                "LOOKHERE_PRECISION": "fp32",
                "LOOKHERE_METRICS_PORT": str(free_port()),
            }
            command = list(map(local, service["command"]))
            check = list(map(local, service["healthcheck"]["test"][1:]))

            def is_healthy(check=check, environment=environment):
                return subprocess.run(check, env=environment, capture_output=True).returncode == 0

            assert not is_healthy()
            running = stack.enter_context(
                Running(tmp_path / name, command, env=environment, cwd=tmp_path)
            )
            running.wait_for(is_healthy, name)
            if name == "redis":
                assert not running.process.net_connections("inet")
            else:
                assert_only_loopback([running.process])
        web, token = f"http://127.0.0.1:{ports['8000']}", (tmp_path / "token").read_text().strip()
        body = {"image": {"data": base64.b64encode(png()).decode()}, "question": "what is this"}
        assert post(f"{web}/v1/ask", body)[0] == 401
        for port in ("50051", "50052"):
            with Client(f"127.0.0.1:{ports[port]}") as client, pytest.raises(Unauthenticated):
                client.caption(png())
        status, reply = post(f"{web}/v1/ask", body, token)
        assert (status, bool(reply["answer"])) == (200, True)
        # As `docker compose exec ray-head` would: with the container's variables and no flag.
        (tmp_path / "a.png").write_bytes(png())
        command = ["lookhere", "caption", tmp_path / "a.png"]
        assert subprocess.check_output(command, env=environment_of(services["ray-head"])).strip()
        body = {"image": body["image"], "regions": [{"point": {"x": 5, "y": 5}}]}
        reply = post(f"{web}/v1/segment", body, token)[1]
        assert reply["results"][0]["mask"]["runs"]
        cache = redis.Redis(unix_socket_path=str(tmp_path / "redis.sock"))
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


def test_no_kubernetes_service_starts_without_its_secret(monkeypatch):
    pods = {}
    for resource in manifests("services.yaml"):
        if resource["kind"] == "Deployment":
            [container] = resource["spec"]["template"]["spec"]["containers"]
            pods[container["name"]] = container

    def variables_of(container):
        """As the kubelet fills them in, if each key of the secret holds "secret-KEY"."""
        variables = {}
        for entry in container["env"]:
            if reference := entry.get("valueFrom", {}).get("secretKeyRef"):
                assert not reference.get("optional")
                variables[entry["name"]] = f"secret-{reference['key']}"
            elif "value" in entry:
                variables[entry["name"]] = expanded(entry["value"], variables)
        return variables

    def expanded(text, variables):
        return re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], text)

    flags = pods["redis"]["args"]
    password = expanded(flags[flags.index("--requirepass") + 1], variables_of(pods["redis"]))
    assert password == "secret-REDIS_PASSWORD"
    for name in ("captioner", "vqa"):
        for variable, value in variables_of(pods[name]).items():
            monkeypatch.setenv(variable, value)
        arguments = build_parser().parse_args(pods[name]["command"][1:])
        assert access_for(arguments).token == "secret-LOOKHERE_TOKEN"
        assert redis.connection.parse_url(arguments.redis)["password"] == password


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
    environment["PATH"] = SCRIPTS
    tokens = set()
    for _ in range(2):
        subprocess.run(["sh", "-c", first], env=environment, check=True)
        tokens.add((tmp_path / ".ray" / "auth_token").read_text())
    assert [len(token) >= 32 for token in tokens] == [True]
