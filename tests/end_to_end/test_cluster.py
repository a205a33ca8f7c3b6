"""The evaluator and `annotate` on a real Ray of two nodes."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from benchmarks.processes import LOOKHERE, free_port
from lookhere_eval.jobs.private_ray import private_environment
from tests.support.processes import Running, assert_only_loopback

pytestmark = pytest.mark.slow


@contextmanager
def two_nodes(log, dashboard_port=0):
    with tempfile.TemporaryDirectory(prefix="lh-", ignore_cleanup_errors=True) as home:
        merged = os.environ | private_environment(Path(home))
        environment = {name: value for name, value in merged.items() if value is not None}
        command = [sys.executable, "-m", "tests.support.cluster", dashboard_port]
        with Running(log, command, env=environment, stdin=subprocess.PIPE) as running:
            running.wait_for(lambda: '"raylets"' in log.read_text(), "the cluster")
            [line] = [line for line in log.read_text().splitlines() if '"raylets"' in line]
            yield SimpleNamespace(running=running, environment=environment, **json.loads(line))
            running.descendants()
            running.process.stdin.close()
            running.finish()


def workers_by_node(cluster, service):
    """How many of each node's processes are connected to the service."""
    port = int(service.rpartition(":")[2])

    def is_connected(process):
        with suppress(psutil.NoSuchProcess):
            return any(each.raddr and each.raddr.port == port for each in process.net_connections())
        return False

    return [sum(map(is_connected, psutil.Process(raylet).children())) for raylet in cluster.raylets]


def test_work_lands_on_both_nodes_and_outlives_the_second(runs, host, gate, tmp_path):
    captioner = host(captioner=gate.model)
    with two_nodes(tmp_path / "cluster.log") as cluster:

        def is_even():
            return workers_by_node(cluster, captioner) == [2, 2]

        joining = ("--ray", cluster.address, "--workers", 4, "--batch-size", 1)
        gate.hold()
        command = [
            *LOOKHERE,
            "annotate",
            runs.data,
            "--out",
            tmp_path / "o.jsonl",
            "--captioner",
            captioner,
        ]
        with Running(tmp_path / "log", [*command, *joining], env=cluster.environment) as driver:
            driver.wait_for(is_even, "two workers on each node")
            gate.allow()
            assert "90 captioned + 0 errors" in driver.finish()
        with runs.start_and_hold(captioner, *joining, env=cluster.environment) as driver:
            driver.wait_for(is_even, "two workers on each node")
            assert_only_loopback([driver.process, *cluster.running.descendants()])
            cluster.running.process.stdin.write(b"kill\n")
            cluster.running.process.stdin.flush()
            cluster.running.wait_for(
                lambda: "killed" in cluster.running.log.read_text(), "the kill"
            )
            gate.allow()
            driver.finish()
    runs.assert_as_if_unbroken()


def test_an_evaluation_can_be_submitted_as_a_job(runs, host, gate, tmp_path):
    captioner, port = host(captioner=gate.model), free_port()
    with two_nodes(tmp_path / "cluster.log", port) as cluster:
        submit = [
            Path(sys.executable).with_name("ray"),
            "job",
            "submit",
            "--address",
            f"http://127.0.0.1:{port}",
        ]
        command = [*submit, "--", *LOOKHERE, *runs.words(captioner, "--ray", "auto")]
        with Running(tmp_path / "log", command, env=cluster.environment) as job:
            assert "succeeded" in job.finish()
        assert_only_loopback(cluster.running.descendants())
    runs.assert_as_if_unbroken()
