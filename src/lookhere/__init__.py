"""Tell an image captioner where to look. Needs neither torch nor Ray.

The names below, with those in docs/api.md, are the public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lookhere.arrays import Regions
    from lookhere.asking import FocusedAnswer
    from lookhere.backends import Answerer, Captioner, Segmenter
    from lookhere.client.clients import AsyncClient, Client
    from lookhere.client.remote import RemoteAnswerer, RemoteCaptioner
    from lookhere.descriptions import Description, Outline, Thing
    from lookhere.errors import (
        ImageNotCached,
        InvalidInput,
        LimitExceeded,
        LookhereError,
        Overloaded,
        Unauthenticated,
        Unavailable,
    )
    from lookhere.images import ImageKey, load_image
    from lookhere.options import Decoding, Steering
    from lookhere.policies import Policy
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

__all__ = [
    "Alternative",
    "Answer",
    "Answerer",
    "AsyncClient",
    "AttentionMap",
    "Box",
    "Caption",
    "Captioner",
    "Client",
    "Decoding",
    "Description",
    "FocusedAnswer",
    "Found",
    "ImageKey",
    "ImageNotCached",
    "InvalidInput",
    "LimitExceeded",
    "LookhereError",
    "Mask",
    "ModelInfo",
    "Outline",
    "Overloaded",
    "Point",
    "Policy",
    "Query",
    "Receipt",
    "Region",
    "Regions",
    "RemoteAnswerer",
    "RemoteCaptioner",
    "Reply",
    "Segmenter",
    "Span",
    "Steering",
    "Target",
    "TextScore",
    "Thing",
    "Unauthenticated",
    "Unavailable",
    "WholeImage",
    "WordAttention",
    "load_image",
]  # fmt: skip

# Lightest first. Loading on use keeps NumPy and gRPC out of `lookhere --help`.
_MODULES = (
    "errors", "policies", "options", "images", "regions", "queries", "results", "targets",
    "arrays", "descriptions", "asking", "backends", "client.remote", "client.clients",
)  # fmt: skip


def __getattr__(name: str) -> Any:
    for module in _MODULES if name in __all__ else ():
        if hasattr(loaded := import_module(f"{__name__}.{module}"), name):
            return getattr(loaded, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
