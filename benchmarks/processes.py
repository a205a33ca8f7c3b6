"""Running `lookhere serve` and Redis as child processes, on loopback."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import redis

LOOKHERE = (sys.executable, "-m", "lookhere_cli")
_READY = re.compile(r"ready at (?:https?://)?([\w.]+:\d+)")
_START_SECONDS = 600
_SOURCES = ("src", "cli", "services", "evaluation")


@dataclass(frozen=True)
class Server:
    process: "subprocess.Popen[bytes]"
    address: str
    log: Path

    def megabytes(self, kind: str = "VmRSS") -> float:
        """Resident memory now, or with "VmHWM" at its peak. Linux only."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{kind}:")[1].split()[0]) * 1024 / 1e6


@contextmanager
def served(role: str, *flags: str | Path, **variables: str) -> Iterator[Server]:
    """On a free port, unless `flags` name one."""
    with tempfile.NamedTemporaryFile(suffix=".log") as file:
        log = Path(file.name)
        command = [*LOOKHERE, "serve", role, "--port", "0", *map(str, flags)]
        process = subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | variables)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not (ready := _READY.search(log.read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the {role} did not start:\n{log.read_text()}")
                time.sleep(0.05)
            yield Server(process, ready[1], log)
        finally:
            process.terminate()
            process.wait()


@contextmanager
def served_from(commit: str, role: str, *flags: str | Path) -> Iterator[Server]:
    """With the code of another commit of this repository, and the packages installed here."""
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "code.tar")
        git = ["git", "archive", "--output", str(archive), "--end-of-options", commit, *_SOURCES]
        subprocess.run(git, cwd=Path(__file__).parents[1], check=True)
        subprocess.run(["tar", "xf", archive], cwd=folder, check=True)
        paths = os.pathsep.join(str(Path(folder, each)) for each in _SOURCES)
        with served(role, *flags, PYTHONPATH=paths) as server:
            yield server


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Redis:
    """A redis-server that can be made to fail."""

    def __init__(self, folder: str | Path) -> None:
        self._port = free_port()
        self._folder = folder
        self.url = f"redis://127.0.0.1:{self._port}"
        self.client = redis.Redis.from_url(self.url)

    def start(self) -> None:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self._port), "--save", ""]
        self._process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)
        while self._process.poll() is None:
            with suppress(redis.ConnectionError):
                self.client.ping()
                return
            time.sleep(0.02)
        raise RuntimeError("redis-server did not start")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def freeze(self) -> None:
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()
