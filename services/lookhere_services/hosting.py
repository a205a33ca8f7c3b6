"""Loading models, ready for a server to host."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from lookhere_services.captioning.servicer import CaptionServicer
from lookhere_services.hardware import (
    Hardware,
    keep_few_kernels,
    release_compute_threads,
    reuse_freed_memory,
)
from lookhere_services.registry import (
    DEFAULT_ANSWERER,
    DEFAULT_CAPTIONER,
    load_answerer,
    load_captioner,
)
from lookhere_services.runtime.batcher import Batcher
from lookhere_services.runtime.cache import connect_redis
from lookhere_services.runtime.server import Services
from lookhere_services.runtime.servicer import ServiceOptions, Servicer
from lookhere_services.vqa.servicer import VqaServicer

logger = logging.getLogger(__name__)

_ROLES: dict[str, tuple[str, Callable[..., Any], Callable[..., Servicer[Any, Any]]]] = {
    "captioner": (DEFAULT_CAPTIONER, load_captioner, CaptionServicer),
    "vqa": (DEFAULT_ANSWERER, load_answerer, VqaServicer),
}


def host_models(
    models: Mapping[str, str | None], device: str, precision: str, options: ServiceOptions
) -> Services:
    """`models` maps "captioner", "vqa" or both to a model, or to None for the default."""
    if options.redis_url:
        connect_redis(options.redis_url)  # a malformed URL should fail before the slow part
    keep_few_kernels(Hardware.choose(device, precision))
    builders: list[Callable[[Batcher], Servicer[Any, Any]]] = []
    for role, model in models.items():
        default, load, servicer = _ROLES[role]
        engine = load(model or default, device, precision)
        info = engine.info()
        logger.info("Loaded %s, %s on %s", info.name, info.precision, info.device)
        builders.append(partial(servicer, engine, options=options))
    reuse_freed_memory()
    release_compute_threads()
    return lambda batcher: [build(batcher) for build in builders]
