"""The compose stack where there is no Docker engine."""

import graphlib
import os
import shlex
import shutil
import subprocess
import time

from lookhere_services import registry
from lookhere_services.models.owl.finder import DEFAULT_FINDER
from tests.image.containers import Container, Network
from tests.support.needs import need_program, need_weights
from tests.support.processes import wait_until

_MODELS = (
    registry.DEFAULT_CAPTIONER,
    registry.DEFAULT_ANSWERER,
    registry.DEFAULT_NAMER,
    DEFAULT_FINDER,
    registry.DEFAULT_SEGMENTER,
)


class NamespaceStack:
    def __init__(self, compose, folder):
        for program in ("buildah", "bwrap", "ip", "nsenter", "unshare"):
            need_program(program)
        self._services, self._folder = compose.services(), folder
        self._network, self._containers = None, {}

    def build(self):
        service = self._services["captioner"]
        build = service["build"]
        command = ["buildah", "build", "--isolation", "chroot", "--layers"]
        command += ["--tag", service["image"], "--file", build["dockerfile"]]
        command += [f"--build-arg={name}={value}" for name, value in build["args"].items()]
        command += shlex.split(os.environ.get("LOOKHERE_TEST_BUILD_FLAGS", ""))
        subprocess.run([*command, "."], cwd=build["context"], check=True)

    def up(self):
        self._network = Network(self._services)
        needs = {name: each.get("depends_on", {}) for name, each in self._services.items()}
        for name in graphlib.TopologicalSorter(needs).static_order():
            container = Container(name, self._services[name], self._network, self._folder)
            self._containers[name] = container
            container.create()
            if name == "captioner":
                _give_weights(container)
            assert container.exec(*container.service["healthcheck"]["test"][1:]).returncode != 0
            _start(container)

    def exec(self, service, *command):
        return self._containers[service].exec(*command)

    def restart(self, service):
        self._containers[service].stop()
        _start(self._containers[service])

    def down(self):
        for container in reversed(self._containers.values()):
            container.remove()
        if self._network:
            self._network.close()
        shutil.rmtree(self._folder / "volumes", ignore_errors=True)


def _start(container):
    def is_healthy():
        time.sleep(3)  # a check starts Python, and would take a core from what it waits for
        return container.is_healthy()

    container.start()
    wait_until(is_healthy, container.name, 600)


def _give_weights(container):
    """With no route out, the stack cannot fetch them, so its volume gets this machine's."""
    [volume] = [each for each in container.service["volumes"] if each["source"] == "weights"]
    folder = container.source_of(volume)
    for name in _MODELS:
        cached = need_weights(name).parents[1]
        shutil.copytree(cached, folder / "hub" / cached.name, symlinks=True)
    subprocess.run(["chown", "-R", f"--reference={folder}", folder], check=True)
