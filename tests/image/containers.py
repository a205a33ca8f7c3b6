"""Containers without an engine: buildah holds their files, and bubblewrap their namespaces.

It needs root. The machine's own network is never changed, and no container has a route to it.
"""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil

from tests.support.processes import wait_until

_SUBNET = "10.213.0"


def buildah(*words):
    return subprocess.check_output(["buildah", *words], text=True).strip()


def ip(pid, *words):
    subprocess.run(["nsenter", "--target", str(pid), "--net", "ip", *words], check=True)


class Network:
    """A bridge in a network namespace of its own, which lasts as long as one idle process."""

    def __init__(self, names):
        self.addresses = {name: f"{_SUBNET}.{at}" for at, name in enumerate(names, 2)}
        self._holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        self._links = 0
        wait_until(lambda: psutil.Process(self._holder.pid).name() == "sleep", "the network")
        ip(self._holder.pid, "link", "add", "bridge0", "up", "type", "bridge")

    def join(self, name, pid):
        self._links += 1
        link, hub = f"veth{self._links}", self._holder.pid
        ip(hub, "link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", str(pid))
        ip(hub, "link", "set", link, "master", "bridge0", "up")
        ip(pid, "address", "add", f"{self.addresses[name]}/24", "dev", "eth0")
        ip(pid, "link", "set", "eth0", "up")

    def close(self):
        self._holder.kill()
        self._holder.wait()


class Container:
    """One service of the compose file. Its named volumes are folders under `folder`."""

    def __init__(self, name, service, network, folder):
        self.name, self.service, self.log = name, service, folder / f"{name}.log"
        self._network, self._volumes = network, folder / "volumes"
        self._holder = self._main = None
        self._files = buildah("from", "--quiet", service["image"])
        self._root = Path(buildah("mount", self._files))
        self._image = json.loads(buildah("inspect", self._files))["OCIv1"]["config"]

    def create(self):
        """Makes the namespaces, which an idle process holds for the command and for `exec`."""
        hosts = [f"{address} {name}\n" for name, address in self._network.addresses.items()]
        (self._root / "etc/hosts").write_text("".join(["127.0.0.1 localhost\n", *hosts]))
        (self._root / "etc/resolv.conf").write_text("")
        command = ["bwrap", "--bind", self._root, "/", "--proc", "/proc", "--dev", "/dev"]
        command += ["--ro-bind", "/sys", "/sys", "--perms", "1777"]
        command += ["--size", str(self.service.get("shm_size", 64 * 2**20)), "--tmpfs", "/dev/shm"]
        for volume in self.service["volumes"]:
            kind = "--ro-bind" if volume.get("read_only") else "--bind"
            command += [kind, self.source_of(volume), volume["target"]]
        command += ["--unshare-net", "--unshare-pid", "--unshare-ipc", "--unshare-uts"]
        command += ["--hostname", self.name, "--die-with-parent", "sleep", "infinity"]
        self._holder = psutil.Popen(command)
        self._pid = wait_until(self._idle_process, f"{self.name}'s namespaces", 20).pid
        if self.service.get("network_mode") != "none":
            self._network.join(self.name, self._pid)

    def _idle_process(self):
        inside = self._holder.children(recursive=True)
        return next((each for each in inside if each.name() == "sleep"), None)

    def source_of(self, volume):
        if volume["type"] == "bind":
            return volume["source"]
        folder, in_image = self._volumes / volume["source"], self._root / volume["target"][1:]
        if not folder.exists():
            folder.mkdir(parents=True)
            # As under Docker, a new volume takes the owner of the image's folder, or else root.
            if in_image.exists():
                shutil.copystat(in_image, folder)
                os.chown(folder, in_image.stat().st_uid, in_image.stat().st_gid)
        return folder

    def start(self):
        command = [*self._image.get("Entrypoint", []), *self.service["command"]]
        with self.log.open("a") as log:
            self._main = psutil.Popen(
                self._inside(command), env=self._environment(), stdout=log, stderr=log
            )

    def exec(self, *command):
        return subprocess.run(
            self._inside(command), env=self._environment(), capture_output=True, text=True
        )

    def is_healthy(self):
        assert self._main.poll() is None, f"{self.name} ended:\n{self.log.read_text()}"
        return self.exec(*self.service["healthcheck"]["test"][1:]).returncode == 0

    def stop(self):
        """As `docker compose stop` does, but it is a failure to need the SIGKILL."""
        [command] = self._main.children()
        command.send_signal(signal.SIGTERM)
        assert self._main.wait(70) == 0, self.log.read_text()

    def remove(self):
        if self._holder:
            self._holder.kill()  # and with it everything in its PID namespace
            self._holder.wait()
        if self._main:
            self._main.wait()
        buildah("rm", self._files)

    def _inside(self, command):
        user = self.service.get("user") or self._image.get("User") or "root"
        accounts = [line.split(":") for line in (self._root / "etc/passwd").read_text().split("\n")]
        uid, gid = next(each[2:4] for each in accounts if user in each[:3:2])
        return [
            *(shutil.which("nsenter"), "--target", str(self._pid), "--root"),
            *("--mount", "--uts", "--ipc", "--net", "--pid", "--setuid", uid, "--setgid", gid),
            *("env", "-C", self._image.get("WorkingDir") or "/", *command),
        ]

    def _environment(self):
        of_image = dict(each.split("=", 1) for each in self._image["Env"])
        given = self.service.get("environment", {})
        return of_image | {name: value for name, value in given.items() if value is not None}
