"""From what a user calls a model to that model. Only this module knows the families."""

import functools
import logging
import os
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from lookhere.errors import InvalidInput, LookhereError, attempt
from lookhere.stored.files import read_versioned
from lookhere_services.allocator import (
    keep_few_kernels,
    release_compute_threads,
    reuse_freed_memory,
)
from lookhere_services.detecting import Finder
from lookhere_services.hardware import Hardware
from lookhere_services.matching import Matcher
from lookhere_services.model import AnswerModel, CaptionModel, Model, SegmentModel
from lookhere_services.models import custom
from lookhere_services.models.blip.answerer import BlipAnswerer
from lookhere_services.models.blip.captioner import BlipCaptioner
from lookhere_services.models.decoder_only.answerer import DecoderOnlyAnswerer
from lookhere_services.models.decoder_only.architectures import ARCHITECTURES
from lookhere_services.models.decoder_only.captioner import DecoderOnlyCaptioner
from lookhere_services.models.hub import locate, read_settings
from lookhere_services.models.owl.finder import DEFAULT_FINDER, OwlFinder
from lookhere_services.models.sam.sam2 import Sam2Segmenter
from lookhere_services.models.sam.segmenter import SamSegmenter
from lookhere_services.models.siglip.matcher import DEFAULT_MATCHER, SiglipMatcher
from lookhere_services.models.study.checkpoint import DESCRIPTION, FORMAT_VERSION
from lookhere_services.models.study.served import HieCoAttAnswerer, ShowAttendTellCaptioner
from lookhere_services.pipeline.asking.answering import Answering
from lookhere_services.pipeline.finding.loading import FinderModel
from lookhere_services.pipeline.finding.searcher import Searcher
from lookhere_services.pipeline.outlining import Outlining
from lookhere_services.pipeline.roles import Captioning
from lookhere_services.pipeline.second_look.lexicon import Lexicon
from lookhere_services.pipeline.second_look.namer import SecondModel
from lookhere_services.pipeline.second_look.nouns import Nouns
from lookhere_services.pipeline.second_look.viewer import Viewer
from lookhere_services.serving.admission import Admission
from lookhere_services.serving.batcher import Batcher
from lookhere_services.serving.cache import CacheOptions, connect_redis
from lookhere_services.serving.local import LocalAnswerer, LocalCaptioner
from lookhere_services.serving.rpc import (
    CaptionServicer,
    DescribeServicer,
    FindServicer,
    VqaServicer,
)
from lookhere_services.serving.server import ServicerFactory

logger = logging.getLogger(__name__)

Built = TypeVar("Built")
Loaded = TypeVar("Loaded", bound=Model[Any, Any, Any])
Location = str | os.PathLike[str] | None

DEFAULT_CAPTIONER = "Salesforce/blip-image-captioning-large"
DEFAULT_ANSWERER = "Salesforce/blip-vqa-base"
DEFAULT_NAMER, NO_NAMER = DEFAULT_MATCHER, "none"
NO_FINDER = "none"
DEFAULT_SEGMENTER = "facebook/sam2.1-hiera-tiny"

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
NAMERS: dict[str, Callable[[str, Hardware], Matcher]] = dict.fromkeys(
    ("SiglipModel", "siglip"), SiglipMatcher
)
FINDERS: dict[str, Callable[[str, Hardware], Finder]] = dict.fromkeys(
    ("OwlViTForObjectDetection", "Owlv2ForObjectDetection", "owlvit", "owlv2"), OwlFinder
)
SEGMENTERS: dict[str, Callable[[str, Hardware], SegmentModel]] = {
    "SamModel": SamSegmenter,
    **dict.fromkeys(("Sam2Model", "Sam2VideoModel"), Sam2Segmenter),
    "module:Class": custom.segmenter,
}


def load_captioner(
    model: Location = None,
    device: str = "auto",
    precision: str = "auto",
    adapter: Location = None,
    namer: Location = None,
    nouns: Location = None,
    finder: Location = None,
) -> LocalCaptioner:
    """A `Captioner` in this process, for one thread at a time.

    `model` is a Hugging Face name, a folder, or `package.module:Class`. `adapter` is a folder
    from `lookhere train namer`. `namer` is the model of the second look, or "none", and `nouns`
    a file of more nouns for it. `finder`, which may be "none", loads when a target first needs it.
    """
    captioner = _captioner(model, Hardware.for_serving(device, precision), adapter)
    namer = namer or os.environ.get("LOOKHERE_NAMER")
    second = _second_model(namer, nouns, model, adapter, Hardware.for_serving(device, precision))
    if (finder := finder or os.environ.get("LOOKHERE_FINDER")) == NO_FINDER:
        return LocalCaptioner(captioner, second)
    hardware = Hardware.for_serving(device, precision)
    table = second.lexicon.nouns if second else None
    load = functools.cache(lambda: load_finder(finder, hardware, table))
    return LocalCaptioner(captioner, second, load)


def _captioner(model: Location, hardware: Hardware, adapter: Location) -> CaptionModel:
    name = os.fspath(model or DEFAULT_CAPTIONER)
    if adapter:
        return load_nameable(name, hardware, adapter)
    return _builder(name, CAPTIONERS)(name, hardware)


def namer_for(namer: Location, captioner: Location) -> str | None:
    """The model of the second look, if there is to be one."""
    if namer:
        return None if os.fspath(namer) == NO_NAMER else os.fspath(namer)
    # A class of the user's own is served as it is, unless they ask for a namer.
    return None if custom.is_import_path(os.fspath(captioner or "")) else DEFAULT_NAMER


def _second_model(
    namer: Location, nouns: Location, captioner: Location, adapter: Location, hardware: Hardware
) -> SecondModel | None:
    if (name := namer_for(namer, captioner)) is None:
        if nouns:
            raise InvalidInput("nouns", "are for the second look, and there is no --namer")
        return None
    table = Nouns.load(Path(nouns).expanduser() if nouns else None)
    try:
        matcher = _builder(name, NAMERS)(name, hardware)
    except InvalidInput as error:
        raise InvalidInput("namer", f"{error.problem}; --namer none does without") from error
    return SecondModel(matcher, Lexicon(matcher, table), has_own_adapter=bool(adapter))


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
        return _builder(name, SEGMENTERS)(name, hardware)
    except InvalidInput as error:
        raise InvalidInput("segmenter", error.problem) from error


def load_finder(model: Location, hardware: Hardware, nouns: Nouns | None = None) -> FinderModel:
    name = os.fspath(model or DEFAULT_FINDER)
    try:
        finder = _logged(_builder(name, FINDERS)(name, hardware))
    except InvalidInput as error:
        raise InvalidInput("finder", error.problem) from error
    loaded = FinderModel.of(finder, nouns or Nouns.load())
    release_compute_threads()
    return loaded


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
    nouns: Location = None,
    defer_finder: bool = False,
) -> list[ServicerFactory]:
    """`models` maps roles to models, or to None for the default. Any role may be left out.

    The roles are "vqa" and "captioner", which also serves "namer", "finder" and "segmenter".
    `precisions` overrides `precision` by role, as for a job that is to resume. With `defer_finder`
    that model is fetched and loaded when a request first needs it.
    """
    if cache.redis_url:
        connect_redis(cache.redis_url)  # a malformed URL should fail before the slow part
    machine = Hardware.choose(device, precision)
    keep_few_kernels(machine.device.type)

    def hardware(role: str) -> Hardware:
        # Resuming refuses a recorded precision that cannot be had here, and says why.
        recorded = (precisions or {}).get(role, "")
        return Hardware.for_serving(device, recorded if machine.can_run(recorded) else precision)

    factories: list[ServicerFactory] = []
    name, captioner, segmenter, second = models.get("captioner"), None, None, None
    finder: Callable[[], FinderModel] | None = None
    if "segmenter" in models:
        segmenter = _logged(load_segmenter(models["segmenter"], hardware("segmenter")))
    if "captioner" in models:
        captioner = _logged(_captioner(name, hardware("captioner"), adapter))
    if "namer" in models:
        second = _second_model(models["namer"], nouns, name, adapter, hardware("namer"))
    if second:
        _logged(second.matcher)
    if "finder" in models and models["finder"] != NO_FINDER:
        table = second.lexicon.nouns if second else None
        finder = functools.cache(lambda: load_finder(models["finder"], hardware("finder"), table))
        if defer_finder:
            finder = _failing_into_the_log(finder)
        else:
            finder()
    if captioner:

        @functools.cache
        def shared(batcher: Batcher) -> tuple[Captioning, Admission]:
            role = Captioning(captioner, batcher, cache, segmenter, second, finder)
            return role, Admission(max_queue)

        factories.append(lambda batcher: CaptionServicer(*shared(batcher)))
        factories.append(lambda batcher: DescribeServicer(*shared(batcher)))
        factories.append(lambda batcher: FindServicer(*shared(batcher)))
    elif finder:

        def alone(batcher: Batcher) -> FindServicer:
            viewer = Viewer(second.matcher, second.lexicon, batcher, cache) if second else None
            outlining = Outlining(segmenter, batcher, cache) if segmenter else None
            namer = second.info if second else None
            role = Searcher(finder, batcher, cache, viewer, namer, outlining)
            return FindServicer(role, Admission(max_queue))

        factories.append(alone)
    if "vqa" in models:
        vqa = os.fspath(models["vqa"] or DEFAULT_ANSWERER)
        answerer = _logged(_builder(vqa, ANSWERERS)(vqa, hardware("vqa")))
        factories.append(
            lambda batcher: VqaServicer(Answering(answerer, batcher, cache), max_queue)
        )
    reuse_freed_memory()
    release_compute_threads()
    return factories


def _failing_into_the_log(load: Callable[[], FinderModel]) -> Callable[[], FinderModel]:
    """The cause may name this machine's folders, and is no fault of the request that meets it."""

    def loaded() -> FinderModel:
        try:
            return load()
        except InvalidInput as error:
            logger.error("%s", error)
            raise LookhereError(
                "the finder could not be loaded; the service's log says why"
            ) from None

    return loaded


def _logged(model: Loaded) -> Loaded:
    info = model.identity.info
    logger.info("Loaded %s, %s on %s", info.name, info.precision, info.device)
    return model


def _builder(name: str, builders: Mapping[str, Built]) -> Built:
    if custom.is_import_path(name):
        stated = ["module:Class"]
    elif (description := locate(name) / DESCRIPTION).exists():
        stated = [read_versioned(description, FORMAT_VERSION).get("architecture", "unnamed")]
    else:
        settings = read_settings(name, description.with_name("config.json"))
        stated = settings.get("architectures") or [settings.get("model_type", "unnamed")]
    for architecture in map(str, stated):
        if architecture in builders:
            return builders[architecture]
    raise InvalidInput("model", f"{name} holds a {stated[0]} model, not a {' or '.join(builders)}")
