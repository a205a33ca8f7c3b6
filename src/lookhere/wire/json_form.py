"""Messages as JSON, by protobuf's own mapping. The web API and TorchServe both speak it."""

import json
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message

from lookhere.errors import InvalidInput, LookhereError
from lookhere.wire.totals import check_json, check_message

Parsed = TypeVar("Parsed", bound=Message)


def json_object(body: Any) -> dict[str, Any]:
    """`body` is JSON text, or already what that text holds."""
    if isinstance(body, bytes | bytearray):
        check_json(body)
    try:
        content = json.loads(body) if isinstance(body, bytes | bytearray | str) else body
    except (ValueError, RecursionError) as error:
        raise InvalidInput("request", f"is not JSON: {error}") from error
    if not isinstance(content, dict):
        raise InvalidInput("request", "must be a JSON object")
    return content


def from_json(body: Any, message: Parsed) -> Parsed:
    content = json_object(body)
    try:
        json_format.ParseDict(content, message)
    except (json_format.ParseError, TypeError, ValueError, OverflowError, SystemError) as error:
        raise InvalidInput("request", " ".join(str(error).split())[:300]) from error
    check_message(message.SerializeToString(), message.DESCRIPTOR)
    return message


def to_json(message: Message) -> dict[str, Any]:
    """With the .proto's field names. Zeros and empty lists are written out."""
    # By position, since protobuf 5 renamed the first option.
    return json_format.MessageToDict(message, True, True)


def to_json_text(message: Any) -> bytes:
    """`to_json` as text. One result at a time is held as objects, which take ten times the room."""
    if not (results := getattr(message, "results", ())):
        return _dumped(to_json(message))
    rest = type(message)(**{f.name: v for f, v in message.ListFields() if f.name != "results"})
    others = _dumped({key: value for key, value in to_json(rest).items() if key != "results"})
    listed = b",".join(_dumped(to_json(each)) for each in results)
    return b'{"results":[%b]%b%b' % (listed, b"," * (others != b"{}"), others[1:])


def _dumped(content: dict[str, Any]) -> bytes:
    return json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode()


def error_to(error: LookhereError) -> dict[str, Any]:
    field, message = error.args if isinstance(error, InvalidInput) else ("", str(error))
    return {"error": {"reason": error.reason, "field": field, "message": message}}
