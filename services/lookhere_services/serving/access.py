"""Who may call a server: its bearer token and its certificate."""

import hmac
import ipaddress
import logging
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from lookhere.channels import read_pem
from lookhere.errors import InvalidInput, Unauthenticated
from lookhere.wire.status import status_of

logger = logging.getLogger(__name__)

_HEALTH = "/grpc.health.v1.Health/"


@dataclass(frozen=True)
class Access:
    token: str | None = field(default=None, repr=False)
    certificate: Path | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise InvalidInput("tls", "give both --tls-cert and --tls-key")
        if self.certificate and self.key:
            read_pem("tls-cert", self.certificate)
            read_pem("tls-key", self.key)
            try:  # gRPC would report a bad pair as a port that is in use
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(self.certificate, self.key, password="")
            except ssl.SSLError as error:
                raise InvalidInput(
                    "tls-key", f"{self.key} is not the unencrypted key of {self.certificate}"
                ) from error

    def check(self, authorization: str | None) -> None:
        """`authorization` is the request's header of that name."""
        scheme, _, given = (authorization or "").partition(" ")
        if self.token and not (
            scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), self.token.encode())
        ):
            raise Unauthenticated("the bearer token is missing or wrong")

    def credentials(self) -> grpc.ServerCredentials | None:
        if not (self.certificate and self.key):
            return None
        return grpc.ssl_server_credentials([(self.key.read_bytes(), self.certificate.read_bytes())])

    def warn_if_exposed(self, host: str) -> None:
        if not self.token and not _is_loopback(host):
            logger.warning(
                "listening on %s with no token: anyone there may call; set --token", host
            )


class TokenCheck(grpc.aio.ServerInterceptor):  # type: ignore[misc]
    """Refuses a call before its message is read. Health checks need no token."""

    def __init__(self, access: Access) -> None:
        self._access = access

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        try:
            if not handler_call_details.method.startswith(_HEALTH):
                metadata = dict(handler_call_details.invocation_metadata)
                self._access.check(metadata.get("authorization"))
        except Unauthenticated as error:
            status = status_of(error)

            async def refuse(requests: Any, context: Any) -> None:
                await context.abort(*status)

            return grpc.stream_stream_rpc_method_handler(refuse)
        return await continuation(handler_call_details)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
