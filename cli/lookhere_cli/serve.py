"""Run one service: the captioner or the VQA model over gRPC, or the web page over both."""

import argparse
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from lookhere_cli import backends, logs
from lookhere_cli.flags import add_setting, add_switch, one_of, warn_if_typed, whole

if TYPE_CHECKING:
    from lookhere_services.serving.access import Access

logger = logging.getLogger(__name__)

_WEB = "web"
_PORTS = {backends.CAPTIONER: 50051, backends.VQA: 50052, _WEB: 8000}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("service", choices=list(_PORTS))
    port = whole(0, 65535)
    add_setting(parser, "--host", "the address to listen on", "127.0.0.1")
    add_setting(parser, "--port", "50051; vqa 50052; web 8000; 0 takes a free one", type=port)
    add_setting(parser, "--metrics-port", "serve Prometheus metrics here", type=whole(1, 65535))
    add_setting(parser, "--max-queue", "requests held before more are refused", 64, type=whole(1))
    add_setting(parser, "--log-format", "json or text", "json", type=one_of(logs.FORMATS))
    add_setting(parser, "--tls-cert", "serve TLS with this PEM chain", type=Path, metavar="FILE")
    add_setting(parser, "--tls-key", "and this private key", type=Path, metavar="FILE")
    add_setting(parser, "--label-studio-url", "web: be this Label Studio's backend", metavar="URL")
    add_setting(parser, "--label-studio-token", "and fetch its images with this access token")
    add_switch(parser, "--describe", "also load a segmenter; web does by itself, if it can")
    backends.add_arguments(parser)
    # For `serve vqa`, --model is the VQA model, so the captioner's variable must not fill it in.
    parser.set_defaults(model=None)


def run(arguments: argparse.Namespace) -> int:
    from lookhere.channels import checked_token
    from lookhere_services.serving.access import Access
    from lookhere_services.serving.ports import listen
    from lookhere_services.serving.telemetry import REQUEST_LOG

    role, host = arguments.service, arguments.host
    port = _PORTS[role] if arguments.port is None else arguments.port
    # Fail now, not after a model has loaded.
    access = Access(checked_token(arguments.token), arguments.tls_cert, arguments.tls_key)
    listen(host, port).close()
    if arguments.metrics_port:
        from prometheus_client import start_http_server

        listen(host, arguments.metrics_port, "metrics-port").close()
        start_http_server(arguments.metrics_port, host.strip("[]"))
    logs.set_up(arguments.log_format)
    logging.getLogger(REQUEST_LOG).setLevel(logging.INFO)
    access.warn_if_exposed(host)
    if role == backends.VQA:
        arguments.vqa_model = arguments.model or arguments.vqa_model
        arguments.typed.discard("--model")
    else:
        arguments.model = arguments.model or os.environ.get("LOOKHERE_MODEL")
    (_serve_web if role == _WEB else _serve_model)(arguments, port, access)
    return 0


def _serve_model(arguments: argparse.Namespace, port: int, access: "Access") -> None:
    from lookhere_services.serving.server import serve

    role = arguments.service
    roles = [role] if role == backends.VQA else backends.captioning(_is_told_to_outline(arguments))
    backends.warn_of_ignored_flags(arguments, started=roles, reached=[])
    if role == backends.VQA:
        warn_if_typed(arguments, ["--describe"], "it is for the captioner")
    warn_if_typed(
        arguments, ("--label-studio-url", "--label-studio-token"), "it is for `serve web`"
    )
    servicers = backends.servicers_for(arguments, roles, arguments.max_queue)
    serve(
        servicers, arguments.host, port, access, lambda at: logger.info("%s ready at %s", role, at)
    )


def _serve_web(arguments: argparse.Namespace, port: int, access: "Access") -> None:
    from lookhere.channels import checked_token
    from lookhere_services.web.app import create_app
    from lookhere_services.web.label_studio import LabelStudio
    from lookhere_services.web.server import serve

    url = arguments.label_studio_url
    studio = LabelStudio(url, checked_token(arguments.label_studio_token)) if url else None
    if arguments.captioner:
        warn_if_typed(arguments, ["--describe"], "give it to `serve captioner`")
    outlines = _is_told_to_outline(arguments) or _outlines_unasked(arguments)
    with backends.addresses(arguments, *backends.captioning(outlines), backends.VQA) as at:
        app = create_app(
            at[backends.CAPTIONER],
            at[backends.VQA],
            access,
            arguments.max_queue,
            arguments.no_store,
            studio,
            hosts_a_service=not (arguments.captioner and arguments.vqa),
        )
        serve(app, arguments.host, port, access, lambda url: logger.info("web ready at %s", url))


def _is_told_to_outline(arguments: argparse.Namespace) -> bool:
    return bool(arguments.describe or arguments.segmenter)


def _outlines_unasked(arguments: argparse.Namespace) -> bool:
    """Beside its own default captioner, the page gets the default segmenter if there is one."""
    if arguments.captioner or arguments.model:
        return False
    from lookhere_services.registry import why_no_segmenter

    if reason := why_no_segmenter():
        logger.warning("The page will not describe or outline: %s", reason)
    return not reason
