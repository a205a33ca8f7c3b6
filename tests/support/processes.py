"""Real servers and commands for tests. All listen on loopback, and are ended by their own ids."""

import ipaddress
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

from benchmarks.processes import LOOKHERE
from tests.support.needs import ROOT


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


@contextmanager
def hosted(
    captioner=None,
    vqa=None,
    precision="fp32",
    token=None,
    max_queue=64,
    adapter=None,
    segmenter=None,
    device="cpu",
    namer=None,
    finder=None,
    **cache,
):
    from lookhere_services.registry import load_servicers
    from lookhere_services.serving.cache import CacheOptions
    from lookhere_services.serving.server import serving_in_background

    given = {"captioner": captioner, "vqa": vqa, "segmenter": segmenter, "namer": namer}
    given["finder"] = finder
    models = {role: str(model) for role, model in given.items() if model}
    options = CacheOptions(**{name.removeprefix("cache_"): value for name, value in cache.items()})
    servicers = load_servicers(models, device, precision, options, max_queue, adapter)
    with serving_in_background(servicers, token) as address:
        yield address


def lookhere(*words, expect=0, timeout=180, **options):
    """Run a command to its end, in a process of its own."""
    command = [*LOOKHERE, *map(str, words)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=timeout, cwd=ROOT, **options
    )
    assert done.returncode == expect, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


class Running:
    """A process that a test can watch and stop. Whatever it leaves behind is killed afterwards."""

    def __init__(self, log, command, **options):
        self.log = log
        with log.open("w") as file:
            self.process = psutil.Popen(
                list(map(str, command)),
                **{"cwd": ROOT, "stdout": file, "stderr": file, "start_new_session": True}
                | options,
            )
        self._seen = set()

    def descendants(self):
        """Every live process that it has been seen to start, even if it has died since."""
        with suppress(psutil.NoSuchProcess):
            self._seen.update(self.process.children(recursive=True))
        return [each for each in self._seen if _is_alive(each)]

    def wait_for(self, condition, what, seconds=120):
        def check():
            ended = self.process.poll() is not None
            result = condition()
            assert result or not ended, self.log.read_text()
            return result

        return wait_until(check, what, seconds)

    def finish(self, expect=0):
        self.descendants()
        assert self.process.wait(180) == expect, self.log.read_text()
        return self.log.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        everything = [self.process, *self.descendants()]
        for each in everything:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        self.process.wait()


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_only_loopback(processes):
    """No listener, and no connection's far end, is off this machine's loopback."""
    ends = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for each in process.net_connections("inet"):
                if each.status == psutil.CONN_LISTEN or each.raddr:
                    ends.append((process.name(), (each.raddr or each.laddr).ip))
    assert ends
    assert [
        e for e in ends if not ipaddress.ip_address(e[1].removeprefix("::ffff:")).is_loopback
    ] == []
