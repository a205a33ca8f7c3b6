"""The gRPC server: health, reflection and a graceful stop around any set of services."""

import asyncio
import gc
import logging
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from lookhere.client.channels import PING_MILLISECONDS
from lookhere.limits import MAX_MESSAGE_BYTES
from lookhere_services.serving.access import Access, TokenCheck
from lookhere_services.serving.batcher import Batcher
from lookhere_services.serving.intake import Intake
from lookhere_services.serving.ports import cannot_listen, joined
from lookhere_services.serving.rpc import Servicer

logger = logging.getLogger(__name__)

GRACE_SECONDS = 60
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    # By default a second server would silently take half of the first one's connections.
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", PING_MILLISECONDS // 2),
    # A client looks for new replicas only when a connection ends. Its calls in flight go on.
    ("grpc.max_connection_age_ms", 60_000),
]

# Called on the server's event loop, once its port is bound.
ServicerFactory = Callable[[Batcher], Servicer]


@asynccontextmanager
async def serving(
    factories: Sequence[ServicerFactory], host: str, port: int, access: Access, lasting: bool
) -> AsyncIterator[str]:
    """Serve while the block runs, and yield the address. Port 0 takes a free one.

    A `lasting` server warms up before it is ready, and lets calls finish before it stops.
    """
    server = grpc.aio.server(options=_OPTIONS, interceptors=[TokenCheck(access), Intake()])
    address = _bind(server, host, port, access)
    batcher = Batcher(on_broken=_end_the_process)
    servicers = [factory(batcher) for factory in factories]
    status = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    for servicer in servicers:
        servicer.attach(server)
    names = [servicer.name for servicer in servicers]
    reflection.enable_server_reflection(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    for name in ("", *names):
        await status.set(name, health_pb2.HealthCheckResponse.NOT_SERVING)
    await server.start()
    try:
        for servicer in servicers if lasting else ():
            await servicer.warm_up()
        for name in ("", *names):
            await status.set(name, health_pb2.HealthCheckResponse.SERVING)
        yield address
    finally:
        await status.enter_graceful_shutdown()
        await server.stop(GRACE_SECONDS if lasting else 0)
        await batcher.close()
        for servicer in servicers:
            await servicer.role.close()


def serve(
    factories: Sequence[ServicerFactory],
    host: str,
    port: int,
    access: Access,
    on_ready: Callable[[str], None],
) -> None:
    """Serve until SIGTERM or SIGINT, then let the calls in flight finish."""

    async def until_signalled() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with serving(factories, host, port, access, lasting=True) as address:
            # A full collection would walk all of torch's objects, and stall every call meanwhile.
            gc.collect()
            gc.freeze()
            on_ready(address)
            await stop.wait()

    asyncio.run(until_signalled())


@contextmanager
def serving_in_background(
    factories: Sequence[ServicerFactory], token: str | None = None
) -> Iterator[str]:
    """Serve on loopback from a thread of this process, so no child process can be left behind."""
    ready: Future[str] = Future()
    stop: Future[None] = Future()

    async def until_stopped() -> None:
        try:
            async with serving(factories, "127.0.0.1", 0, Access(token), lasting=False) as address:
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


def _bind(server: grpc.aio.Server, host: str, port: int, access: Access) -> str:
    try:
        if credentials := access.credentials():
            return joined(host, server.add_secure_port(joined(host, port), credentials))
        return joined(host, server.add_insecure_port(joined(host, port)))
    except RuntimeError as error:
        raise cannot_listen(host, port, "it may be in use") from error


def _end_the_process(reason: str) -> None:
    """So that it is restarted. A graceful stop would wait for the model's thread."""
    logger.critical("stopping: %s", reason)
    os._exit(os.EX_SOFTWARE)
