"""The library's types as messages, and back.

Fields are matched by name, so a new one needs only its line in a dataclass and its line in a
proto. The messages that have another shape than their type are in `_WRITERS` and `_READERS`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import Message

from lookhere.asking import Answered, Evidence
from lookhere.descriptions import Description, Thing
from lookhere.errors import InvalidInput, LimitExceeded
from lookhere.geometry import resample
from lookhere.images import ImageKey, check_size
from lookhere.limits import LIMITS, Limits, check_limit
from lookhere.options import Decoding, Steering
from lookhere.queries import Query
from lookhere.regions import AttentionMap, Box, Mask, Point, Region, WholeImage
from lookhere.results import (
    Alternative,
    Answer,
    Caption,
    Found,
    ModelInfo,
    Receipt,
    Reply,
    Span,
    TextScore,
    WordAttention,
)
from lookhere.targets import Target

Kind = TypeVar("Kind", bound=Message)
Fields = dict[str, Any]

# For each message that has the fields of a type, that type.
TYPES: dict[str, Any] = {
    **{kind.__name__: kind for kind in (Box, Point, WholeImage, Target, Steering, Decoding)},
    **{kind.__name__: kind for kind in (Caption, WordAttention, Span, TextScore, Thing, Limits)},
    **dict.fromkeys(("Alternative", "RankedText"), Alternative),
    **dict.fromkeys(("CaptionResponse", "ScoreResponse"), Reply),
    **dict.fromkeys(("AnswerResponse", "SegmentResponse"), Reply),
    "DescribeResponse": Description,
    "Found": Found,
    "Question": Query,
    "Evidence": Evidence,
    "ExplainResponse": Reply,
}
_SHAPES = {Box: "box", Point: "point", Mask: "mask", AttentionMap: "map", WholeImage: "whole_image"}
# A multiple of both built-in grids (24 and 14), so shrinking to it changes no cell of theirs.
_SHRUNK_SIDE = 336


def to_message(kind: type[Kind], value: Any) -> Kind:
    """`value` is one of the library's types, or a dict of the message's fields."""
    return kind(**_written(value, kind.DESCRIPTOR))


def from_message(message: Any) -> Any:
    """The value that a message stands for; if it has no type here, a dict of its fields."""
    name = message.DESCRIPTOR.name
    if name in _READERS:
        return _READERS[name](message)
    return TYPES.get(name, dict)(**fields_of(message))


def fields_of(message: Any, *only: str) -> Fields:
    """Its fields as the library's types. One that is not set is left out, to take its default."""
    values = {}
    for field in message.DESCRIPTOR.fields:
        if only and field.name not in only:
            continue
        value = getattr(message, field.name)
        is_message = isinstance(value, Message)
        if (is_message or field.containing_oneof) and not message.HasField(field.name):
            continue
        if is_message:
            values[field.name] = from_message(value)
        elif field.message_type:
            values[field.name] = _read_list(field.name, value)
        elif field.enum_type:
            if known := field.enum_type.values_by_number.get(value):
                value = known.name.removeprefix(_prefix(field.enum_type)).lower()
            if value != "unspecified":
                values[field.name] = str(value)
        else:
            values[field.name] = (
                value if isinstance(value, str | bytes | float | int) else (*value,)
            )
    return values


def _read_list(name: str, messages: Any) -> tuple[Any, ...]:
    values = []
    for index, message in enumerate(messages):
        try:
            values.append(from_message(message))
        except InvalidInput as error:
            raise error.within(f"{name}[{index}]") from None
    return tuple(values)


def _written(value: Any, descriptor: Any) -> Fields:
    """Nested dicts, which a message's constructor takes."""
    if not isinstance(value, dict):
        value = _WRITERS.get(descriptor.name, vars)(value)
    fields = {}
    for field in descriptor.fields:
        if (item := value.get(field.name)) is None:
            continue
        if field.enum_type:
            item = _prefix(field.enum_type) + item.upper()
        elif field.message_type and isinstance(item, list | tuple):
            item = [_written(entry, field.message_type) for entry in item]
        elif field.message_type:
            item = _written(item, field.message_type)
        fields[field.name] = item
    return fields


def _prefix(enum: Any) -> str:
    """Our "area" is REGION_MAP_AREA, in an enum whose zero is REGION_MAP_UNSPECIFIED."""
    return str(enum.values[0].name).removesuffix("UNSPECIFIED")


def _write_image(image: bytes | ImageKey) -> Fields:
    if isinstance(image, ImageKey):
        return {"key": image.digest}
    check_limit("image", len(image), LIMITS.max_image_bytes, "bytes")
    return {"data": image}


def _read_image(message: Any) -> bytes | ImageKey:
    if message.HasField("key"):
        return ImageKey(message.key)
    data: bytes = message.data
    check_limit("image", len(data), LIMITS.max_image_bytes, "bytes")
    return data


def _write_region(region: Region) -> Fields:
    if isinstance(region, AttentionMap) and region.weights.size > _SHRUNK_SIDE**2:
        rows, columns = (min(side, _SHRUNK_SIDE) for side in region.weights.shape)
        region = AttentionMap(resample(region.weights, (rows, columns)))
    return {shape: region for kind, shape in _SHAPES.items() if isinstance(region, kind)}


def _read_region(message: Any) -> Any:
    if not (shape := message.WhichOneof("shape")):
        raise InvalidInput("shape", "is not set; give a box, point, mask, map or whole_image")
    check_limit("mask.runs", len(message.mask.runs), LIMITS.max_map_cells, "runs")
    return from_message(getattr(message, shape))


def _write_map(attention: AttentionMap) -> Fields:
    height, width = attention.weights.shape
    # A view, since as lists all the maps of a reply would take eight times the memory at once.
    return {"height": height, "width": width, "weights": attention.weights.ravel().data}


def _read_map(message: Any) -> AttentionMap:
    cells = message.height * message.width
    check_limit("map", cells, LIMITS.max_map_cells, "cells")
    check_size("map", message.width, message.height)
    if len(message.weights) != cells:
        shape = f"{message.height} x {message.width}"
        raise InvalidInput("map.weights", f"has {len(message.weights)} values, not {shape}")
    weights = np.fromiter(message.weights, np.float32, cells)
    return AttentionMap(weights.reshape(message.height, message.width))


def _write_receipt(receipt: Receipt) -> Fields:
    width, height = receipt.image_size
    image = {"image_key": receipt.image_key.digest, "image_width": width, "image_height": height}
    return vars(receipt) | image


def _read_receipt(message: Any) -> Receipt:
    values = fields_of(message)
    size = values.pop("image_width"), values.pop("image_height")
    return Receipt(ImageKey(values.pop("image_key")), size, **values)


def _read_info(message: Any) -> ModelInfo:
    values = fields_of(message)
    return ModelInfo(grid=(values.pop("grid_height"), values.pop("grid_width")), **values)


def _write_answer(answer: Answer) -> Fields:
    levels = [
        {"level": level, "image": cells, "word_weights": answer.word_weights.get(level)}
        for level, cells in answer.attention.items()
    ]
    return vars(answer) | {"levels": levels}


def _read_answer(message: Any) -> Answer:
    values, attention, word_weights = fields_of(message), {}, {}
    for entry in values.pop("levels"):
        attention[entry["level"]] = entry["image"]
        if entry["word_weights"]:
            word_weights[entry["level"]] = entry["word_weights"]
    return Answer(attention=attention, word_weights=word_weights, **values)


def _read_answered(message: Any) -> Answered:
    if not message.HasField("attention"):
        raise InvalidInput("attention", "is not set; give one of the answer's maps")
    return Answered(**fields_of(message))


def _read_error(message: Any) -> InvalidInput:
    kind = LimitExceeded if message.reason == LimitExceeded.reason else InvalidInput
    return kind(message.field, message.message)


def _write_result(field: str) -> Callable[[Any], Fields]:
    return lambda result: {"error" if isinstance(result, InvalidInput) else field: result}


def _read_result(message: Any) -> Any:
    """The outcome of one item: its error, or else its first field."""
    field = "error" if message.HasField("error") else message.DESCRIPTOR.fields[0].name
    return fields_of(message, field)[field]


_WRITERS: dict[str, Callable[[Any], Fields]] = {
    "Image": _write_image,
    "Region": _write_region,
    "AttentionMap": _write_map,
    "Receipt": _write_receipt,
    "ModelInfo": lambda info: (
        vars(info) | {"grid_height": info.grid[0], "grid_width": info.grid[1]}
    ),
    "GetCaptionInfoResponse": lambda info: vars(info) | {"model": info},
    "Answer": _write_answer,
    "Error": lambda error: {"reason": error.reason, "field": error.field, "message": error.problem},
    "CaptionResult": _write_result("caption"),
    "ScoreResult": _write_result("scores"),
    "ExplainResult": _write_result("evidence"),
    "AnswerResult": _write_result("answer"),
    "SegmentResult": _write_result("mask"),
    "FindResponse": lambda reply: {"regions": reply.results, "receipt": reply.receipt},
}
_READERS: dict[str, Callable[[Any], Any]] = {
    "Image": _read_image,
    "Region": _read_region,
    "AttentionMap": _read_map,
    "Mask": lambda message: Mask(message.height, message.width, list(message.runs)),
    "Receipt": _read_receipt,
    "ModelInfo": _read_info,
    "GetCaptionInfoResponse": lambda message: replace(
        _read_info(message.model), **fields_of(message, "steering", "decoding")
    ),
    "GetVqaInfoResponse": lambda message: _read_info(message.model),
    "GetDescribeInfoResponse": lambda message: _read_info(message.model),
    "FindResponse": lambda message: Reply(*fields_of(message).values()),
    "Answer": _read_answer,
    "Answered": _read_answered,
    "ExplainResult": _read_result,
    "Error": _read_error,
    **dict.fromkeys(
        ("CaptionResult", "ScoreResult", "AnswerResult", "SegmentResult"), _read_result
    ),
}
