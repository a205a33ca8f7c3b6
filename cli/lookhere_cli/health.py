"""Ask a gRPC service whether it is ready. Exits with 0 if so, else 1."""

import argparse

from lookhere.errors import Unavailable
from lookhere_cli import backends

EXAMPLE = "lookhere health 127.0.0.1:50051"
MAIN_FLAGS = "--tls", "--tls-ca"
_TIMEOUT_SECONDS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("address", metavar="HOST:PORT")
    backends.add_tls_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    import grpc
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    from lookhere.client.channels import Endpoint
    from lookhere.wire.status import error_of

    with Endpoint.of(arguments.address, tls=arguments.tls_ca or arguments.tls).open() as channel:
        try:
            request = health_pb2.HealthCheckRequest()
            reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=_TIMEOUT_SECONDS)
        except grpc.RpcError as failure:
            raise error_of(failure, arguments.address) from None
    if reply.status != health_pb2.HealthCheckResponse.SERVING:
        raise Unavailable(f"{arguments.address} is warming up or stopping")
    print("ready")
    return 0
