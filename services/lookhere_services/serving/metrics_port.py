"""Serving Prometheus metrics on a port of their own."""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app, start_http_server

from lookhere.errors import Unauthenticated
from lookhere_services.serving.access import Access, Forbidden, is_loopback
from lookhere_services.serving.ports import listen


def serve_metrics(host: str, port: int, access: Access) -> None:
    """From a thread, until the process ends."""
    listen(host, port, "metrics-port").close()
    tls: tuple[str | None, str | None] = (None, None)
    if access.certificate and _needs_token(host, access):  # so that it is not sent in the clear
        tls = (str(access.certificate), str(access.key))
    # It listens at once, so it starts with nothing to show.
    server, _ = start_http_server(port, host.strip("[]"), CollectorRegistry(), *tls)
    server.set_app(metrics_app(host, access))


def metrics_app(host: str, access: Access) -> WSGIApplication:
    """For a server that listens on `host`."""
    metrics: WSGIApplication = make_wsgi_app()

    def guarded(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        try:
            if _needs_token(host, access):
                access.check(request.get("HTTP_AUTHORIZATION"))
            else:
                access.check_host(request.get("HTTP_HOST"))
        except (Unauthenticated, Forbidden) as error:
            status = "403 Forbidden" if isinstance(error, Forbidden) else "401 Unauthorized"
            respond(status, [("Content-Type", "text/plain"), ("WWW-Authenticate", "Bearer")])
            return [str(error).encode()]
        return metrics(request, respond)

    return guarded


def _needs_token(host: str, access: Access) -> bool:
    """Metrics are only counts and times, so this machine's own scraper may read them freely."""
    return bool(access.token) and not is_loopback(host)
