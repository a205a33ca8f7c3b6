"""Who may call a server: its bearer token, its certificate and the names that it answers to."""

import hmac
import ipaddress
import re
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from lookhere.client.channels import read_pem
from lookhere.errors import InvalidInput, Unauthenticated
from lookhere.wire.status import status_of

_HEALTH = "/grpc.health.v1.Health/"
# Names that no stranger's DNS can give out. Docker Desktop's containers use the second.
_OWN_NAMES = ("localhost", "host.docker.internal")


class Forbidden(InvalidInput):
    """A request that another site's page may have made through the user's browser."""

    reason = "FORBIDDEN"


@dataclass(frozen=True)
class Access:
    token: str | None = field(default=None, repr=False)
    certificate: Path | None = None
    key: Path | None = None
    allowed_hosts: tuple[str, ...] = ()  # more names to answer to when there is no token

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

    def check_host(self, header: str | None) -> None:
        """Any site can point its own name at this server, and its page may then read the replies.

        That is DNS rebinding. It needs a name, not an IP address, and gains nothing without the
        token, so a server with a token answers to any name.
        """
        if self.token or header is None:  # a browser always sends one
            return
        name = _host_name(header)
        is_own = name in _OWN_NAMES or name.endswith(".localhost") or _ip_address(name)
        if not (is_own or self._is_allowed(name)):
            raise _forbidden("Host", header)

    def check_origin(self, origin: str | None, host: str | None) -> None:
        """Without a token, only this server's own page may call it from a browser."""
        if self.token or origin is None:
            return
        site = origin.partition("://")[2]
        # A reverse proxy may have put its upstream's address in Host.
        if not (site == host or self._is_allowed(_host_name(site))):
            raise _forbidden("Origin", origin)

    def _is_allowed(self, name: str) -> bool:
        return name in map(_host_name, self.allowed_hosts)

    def credentials(self) -> grpc.ServerCredentials | None:
        if not (self.certificate and self.key):
            return None
        return grpc.ssl_server_credentials([(self.key.read_bytes(), self.certificate.read_bytes())])

    def check_listening(self, host: str, no_auth: bool) -> None:
        """Call this before anything listens on `host`."""
        if self.token and no_auth:
            raise InvalidInput("no-auth", "a token is set as well; choose one")
        if not (self.token or no_auth or is_loopback(host)):
            problem = f"other machines could call {host!r}; set --token or --token-file"
            raise InvalidInput("host", f"{problem}, or give --no-auth to let anyone in")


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


def is_loopback(host: str) -> bool:
    address = _ip_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None


def _host_name(host_and_port: str) -> str:
    return re.sub(r"\.?(:[0-9]+)?$", "", host_and_port.lower())


def _forbidden(header: str, value: str) -> Forbidden:
    remedy = "if it is yours, serve with --token, or add its name to --allowed-hosts"
    return Forbidden(header, f"{value[:100]!r} is not this server; {remedy}")
