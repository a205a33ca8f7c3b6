"""Errors to and from gRPC statuses."""

import grpc

from lookhere.errors import (
    ImageNotCached,
    InvalidInput,
    LimitExceeded,
    LookhereError,
    Overloaded,
    Unauthenticated,
    Unavailable,
)

_REASON, _FIELD = "lookhere-reason", "lookhere-field"
_CODES = {
    InvalidInput.reason: grpc.StatusCode.INVALID_ARGUMENT,
    LimitExceeded.reason: grpc.StatusCode.INVALID_ARGUMENT,
    ImageNotCached.reason: grpc.StatusCode.NOT_FOUND,
    Overloaded.reason: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Unauthenticated.reason: grpc.StatusCode.UNAUTHENTICATED,
}


def status_of(error: LookhereError) -> tuple[grpc.StatusCode, str, tuple[tuple[str, str], ...]]:
    """Code, details and trailing metadata."""
    metadata = [(_REASON, error.reason)]
    if isinstance(error, InvalidInput) and error.field.isascii() and error.field.isprintable():
        metadata.append((_FIELD, error.field))
    return _CODES.get(error.reason, grpc.StatusCode.INTERNAL), str(error), tuple(metadata)


def error_of(failure: grpc.RpcError, address: str) -> LookhereError:
    code, details = failure.code(), failure.details() or ""
    metadata = {entry[0]: entry[1] for entry in failure.trailing_metadata() or ()}
    reason, field = metadata.get(_REASON, ""), metadata.get(_FIELD, "request")
    if code == grpc.StatusCode.INVALID_ARGUMENT:
        kind = LimitExceeded if reason == LimitExceeded.reason else InvalidInput
        return kind(field, details.removeprefix(f"{field}: "))
    if reason == ImageNotCached.reason:
        return ImageNotCached(details)
    if code == grpc.StatusCode.UNAUTHENTICATED:
        return Unauthenticated(f"{address}: {details}; set --token or LOOKHERE_TOKEN")
    if reason == Overloaded.reason:
        return Overloaded(f"{address}: {details}")
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED:  # with no reason of ours, it is the size
        return LimitExceeded("request", details)
    if code == grpc.StatusCode.DEADLINE_EXCEEDED:
        return Unavailable(f"{address} did not answer before the deadline")
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        hint = "is `lookhere serve` running there, and TLS the same on both ends?"
        return Unavailable(f"cannot reach {address}; {hint} ({details})")
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return InvalidInput("address", f"{address} is another kind of service; are they swapped?")
    return LookhereError(f"{address}: {code.name}: {details}")
