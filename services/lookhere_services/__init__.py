"""The models and their services. The two loaders give an engine with no server."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lookhere_services.registry import load_answerer, load_captioner

__all__ = ["load_answerer", "load_captioner"]


def __getattr__(name: str) -> Any:
    """Loading on use keeps torch out of the web server."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lookhere_services import registry

    return getattr(registry, name)
