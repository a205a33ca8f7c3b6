"""Opening gRPC channels to a service or its replicas."""

import json
import re
from typing import Any

from lookhere.errors import InvalidInput
from lookhere.limits import MAX_MESSAGE_BYTES

CHANNEL_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    # `http_proxy` in the environment would capture even loopback addresses.
    ("grpc.enable_http_proxy", 0),
    # By default the first replica that a name resolves to gets every call.
    ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
]

_HOST_AND_PORT = re.compile(r"[^\s/]+:[0-9]{1,5}")


def checked_address(field: str, address: str) -> str:
    """Accepts `host:port` and gRPC's own schemes, such as `ipv4:a:1,b:2` for replicas."""
    if not (_HOST_AND_PORT.fullmatch(address) or address.startswith(("dns:", "unix:"))):
        raise InvalidInput(field, f"{address!r} is not host:port, such as 127.0.0.1:50051")
    return address
