"""Taking a port, with an error that says what to do."""

import errno
import socket

from lookhere.errors import InvalidInput

_REASONS = {errno.EADDRINUSE: "it is in use", errno.EACCES: "not permitted"}


def listen(host: str, port: int, flag: str = "port") -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        reason = _REASONS.get(error.errno or 0, "no such address here")
        raise cannot_listen(host, port, reason, flag) from error


def cannot_listen(host: str, port: int, reason: str, flag: str = "port") -> InvalidInput:
    return InvalidInput(
        flag, f"cannot listen on {joined(host, port)} ({reason}); choose another --{flag} or --host"
    )


def joined(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"
