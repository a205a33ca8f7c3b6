"""The API's OpenAPI description, derived from the messages so that it cannot drift from them."""

from importlib.metadata import version
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field

from lookhere.v1 import common_pb2
from lookhere_services.web.api import CALLS, Call
from lookhere_services.web.forms import FORM, is_repeated

Schema = dict[str, Any]

_SCALARS: dict[int, Schema] = {
    Field.TYPE_BOOL: {"type": "boolean"},
    Field.TYPE_BYTES: {"type": "string", "contentEncoding": "base64"},
    Field.TYPE_DOUBLE: {"type": "number"},
    Field.TYPE_FLOAT: {"type": "number"},
    Field.TYPE_STRING: {"type": "string"},
    Field.TYPE_UINT32: {"type": "integer", "minimum": 0},
    Field.TYPE_UINT64: {"type": "string", "pattern": "^[0-9]+$"},
}


def description() -> Schema:
    schemas: dict[str, Schema] = {}
    paths = {call.path: _operation(call, schemas) for call in CALLS}
    about = "Bodies are the messages of protos/lookhere/v1, whose comments explain each field."
    return {
        "openapi": "3.1.0",
        "info": {"title": "lookhere", "version": version("lookhere"), "description": about},
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(call: Call, schemas: dict[str, Schema]) -> Schema:
    def content(schema: Schema) -> Schema:
        return {"content": {"application/json": {"schema": schema}}}

    error = _reference(common_pb2.Error.DESCRIPTOR, schemas)
    operation: Schema = {
        "operationId": call.path.rpartition("/")[2],
        "summary": call.summary,
        "responses": {
            "200": {"description": "Done"} | content(_reference(call.response.DESCRIPTOR, schemas)),
            "default": {
                "description": "400 bad input, 401 wrong token, 403 foreign Host or Origin, "
                "404 image key not cached, "
                "413 past a limit, 429 queue full, 503 a service is away"
            }
            | content({"type": "object", "properties": {"error": error}}),
        },
    }
    if call.request is None:
        return {"get": operation}
    body = content(_reference(call.request.DESCRIPTOR, schemas))
    body["content"][FORM] = {"schema": _form(call.request.DESCRIPTOR, schemas)}
    return {"post": operation | {"requestBody": {"required": True} | body}}


def _form(message: Any, schemas: dict[str, Schema]) -> Schema:
    """The message's fields, with a plain file as its image."""
    fields = {each.name: _field(each, schemas) for each in message.fields if each.name != "data"}
    file = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
    return {"type": "object", "properties": fields | {"image": file}, "required": ["image"]}


def _reference(message: Any, schemas: dict[str, Schema]) -> Schema:
    if message.name not in schemas:
        schema = schemas[message.name] = {"type": "object"}  # first, as a message may hold itself
        schema["properties"] = {each.name: _field(each, schemas) for each in message.fields}
        for choice in (each for each in message.oneofs if len(each.fields) > 1):
            schema["description"] = f"One of {', '.join(each.name for each in choice.fields)}."
    return {"$ref": f"#/components/schemas/{message.name}"}


def _field(field: Any, schemas: dict[str, Schema]) -> Schema:
    if field.message_type:
        schema = _reference(field.message_type, schemas)
    elif field.enum_type:
        schema = {"type": "string", "enum": [value.name for value in field.enum_type.values]}
    else:
        schema = _SCALARS[field.type]
    return {"type": "array", "items": schema} if is_repeated(field) else schema
