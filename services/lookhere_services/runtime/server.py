"""The gRPC server: health, reflection and a graceful stop around any set of services."""

import asyncio
import errno
import ipaddress
import logging
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from lookhere.errors import InvalidInput
from lookhere.limits import MAX_MESSAGE_BYTES
from lookhere_services.runtime.batcher import Batcher
from lookhere_services.runtime.servicer import Servicer

logger = logging.getLogger(__name__)

GRACE_SECONDS = 60
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    # By default a second server would silently take half of the first one's connections.
    ("grpc.so_reuseport", 0),
]

# Called on the server's event loop, once its port is bound.
Services = Callable[[Batcher], Sequence[Servicer[Any, Any]]]


@asynccontextmanager
async def serving(
    services: Services, host: str = "127.0.0.1", port: int = 0, grace: float = GRACE_SECONDS
) -> AsyncIterator[str]:
    """Serve while the block runs, and yield the address. Port 0 takes a free one."""
    server = grpc.aio.server(options=_OPTIONS)
    address = _bind(server, host, port)
    batcher = Batcher()
    servicers = services(batcher)
    status = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    for servicer in servicers:
        servicer.attach(server)
        await status.set(servicer.name, health_pb2.HealthCheckResponse.SERVING)
    names = [servicer.name for servicer in servicers]
    reflection.enable_server_reflection(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    await server.start()
    try:
        yield address
    finally:
        await status.enter_graceful_shutdown()
        await server.stop(grace)
        await batcher.close()
        for servicer in servicers:
            await servicer.pipeline.cache.close()


def serve(services: Services, host: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve until SIGTERM or SIGINT, then let the calls in flight finish."""

    async def until_signalled() -> None:
        async with serving(services, host, port) as address:
            stop = asyncio.Event()
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            on_ready(address)
            await stop.wait()

    asyncio.run(until_signalled())


@contextmanager
def serving_in_background(services: Services, port: int = 0) -> Iterator[str]:
    """Serve on loopback from a thread of this process, so no child process can be left behind."""
    ready: Future[str] = Future()
    stop: Future[None] = Future()

    async def until_stopped() -> None:
        try:
            async with serving(services, port=port, grace=0) as address:
                ready.set_result(address)
                await asyncio.wrap_future(stop)
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(until_stopped()), name="lookhere-server")
    thread.start()
    try:
        yield ready.result()
    finally:
        stop.set_result(None)
        thread.join()


def check_port(host: str, port: int) -> None:
    """Fail now, not after the model has loaded, if the address cannot be had."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), port), family=family).close()
    except OSError as error:
        reason = "it is in use" if error.errno == errno.EADDRINUSE else "no such address here"
        raise _cannot_listen(
            host, port, "not permitted" if error.errno == errno.EACCES else reason
        ) from error


def _cannot_listen(host: str, port: int, reason: str) -> InvalidInput:
    return InvalidInput(
        "port", f"cannot listen on {host}:{port} ({reason}); choose another --port or --host"
    )


def _bind(server: grpc.aio.Server, host: str, port: int) -> str:
    host = host.strip("[]")
    spelled = f"[{host}]" if ":" in host else host
    try:
        bound = server.add_insecure_port(f"{spelled}:{port}")
    except RuntimeError as error:
        raise _cannot_listen(spelled, port, "it may be in use") from error
    if not _is_loopback(host):
        logger.warning("listening on %s with no authentication; keep that network private", host)
    return f"{spelled}:{bound}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
