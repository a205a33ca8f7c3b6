"""Starting a Ray that stays on this machine, or joining a user's cluster.

Left to its defaults, Ray queries cloud metadata addresses, posts usage statistics and listens
on every interface. What stops that rests on its internals, which is why its version is pinned.
Before raising the pin, read these again, under `ray/`:

- `dashboard/modules/usage_stats/usage_stats_head.py` and `_common/usage/usage_lib.py`: cloud
  detection runs even with statistics off, unless `~/ray_bootstrap_config.yaml` exists; and a
  report URL with no scheme fails before a socket opens.
- `_private/services.py`: the node's address is loopback only with clusters switched off.
- `_private/accelerators/tpu.py`: declaring no TPUs skips another metadata query.
"""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from lookhere.errors import InvalidInput, LookhereError, Unavailable

_CLUSTER_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
# Ray keeps the first token that it reads for the life of the process.
_TOKEN = secrets.token_hex(32)
# Ray's socket paths add some 70 bytes to its folder, and may not pass 107.
_MAX_FOLDER_LENGTH = 35
_NICENESS = 10
_PRIVATE_NODE: dict[str, Any] = {
    "address": "local",
    "include_dashboard": False,
    "num_cpus": 0,  # actors only wait on RPCs; each declared CPU would start an idle worker
    "num_gpus": 0,
    "object_store_memory": 200 * 2**20,
    "resources": {"TPU": 0},
}


def private_environment(folder: Path) -> dict[str, str | None]:
    """The variables for a private Ray that lives in `folder`. None means unset."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    user_base = os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local"))
    return {
        "HOME": str(folder),
        "PYTHONUSERBASE": user_base,  # workers must still find a `pip install --user`
        _CLUSTER_SWITCH: "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_TMPDIR": str(folder),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        "RAY_ADDRESS": None,
    }


@contextmanager
def ray_session(address: str | None = None) -> Iterator[None]:
    """Join the cluster at `address`, which keeps its own settings, or start a private Ray."""
    with _joined(address) if address else _private():
        yield


@contextmanager
def _private() -> Iterator[None]:
    loaded = sys.modules.get("ray._private.ray_constants")
    if loaded and loaded.ENABLE_RAY_CLUSTER:
        raise LookhereError(
            "Ray was imported with its defaults, so a private one would listen on the network; "
            f"set {_CLUSTER_SWITCH}=0 before importing it, or give a cluster's address"
        )
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) + len("/lh-12345678") > _MAX_FOLDER_LENGTH:
        parent = "/tmp"
    with tempfile.TemporaryDirectory(prefix="lh-", dir=parent, ignore_cleanup_errors=True) as home:
        variables = private_environment(Path(home))
        others = psutil.Process().children(recursive=True)
        with _environment(variables), _connection(**_PRIVATE_NODE):
            for process in set(psutil.Process().children(recursive=True)) - set(others):
                _give_way(process)
            yield


def _give_way(process: psutil.Process) -> None:
    """Ray's daemons wake often, and a model's threads all wait for one that loses its core."""
    with suppress(psutil.Error, OSError):
        # Linux keeps a priority for each thread.
        tasks = [each.id for each in process.threads()] if psutil.LINUX else [process.pid]
        for task in tasks:
            os.setpriority(os.PRIO_PROCESS, task, max(process.nice(), _NICENESS))


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if address == "local":
        raise InvalidInput("ray", "'local' would start Ray with its defaults; leave --ray out")
    _check_reachable(address)
    with _environment({"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}), _connection(address=address):
        yield


def _check_reachable(address: str) -> None:
    """Ray would go on trying a wrong address for minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if address == "auto":
        return
    if not (host and port.isdecimal() and int(port) < 2**16) or "/" in host:
        raise InvalidInput("ray", f"{address!r} is not auto or the head's host:port (often 6379)")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise Unavailable(f"cannot reach a Ray cluster at {address}: {error}") from error


@contextmanager
def _connection(**options: Any) -> Iterator[None]:
    import ray

    if ray.is_initialized():
        raise LookhereError("this process is already connected to Ray; call ray.shutdown() first")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        try:
            ray.init(**options, logging_level=logging.ERROR, log_to_driver=False)
        except Exception as error:  # Ray has no one type for this
            reason = (str(error).splitlines() or [type(error).__name__])[0]
            raise Unavailable(f"cannot use Ray at {options['address']}: {reason}") from error
        finally:
            # Ray replaces it with one that prints a native stack trace.
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, handler)
        yield
    finally:
        ray.shutdown()


@contextmanager
def _environment(variables: Mapping[str, str | None]) -> Iterator[None]:
    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in variables}
    apply(variables)
    try:
        yield
    finally:
        apply(before)
