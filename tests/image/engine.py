"""The compose stack under a Docker engine."""

import json
import os
import shutil
import subprocess

from tests.support.needs import ROOT, need_program

# Not the names in the file, so that the test neither replaces nor removes a user's own stack.
PROJECT, IMAGE = "lookhere-test", "lookhere-test:latest"


def has_engine():
    asked = shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True)
    return bool(asked) and asked.returncode == 0


class Compose:
    """The compose file, with these variables and none from a user's `.env`."""

    def __init__(self, **variables):
        program = ["docker", "compose"] if has_engine() else [need_program("docker-compose")]
        self.command = [*program, "--project-name", PROJECT, "--env-file", os.devnull]
        self.environment = os.environ | {"LOOKHERE_IMAGE": IMAGE} | variables

    def __call__(self, *words, **options):
        return subprocess.run([*self.command, *words], cwd=ROOT, env=self.environment, **options)

    def services(self):
        listing = self("config", "--format", "json", check=True, stdout=subprocess.PIPE, text=True)
        # The listing is a compose file again, so each $ of a command is still written twice.
        return json.loads(listing.stdout.replace("$$", "$"))["services"]


class EngineStack:
    def __init__(self, compose):
        self._compose = compose

    def build(self):
        self._compose("build", check=True)

    def up(self):
        self._compose("up", "--detach", "--wait", check=True)

    def exec(self, service, *command):
        return self._compose("exec", "-T", service, *command, capture_output=True, text=True)

    def restart(self, service):
        self._compose("restart", "--no-deps", service, check=True)
        self.up()

    def down(self):
        self._compose("down", "--volumes", check=True)
