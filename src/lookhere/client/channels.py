"""Opening gRPC channels to a service or its replicas."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from lookhere.errors import InvalidInput
from lookhere.limits import MAX_MESSAGE_BYTES

# The standard health check and its "serving" reply, as bytes, to spare the client a package.
HEALTH_CHECK, SERVING = "/grpc.health.v1.Health/Check", b"\x08\x01"
PING_MILLISECONDS = 20_000
_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    # `http_proxy` in the environment would capture even loopback addresses.
    ("grpc.enable_http_proxy", 0),
    # By default the first replica that a name resolves to gets every call.
    ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # A machine that vanishes closes no socket. Pings end its calls long before their deadline.
    ("grpc.keepalive_time_ms", PING_MILLISECONDS),
    ("grpc.keepalive_timeout_ms", PING_MILLISECONDS),
    ("grpc.http2.ping_timeout_ms", PING_MILLISECONDS),
    ("grpc.http2.max_pings_without_data", 0),
]

_HOST_AND_PORT = re.compile(r"[^\s/]+:[0-9]{1,5}")

# False: plain text. True: TLS, trusting the usual authorities. A path: trusting that PEM file.
Tls = bool | str | os.PathLike[str]


@dataclass(frozen=True)
class Endpoint:
    """All that it takes to reach a service. It holds no file name, so it can go to Ray workers."""

    address: str  # `host:port`, or one of gRPC's schemes, such as `ipv4:a:1,b:2` for replicas
    token: str | None = field(default=None, repr=False)
    tls: bool = False
    authority: bytes | None = field(default=None, repr=False)

    @classmethod
    def of(
        cls, at: "str | Endpoint", token: str | None = None, tls: Tls = False, name: str = "address"
    ) -> "Endpoint":
        if isinstance(at, Endpoint):
            return at
        if not (_HOST_AND_PORT.fullmatch(at) or at.startswith(("dns:", "unix:"))):
            raise InvalidInput(name, f"{at!r} is not host:port, such as 127.0.0.1:50051")
        authority = None if isinstance(tls, bool) else read_pem("tls", Path(tls))
        return cls(at, checked_token(token), bool(tls), authority)

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()

    def open(self, api: Any = grpc) -> Any:
        """A channel. `api` is `grpc` or `grpc.aio`."""
        if not self.tls:
            return api.insecure_channel(self.address, _OPTIONS)
        credentials = grpc.ssl_channel_credentials(self.authority)
        return api.secure_channel(self.address, credentials, _OPTIONS)


def checked_token(token: str | None) -> str | None:
    """Without the line break that a secret read from a file ends in."""
    if not token:
        return None
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise InvalidInput("token", "must be printable ASCII with no spaces")
    return token.strip()


def read_pem(name: str, path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InvalidInput(name, f"cannot read {path}: {error.strerror}") from error
    if b"-----BEGIN" not in data:
        raise InvalidInput(name, f"{path} is not a PEM file")
    return data
