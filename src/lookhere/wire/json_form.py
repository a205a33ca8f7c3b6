"""Messages as JSON, by protobuf's own mapping. The web API and TorchServe both speak it."""

import json
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message

from lookhere.errors import InvalidInput, LookhereError

Parsed = TypeVar("Parsed", bound=Message)


def json_object(body: Any) -> dict[str, Any]:
    """`body` is JSON text, or already what that text holds."""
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
        return json_format.ParseDict(content, message)
    except (json_format.ParseError, TypeError, ValueError, OverflowError, SystemError) as error:
        raise InvalidInput("request", " ".join(str(error).split())[:300]) from error


def to_json(message: Message) -> dict[str, Any]:
    """With the .proto's field names. Zeros and empty lists are written out."""
    # By position, since protobuf 5 renamed the first option.
    return json_format.MessageToDict(message, True, True)


def error_to(error: LookhereError) -> dict[str, Any]:
    field, message = error.args if isinstance(error, InvalidInput) else ("", str(error))
    return {"error": {"reason": error.reason, "field": field, "message": message}}
