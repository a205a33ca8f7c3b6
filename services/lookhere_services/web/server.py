"""Running the web app under uvicorn."""

import signal
from collections.abc import Callable

import uvicorn
from starlette.applications import Starlette

from lookhere_services.serving.access import Access
from lookhere_services.serving.ports import joined, listen

_GRACE_SECONDS = 60


def serve(
    app: Starlette, host: str, port: int, access: Access, on_ready: Callable[[str], None]
) -> None:
    """Serve until SIGTERM or SIGINT, then let the calls in flight finish."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
        ssl_certfile=access.certificate,
        ssl_keyfile=access.key,
    )
    server = uvicorn.Server(config)
    # Uvicorn raises the signal again once it has stopped, which would fail a clean exit.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    with listen(host, port) as listener:
        scheme = "https" if access.certificate else "http"
        on_ready(f"{scheme}://{joined(host, listener.getsockname()[1])}")
        server.run([listener])
