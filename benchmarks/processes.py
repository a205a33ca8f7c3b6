"""Running `lookhere serve` as a child process, on loopback."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

LOOKHERE = (sys.executable, "-m", "lookhere_cli")
_READY = re.compile(r"ready at (?:https?://)?([\w.]+:\d+)")
_START_SECONDS = 600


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
def served(role: str, *flags: str | Path) -> Iterator[Server]:
    """On a free port, unless `flags` name one."""
    with tempfile.NamedTemporaryFile(suffix=".log") as file:
        log = Path(file.name)
        command = [*LOOKHERE, "serve", role, "--port", "0", *map(str, flags)]
        process = subprocess.Popen(command, stdout=file, stderr=file)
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
