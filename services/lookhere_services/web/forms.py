"""A call as a multipart form, so that `curl -F image=@photo.jpg` needs no base64.

Each part is one field of the call's message. A text or a number is written as it is, and a
message as JSON. A list takes a JSON list, or one part for each item.
"""

import json
import math
from contextlib import suppress
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS, check_limit
from lookhere.wire.json_form import Parsed, from_json
from lookhere.wire.totals import check_json

FORM = "multipart/form-data"
_MAX_PARTS = LIMITS.max_texts + 2 * LIMITS.max_items
_SWITCHES = {"true": True, "1": True, "on": True, "false": False, "0": False}


class _Part(NamedTuple):
    name: str
    content: bytes
    is_file: bool


def from_form(body: bytearray, content_type: str, message: Parsed) -> Parsed:
    parts = _parts(body, content_type)
    images = [part.content for part in parts if part.name == "image" and part.is_file]
    others = [part for part in parts if not (part.name == "image" and part.is_file)]
    if len(images) > 1 or (images and any(part.name == "image" for part in others)):
        raise InvalidInput("image", "is given more than once; a call takes one")
    check_json(b",".join(part.content for part in others))
    from_json(_content(others, message.DESCRIPTOR), message)
    if images:
        check_limit("image", len(images[0]), LIMITS.max_image_bytes, "bytes")
        holder: Any = getattr(message, "image", message)  # a preview has no `image` around it
        holder.data = images[0]
    elif not any(part.name == "image" for part in others):
        raise InvalidInput("image", "is missing; send the file in a part of that name")
    return message


def is_repeated(field: Any) -> bool:
    # Newer protobuf has only `is_repeated`, and older only `label`.
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == 3)


def _parts(body: bytearray, content_type: str) -> list[_Part]:
    parts: list[_Part] = []
    ended: list[bool] = []

    def add(name: bytes | None, content: bytes, is_file: bool) -> None:
        parts.append(_Part((name or b"").decode(errors="replace"), content, is_file))
        check_limit("request", len(parts), _MAX_PARTS, "parts")

    def on_field(field: Field) -> None:
        add(field.field_name, field.value or b"", is_file=False)

    def on_file(file: File) -> None:
        file.file_object.seek(0)
        add(file.field_name, file.file_object.read(), is_file=True)
        file.close()

    # Starlette's own reader would put a photo in a temporary file, even under --no-store.
    in_memory = {"MAX_MEMORY_FILE_SIZE": math.inf}
    try:
        boundary = parse_options_header(content_type)[1].get(b"boundary")
        parser = FormParser(
            FORM, on_field, on_file, lambda: ended.append(True), boundary, config=in_memory
        )
        parser.write(bytes(body))
    except FormParserError as error:
        raise InvalidInput("request", f"is not a multipart form: {str(error)[:100]}") from error
    if not ended:
        raise InvalidInput("request", "ended before its form's last boundary")
    return parts


def _content(parts: list[_Part], descriptor: Any) -> dict[str, Any]:
    """What the same call would hold as JSON."""
    content: dict[str, Any] = {}
    for part in parts:
        if not (field := descriptor.fields_by_name.get(part.name)):
            known = ", ".join(dict.fromkeys(["image", *descriptor.fields_by_name.keys()]))
            raise InvalidInput("request", f"has a part {part.name[:60]!r}; it takes {known}")
        try:
            text = part.content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InvalidInput(part.name, "is not UTF-8 text") from None
        if is_repeated(field):
            content.setdefault(part.name, []).extend(_items(field, text))
        elif part.name in content:
            raise InvalidInput(part.name, "is given more than once")
        else:
            content[part.name] = _value(field, text)
    return content


def _items(field: Any, text: str) -> list[Any]:
    if text.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            return list(json.loads(text))
    return [_value(field, text)]


def _value(field: Any, text: str) -> Any:
    """Protobuf itself reads numbers and enums from text."""
    if field.type == FieldDescriptor.TYPE_BOOL:
        if text.lower() not in _SWITCHES:
            raise InvalidInput(field.name, f"{text[:20]!r} is neither true nor false")
        return _SWITCHES[text.lower()]
    if not field.message_type:
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if field.name == "image":
            raise InvalidInput("image", "is no file; with curl, write image=@photo.jpg") from None
        raise InvalidInput(field.name, f"is not JSON: {error}") from None
