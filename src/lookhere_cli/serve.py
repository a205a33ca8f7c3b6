"""Run one gRPC service."""

import argparse
import logging
import os

from lookhere_cli import backends
from lookhere_cli.flags import add_setting, whole

logger = logging.getLogger(__name__)

_PORTS = {backends.CAPTIONER: 50051, backends.VQA: 50052}
_MODEL_VARIABLES = {backends.CAPTIONER: "LOOKHERE_MODEL", backends.VQA: "LOOKHERE_VQA_MODEL"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("service", choices=list(_PORTS))
    add_setting(parser, "--host", "the address to listen on", "127.0.0.1")
    add_setting(parser, "--port", "50051, for vqa 50052; 0 takes a free one", type=whole(0, 65535))
    parser.add_argument(
        "--model",
        help="a hub name, a folder or module:Class [LOOKHERE_MODEL; for vqa LOOKHERE_VQA_MODEL]",
    )
    backends.add_runtime_arguments(parser)
    add_setting(parser, "--max-queue", "requests held before more are refused", 64, type=whole(1))


def run(arguments: argparse.Namespace) -> int:
    from lookhere_services.runtime.server import check_port, serve

    role = arguments.service
    port = _PORTS[role] if arguments.port is None else arguments.port
    check_port(arguments.host, port)
    model = arguments.model or os.environ.get(_MODEL_VARIABLES[role])
    services = backends.load_services(arguments, [(role, model)], arguments.max_queue)
    serve(services, arguments.host, port, lambda at: logger.info("%s ready at %s", role, at))
    return 0
