"""Run one service: a model over gRPC, the web page over both, or tools for agents (MCP)."""

import argparse
import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from lookhere.errors import InvalidInput
from lookhere_cli import backends, logs
from lookhere_cli.flags import add_setting, add_switch, one_of, refuse_if_typed, whole
from lookhere_cli.tokens import chosen_token

if TYPE_CHECKING:
    from lookhere.client.channels import Endpoint
    from lookhere_services.serving.access import Access

logger = logging.getLogger(__name__)

EXAMPLE = (
    "lookhere serve web\nlookhere serve captioner --describe\nlookhere serve mcp --folder photos"
)
MAIN_FLAGS = "--host", "--port", "--token", "--no-auth", "--describe", "--model", "--folder"

_WEB, _MCP = "web", "mcp"
_PORTS = {backends.CAPTIONER: 50051, backends.VQA: 50052, _WEB: 8000}
_LISTENING_FLAGS = (
    *("--host", "--no-auth", "--allowed-hosts", "--port", "--metrics-port", "--max-queue"),
    *("--tls-cert", "--tls-key", "--label-studio-url", "--label-studio-token"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("service", choices=[*_PORTS, _MCP])
    parser.add_argument(
        "--folder",
        type=_folder,
        action="append",
        metavar="DIR",
        help="mcp: images may be read from here; repeat it",
    )
    port = whole(0, 65535)
    add_setting(parser, "--host", "the address to listen on", "127.0.0.1")
    add_switch(parser, "--no-auth", "allow a --host beyond loopback with no token")
    add_setting(parser, "--allowed-hosts", "with no token, also answer to these", metavar="NAME,..")
    add_setting(parser, "--port", "50051; vqa 50052; web 8000; 0 takes a free one", type=port)
    add_setting(parser, "--metrics-port", "serve Prometheus metrics here", type=whole(1, 65535))
    add_setting(parser, "--max-queue", "requests held before more are refused", 64, type=whole(1))
    add_setting(parser, "--log-format", "json or text", "json", type=one_of(logs.FORMATS))
    add_setting(parser, "--tls-cert", "serve TLS with this PEM chain", type=Path, metavar="FILE")
    add_setting(parser, "--tls-key", "and this private key", type=Path, metavar="FILE")
    add_setting(parser, "--label-studio-url", "web: be this Label Studio's backend", metavar="URL")
    add_setting(parser, "--label-studio-token", "and fetch its images with this access token")
    add_switch(parser, "--describe", "also load a segmenter; web and mcp do by themselves")
    backends.add_arguments(parser)
    # For `serve vqa`, --model is the VQA model, so the captioner's variable must not fill it in.
    parser.set_defaults(model=None)


def _folder(text: str) -> Path:
    if not text.strip():  # as from a variable that is not set; Path would make it "."
        raise argparse.ArgumentTypeError("is empty")
    return Path(text)


def run(arguments: argparse.Namespace) -> int:
    if arguments.service == backends.VQA:
        arguments.vqa_model = arguments.model or arguments.vqa_model
        arguments.typed.discard("--model")
    else:
        arguments.model = arguments.model or os.environ.get("LOOKHERE_MODEL")
    (_serve_mcp if arguments.service == _MCP else _serve_on_a_port)(arguments)
    return 0


def _serve_on_a_port(arguments: argparse.Namespace) -> None:
    from lookhere_services.serving.metrics_port import serve_metrics
    from lookhere_services.serving.ports import listen
    from lookhere_services.serving.telemetry import REQUEST_LOG

    role, host = arguments.service, arguments.host
    port = _PORTS[role] if arguments.port is None else arguments.port
    # Fail now, not after a model has loaded.
    refuse_if_typed(arguments, ["--folder"], "it is for `serve mcp`")
    access = access_for(arguments)
    arguments.typed -= {"--token", "--token-file"}  # they apply here, even if no service is reached
    if access.token:
        refuse_if_typed(arguments, ["--allowed-hosts"], "with a token, every name is answered")
    listen(host, port).close()
    if arguments.metrics_port:
        serve_metrics(host, arguments.metrics_port, access)
    logs.set_up(arguments.log_format)
    logging.getLogger(REQUEST_LOG).setLevel(logging.INFO)
    (_serve_web if role == _WEB else _serve_model)(arguments, port, access)


def access_for(arguments: argparse.Namespace) -> "Access":
    """Who may call. Refuses an address beyond loopback that nothing guards."""
    from lookhere_services.serving.access import Access, is_loopback

    names = (arguments.allowed_hosts or "").replace(",", " ").split()
    for name in names:
        if "/" in name or "*" in name:
            raise InvalidInput("allowed-hosts", f"{name!r} is not a name such as gpu-box.lan")
    if not is_loopback(arguments.host):
        names.append(arguments.host)
    token = chosen_token(arguments, create=True)
    access = Access(token, arguments.tls_cert, arguments.tls_key, tuple(names))
    access.check_listening(arguments.host, arguments.no_auth)
    return access


def _serve_model(arguments: argparse.Namespace, port: int, access: "Access") -> None:
    from lookhere_services.serving.server import serve

    role = arguments.service
    roles = [role] if role == backends.VQA else _captioning(_is_told_to_outline(arguments))
    backends.refuse_ignored_flags(arguments, started=roles, reached=[])
    if role == backends.VQA:
        refuse_if_typed(arguments, ["--describe"], "it is for the captioner")
    refuse_if_typed(
        arguments, ("--label-studio-url", "--label-studio-token"), "it is for `serve web`"
    )
    servicers = backends.servicers_for(arguments, roles, arguments.max_queue, defer_finder=True)
    serve(
        servicers, arguments.host, port, access, lambda at: logger.info("%s ready at %s", role, at)
    )


def _serve_web(arguments: argparse.Namespace, port: int, access: "Access") -> None:
    from lookhere.client.channels import checked_token
    from lookhere_services.web.app import create_app
    from lookhere_services.web.label_studio_images import LabelStudio
    from lookhere_services.web.server import serve

    url = arguments.label_studio_url
    if not url:
        refuse_if_typed(arguments, ["--label-studio-token"], "give --label-studio-url too")
    studio = LabelStudio(url, checked_token(arguments.label_studio_token)) if url else None
    with _both_services(arguments, defer_finder=True) as at:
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


def _serve_mcp(arguments: argparse.Namespace) -> None:
    from lookhere import AsyncClient
    from lookhere_services.agents.folders import Folders
    from lookhere_services.agents.server import serve

    refuse_if_typed(arguments, _LISTENING_FLAGS, "MCP is served on stdin and stdout")
    if not arguments.folder:
        raise InvalidInput("folder", "give --folder DIR, for each folder that an agent may read")
    folders = Folders(arguments.folder)
    logs.set_up(arguments.log_format)

    @contextmanager
    def services() -> Iterator[AsyncClient]:
        with _both_services(arguments, defer_finder=False) as at:  # most tools need it
            logger.info("mcp ready, with the images in %s", folders)
            yield AsyncClient(at[backends.CAPTIONER], at[backends.VQA], no_store=arguments.no_store)

    serve(folders, services)


def _both_services(
    arguments: argparse.Namespace, defer_finder: bool
) -> AbstractContextManager[dict[str, "Endpoint"]]:
    if arguments.captioner:
        refuse_if_typed(arguments, ["--describe"], "give it to `serve captioner`")
    outlines = _is_told_to_outline(arguments) or _outlines_unasked(arguments)
    return backends.addresses(
        arguments, *_captioning(outlines), backends.VQA, defer_finder=defer_finder
    )


def _captioning(outlines: bool) -> list[str]:
    return [*backends.captioning(outlines), backends.FINDER]


def _is_told_to_outline(arguments: argparse.Namespace) -> bool:
    return bool(arguments.describe or arguments.segmenter)


def _outlines_unasked(arguments: argparse.Namespace) -> bool:
    """Beside its own default captioner, a server takes the default segmenter if there is one."""
    if arguments.captioner or arguments.model:
        return False
    from lookhere_services.registry import why_no_segmenter

    if reason := why_no_segmenter():
        logger.warning("Nothing can be described or outlined: %s", reason)
    return not reason
