"""The models and their gRPC services. The two loaders give an engine with no server."""

from lookhere_services.registry import load_answerer, load_captioner

__all__ = ["load_answerer", "load_captioner"]
