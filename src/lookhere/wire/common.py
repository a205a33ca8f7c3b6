"""The messages of common.proto."""

from dataclasses import asdict, fields

import numpy as np

from lookhere.errors import InvalidInput
from lookhere.images import ImageKey, check_size
from lookhere.limits import LIMITS, Limits, check_limit
from lookhere.regions import AttentionMap
from lookhere.results import ModelInfo, Receipt
from lookhere.v1 import common_pb2 as pb

_SOURCES = {
    "computed": pb.FEATURE_SOURCE_COMPUTED,
    "memory": pb.FEATURE_SOURCE_MEMORY,
    "redis": pb.FEATURE_SOURCE_REDIS,
}
_SOURCE_NAMES = {value: name for name, value in _SOURCES.items()}


def image_to(image: bytes | ImageKey) -> pb.Image:
    if isinstance(image, ImageKey):
        return pb.Image(key=image.digest)
    check_limit("image", len(image), LIMITS.max_image_bytes, "bytes")
    return pb.Image(data=image)


def image_from(message: pb.Image) -> bytes | ImageKey:
    if message.WhichOneof("source") == "key":
        return ImageKey(message.key)
    data = message.data
    check_limit("image", len(data), LIMITS.max_image_bytes, "bytes")
    return data


def priority_to(bulk: bool) -> pb.Priority:
    return pb.PRIORITY_BULK if bulk else pb.PRIORITY_INTERACTIVE


def map_to(attention: AttentionMap) -> pb.AttentionMap:
    height, width = attention.weights.shape
    return pb.AttentionMap(height=height, width=width, weights=attention.weights.ravel().tolist())


def map_from(message: pb.AttentionMap) -> AttentionMap:
    cells = message.height * message.width
    check_limit("map", cells, LIMITS.max_map_cells, "cells")
    check_size("map", message.width, message.height)
    if len(message.weights) != cells:
        shape = f"{message.height} x {message.width}"
        raise InvalidInput("map.weights", f"has {len(message.weights)} values, not {shape}")
    weights = np.fromiter(message.weights, np.float32, cells)
    return AttentionMap(weights.reshape(message.height, message.width))


def receipt_to(receipt: Receipt) -> pb.Receipt:
    return pb.Receipt(
        image_key=receipt.image_key.digest,
        image_width=receipt.image_size[0],
        image_height=receipt.image_size[1],
        features=_SOURCES[receipt.features],
        queue_seconds=receipt.queue_seconds,
        compute_seconds=receipt.compute_seconds,
        model_revision=receipt.model_revision,
        model_precision=receipt.model_precision,
    )


def receipt_from(message: pb.Receipt) -> Receipt:
    return Receipt(
        ImageKey(message.image_key),
        (message.image_width, message.image_height),
        _SOURCE_NAMES.get(message.features, "computed"),
        message.queue_seconds,
        message.compute_seconds,
        message.model_revision,
        message.model_precision,
    )


def info_to(info: ModelInfo) -> pb.ModelInfo:
    values = asdict(info)
    del values["steering"], values["decoding"]  # they travel beside it, in caption.proto
    values["grid_height"], values["grid_width"] = values.pop("grid")
    return pb.ModelInfo(**values)


def info_from(message: pb.ModelInfo) -> ModelInfo:
    return ModelInfo(
        message.name,
        message.revision,
        (message.grid_height, message.grid_width),
        message.precision,
        message.device,
        tuple(message.policies),
        message.default_policy,
        tuple(message.levels),
        tuple(message.answers),
        Limits(**{field.name: getattr(message.limits, field.name) for field in fields(Limits)}),
        abilities=tuple(message.abilities),
    )
