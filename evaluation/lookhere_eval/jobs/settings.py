"""The two experiments: the study's, and the default one with its controls."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from lookhere.datasets import Dataset
from lookhere.errors import InvalidInput
from lookhere.policies import FORCING_ALONE, NAMED, Policy
from lookhere.results import DEFAULT_LEVEL, LEVELS, ModelInfo
from lookhere.targets import THESIS_DECODING, THESIS_STEERING, Decoding, Steering
from lookhere_eval.jobs.client import check_supported
from lookhere_eval.jobs.resuming import recorded_group
from lookhere_eval.jobs.sampling import LARGE, median_size, valid_boxes

PRESETS = ("default", "thesis")

_THESIS_BOX_POLICIES = (
    "unlimited",
    *("limited-3", "limited-6", "limited-9"),
    *("additive-1", "additive-2", "additive-3"),
)
_THESIS_QUESTION_POLICIES = ("unlimited", "limited-6", "additive-3")
_STRENGTH_SWEEP = ("additive-0.5", "additive-1.5", "unlimited")
_CROPS = 400


@dataclass(frozen=True)
class Options:
    """What a user states. None is the recorded value on resuming, and else the default.

    `Settings` says what each means. The thesis preset takes only `limit`.
    """

    preset: str | None = None
    limit: int | None = None
    seed: int | None = None
    policy: str | None = None
    steering: Steering = field(default_factory=Steering)
    decoding: Decoding = field(default_factory=Decoding)
    crops: int | None = None
    crop_margin: float | None = None
    brief: bool | None = None
    outside_coco: bool | None = None
    zooms: int | None = None
    label_images: int | None = None
    pairs: int | None = None

    def __post_init__(self) -> None:
        if self.preset not in (None, *PRESETS):
            raise InvalidInput("preset", f"{self.preset!r} is not one of {', '.join(PRESETS)}")
        if self.preset == "thesis":
            # Spelling out one of the default experiment's own values asks for nothing.
            harmless = {"steering": Steering(), "decoding": Decoding(), "crops": _CROPS}
            for name, value in self.stated().items():
                if name not in ("preset", "limit") and value and value != harmless.get(name):
                    raise InvalidInput(name, "the thesis preset fixes this; leave one of them out")

    def stated(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class Settings:
    """Options with every default filled in, as a run's manifest stores them.

    `policy` and the last of `levels` are the ones that headline figures and pictures use.
    """

    preset: str
    policy: str
    box_policies: tuple[str, ...]
    question_policies: tuple[str, ...]
    levels: tuple[str, ...]
    large: tuple[float, float]
    steering: Steering
    decoding: Decoding
    limit: int | None = None  # the first so many images
    seed: int = 0
    crops: int = 0  # boxes to crop and caption as a control
    crop_margin: float = 0  # above 0, also crop with this margin, as a share of the box's sides
    baseline: str | None = None  # a policy to run on every box as a control
    region_kinds: tuple[str, ...] = ("box",)  # the ways to point at an object
    counts_same_class: bool = False  # a box's record says how many others share its category
    brief: bool = False  # no sweep, no uniform map, only "other" questions at one level
    outside_coco: bool = False  # draw only boxes of classes that COCO lacks
    zooms: int = 0  # images whose small boxes are captioned again with zoom
    label_images: int = 0  # images whose boxes are given the best of the data set's class names
    pairs: int = 0  # images in which two objects get one caption, in order


def resolve(
    options: Options,
    dataset: Dataset,
    models: Mapping[str, ModelInfo],
    recorded: Mapping[str, Any] | None = None,
) -> Settings:
    """The stated options over the `recorded` settings, or over the preset's."""
    captioner, stated = models["captioner"], options.stated()
    if recorded:
        base = _from_record(recorded)
    elif options.preset == "thesis":
        base = _thesis(dataset, models)
    else:
        base = _default(options, models)
    if options.preset == "thesis":
        stated = {name: stated[name] for name in ("preset", "limit") if name in stated}
    else:
        stated["steering"] = options.steering.over(base.steering)
        stated["decoding"] = options.decoding.over(base.decoding)
    settings = replace(base, **stated)
    for policy in (settings.policy, *settings.box_policies):
        check_supported(policy, captioner)
    captioner.check_decoding(settings.decoding)
    needs = {"zooms": "zoom", "label_images": "score", "pairs": "in-order"}
    captioner.require({name: ability for name, ability in needs.items() if getattr(settings, name)})
    return settings


def _from_record(recorded: Mapping[str, Any]) -> Settings:
    known = {each.name: recorded[each.name] for each in fields(Settings) if each.name in recorded}
    known = {name: tuple(v) if isinstance(v, list) else v for name, v in known.items()}
    known["steering"] = recorded_group(Steering, recorded["steering"])
    known["decoding"] = recorded_group(Decoding, recorded["decoding"])
    try:
        return Settings(**known)
    except TypeError as error:
        raise InvalidInput("out", f"the run's manifest is damaged ({error})") from error


def _thesis(dataset: Dataset, models: Mapping[str, ModelInfo]) -> Settings:
    return Settings(
        preset="thesis",
        policy="unlimited",
        box_policies=_THESIS_BOX_POLICIES,
        question_policies=_THESIS_QUESTION_POLICIES,
        levels=_levels(models),
        # Over the whole data set, so that the filter does not depend on the limit.
        large=median_size([box for each in dataset.samples for _, box in valid_boxes(each)]),
        steering=THESIS_STEERING,
        decoding=THESIS_DECODING,
    )


def _default(options: Options, models: Mapping[str, ModelInfo]) -> Settings:
    captioner = models["captioner"]
    policy = options.policy or captioner.default_policy
    controls = [str(FORCING_ALONE)] if policy == str(NAMED) else []
    controls += [] if options.brief else _STRENGTH_SWEEP
    controls = [each for each in controls if Policy.parse(each).kind in captioner.policies]
    return Settings(
        preset="default",
        policy=policy,
        box_policies=tuple(sorted({policy, *controls}, key=_by_strength)),
        question_policies=(policy,),
        levels=_levels(models)[-1:] if options.brief else _levels(models),
        large=LARGE,
        steering=captioner.steering,
        decoding=captioner.decoding,
        crops=_CROPS,
        baseline=str(FORCING_ALONE) if str(FORCING_ALONE) in controls else None,
        region_kinds=("box",) if options.outside_coco else ("box", "mask", "point"),
        counts_same_class=True,
    )


def _levels(models: Mapping[str, ModelInfo]) -> tuple[str, ...]:
    offered = models["vqa"].levels if "vqa" in models else LEVELS
    return tuple(sorted(offered, key=lambda level: level == DEFAULT_LEVEL))


def _by_strength(policy: str) -> tuple[float, str]:
    return sum(Policy.parse(policy).strength(step) for step in range(1, 13)), policy
