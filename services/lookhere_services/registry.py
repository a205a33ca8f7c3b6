"""From what a user calls a model to that model. Only this module knows the families."""

import logging
import os
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from lookhere.errors import InvalidInput, attempt
from lookhere.stored_files import read_versioned
from lookhere_services.allocator import (
    keep_few_kernels,
    release_compute_threads,
    reuse_freed_memory,
)
from lookhere_services.hardware import Hardware
from lookhere_services.model import AnswerModel, CaptionModel, SegmentModel
from lookhere_services.models import custom
from lookhere_services.models.blip.answerer import BlipAnswerer
from lookhere_services.models.blip.captioner import BlipCaptioner
from lookhere_services.models.decoder_only.answerer import DecoderOnlyAnswerer
from lookhere_services.models.decoder_only.architectures import ARCHITECTURES
from lookhere_services.models.decoder_only.captioner import DecoderOnlyCaptioner
from lookhere_services.models.hub import locate, read_settings
from lookhere_services.models.sam.segmenter import SamSegmenter
from lookhere_services.models.study.checkpoint import DESCRIPTION, FORMAT_VERSION
from lookhere_services.models.study.served import HieCoAttAnswerer, ShowAttendTellCaptioner
from lookhere_services.serving.admission import Admission
from lookhere_services.serving.batcher import Batcher
from lookhere_services.serving.cache import CacheOptions, connect_redis
from lookhere_services.serving.local import LocalAnswerer, LocalCaptioner
from lookhere_services.serving.roles import Answering, Captioning
from lookhere_services.serving.rpc import CaptionServicer, DescribeServicer, Servicer, VqaServicer
from lookhere_services.serving.server import ServicerFactory

logger = logging.getLogger(__name__)

Built = TypeVar("Built")
Location = str | os.PathLike[str] | None

DEFAULT_CAPTIONER = "Salesforce/blip-image-captioning-large"
DEFAULT_ANSWERER = "Salesforce/blip-vqa-base"
DEFAULT_SEGMENTER = "facebook/sam-vit-base"

# By the architecture that a model's own files state.
CAPTIONERS: dict[str, Callable[[str, Hardware], CaptionModel]] = {
    "BlipForConditionalGeneration": BlipCaptioner,
    **dict.fromkeys(ARCHITECTURES, DecoderOnlyCaptioner),
    "show-attend-tell": ShowAttendTellCaptioner,
    "module:Class": custom.captioner,
}
ANSWERERS: dict[str, Callable[[str, Hardware], AnswerModel]] = {
    "BlipForQuestionAnswering": BlipAnswerer,
    **dict.fromkeys(ARCHITECTURES, DecoderOnlyAnswerer),
    "hiecoatt": HieCoAttAnswerer,
    "module:Class": custom.answerer,
}
SEGMENTERS: dict[str, Callable[[str, Hardware], SegmentModel]] = {
    "SamModel": SamSegmenter,
    "module:Class": custom.segmenter,
}


def load_captioner(
    model: Location = None, device: str = "auto", precision: str = "auto", adapter: Location = None
) -> LocalCaptioner:
    """A `Captioner` in this process, for one thread at a time.

    `model` is a Hugging Face name, a folder, or `package.module:Class`. `adapter` is a folder
    from `lookhere train namer`.
    """
    name, hardware = os.fspath(model or DEFAULT_CAPTIONER), Hardware.for_serving(device, precision)
    if adapter:
        return LocalCaptioner(load_nameable(name, hardware, adapter))
    return LocalCaptioner(_builder(name, CAPTIONERS)(name, hardware))


def load_answerer(
    model: Location = None, device: str = "auto", precision: str = "auto"
) -> LocalAnswerer:
    """An `Answerer` in this process; see `load_captioner`."""
    name, hardware = os.fspath(model or DEFAULT_ANSWERER), Hardware.for_serving(device, precision)
    return LocalAnswerer(_builder(name, ANSWERERS)(name, hardware))


def load_segmenter(model: Location, hardware: Hardware) -> SegmentModel:
    name = os.fspath(model or DEFAULT_SEGMENTER)
    if not custom.is_import_path(name):
        import transformers  # noqa: F401 - a missing extra is told before any download
    try:
        segmenter = _builder(name, SEGMENTERS)(name, hardware)
    except InvalidInput as error:
        raise InvalidInput("segmenter", error.problem) from error
    logger.info("Loaded %s", segmenter.identity.info.name)
    return segmenter


def why_no_segmenter() -> str | None:
    """What keeps the default one from loading. It is fetched if need be."""
    if not find_spec("transformers"):
        return "install lookhere with its [describe] extra"
    found = attempt(locate, DEFAULT_SEGMENTER)
    return found.problem if isinstance(found, InvalidInput) else None


def load_nameable(
    name: str, hardware: Hardware, adapter: Location, differentiable: bool = False
) -> BlipCaptioner:
    """A captioner of the family that takes a naming adapter."""
    if _builder(name, CAPTIONERS) is not BlipCaptioner:
        raise InvalidInput("adapter", f"only a BLIP captioner takes one, and {name} is none")
    folder = Path(adapter).expanduser() if adapter else None
    return BlipCaptioner(name, hardware, folder, differentiable)


def load_servicers(
    models: Mapping[str, str | None],
    device: str,
    precision: str,
    cache: CacheOptions,
    max_queue: int,
    adapter: Location = None,
    precisions: Mapping[str, str] | None = None,
) -> list[ServicerFactory]:
    """`models` maps "captioner", "vqa" and "segmenter" each to a model, or to None for the default.

    Any may be left out. A segmenter is served by the captioner. `precisions` overrides
    `precision` by role, as for a job that is to resume.
    """
    if cache.redis_url:
        connect_redis(cache.redis_url)  # a malformed URL should fail before the slow part
    hardware = Hardware.choose(device, precision)
    keep_few_kernels(hardware.device.type)

    segmenter = load_segmenter(models["segmenter"], hardware) if "segmenter" in models else None

    roles: dict[Batcher, tuple[Captioning, Admission]] = {}

    def shared(model: CaptionModel, batcher: Batcher) -> tuple[Captioning, Admission]:
        if batcher not in roles:
            roles[batcher] = Captioning(model, batcher, cache, segmenter), Admission(max_queue)
        return roles[batcher]

    def captioning(model: CaptionModel, batcher: Batcher) -> Servicer:
        return CaptionServicer(*shared(model, batcher))

    def describing(model: CaptionModel, batcher: Batcher) -> Servicer:
        return DescribeServicer(*shared(model, batcher))

    def answering(model: AnswerModel, batcher: Batcher) -> Servicer:
        return VqaServicer(Answering(model, batcher, cache), max_queue)

    # Resuming then refuses one that cannot be had here, and says why.
    usable = {role: each for role, each in (precisions or {}).items() if hardware.can_run(each)}
    factories: list[ServicerFactory] = []
    for role, name in models.items():
        loaded: LocalCaptioner | LocalAnswerer
        if role == "captioner":
            loaded = load_captioner(name, device, usable.get(role, precision), adapter)
            factories.append(partial(captioning, loaded.model))
            factories += [partial(describing, loaded.model)] if segmenter else []
        elif role == "vqa":
            loaded = load_answerer(name, device, usable.get(role, precision))
            factories.append(partial(answering, loaded.model))
        else:
            continue
        info = loaded.info()
        logger.info("Loaded %s, %s on %s", info.name, info.precision, info.device)
    reuse_freed_memory()
    release_compute_threads()
    return factories


def _builder(name: str, builders: Mapping[str, Built]) -> Built:
    if custom.is_import_path(name):
        stated = ["module:Class"]
    elif (description := locate(name) / DESCRIPTION).exists():
        stated = [read_versioned(description, FORMAT_VERSION).get("architecture", "unnamed")]
    else:
        settings = read_settings(name, description.with_name("config.json"))
        stated = settings.get("architectures") or ["unnamed"]
    for architecture in map(str, stated):
        if architecture in builders:
            return builders[architecture]
    raise InvalidInput("model", f"{name} holds a {stated[0]} model, not a {' or '.join(builders)}")
