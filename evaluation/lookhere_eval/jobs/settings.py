"""The two experiments: the study's, and the default one with its controls."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from lookhere.asking import checked_like
from lookhere.datasets import Dataset
from lookhere.errors import InvalidInput
from lookhere.options import THESIS_DECODING, THESIS_STEERING, Decoding, Steering
from lookhere.policies import FORCING_ALONE, NAMED, Policy
from lookhere.results import DEFAULT_LEVEL, LEVELS, ModelInfo
from lookhere.targets import Target
from lookhere_eval.jobs.client import check_supported, takes_second_look
from lookhere_eval.jobs.sampling import LARGE, median_size, valid_boxes
from lookhere_eval.manifests import options_record, recorded_options

PRESETS = ("default", "thesis")
SWEEPS = ("layers",)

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
    target_options: Mapping[str, Any] | None = None
    crops: int | None = None
    crop_margin: float | None = None
    brief: bool | None = None
    outside_coco: bool | None = None
    no_questions: bool | None = None
    zooms: int | None = None
    label_images: int | None = None
    pairs: int | None = None
    asks: int | None = None
    describes: int | None = None
    grounds: int | None = None
    no_boxes: bool | None = None
    sweep: str | None = None

    def __post_init__(self) -> None:
        if self.preset not in (None, *PRESETS):
            raise InvalidInput("preset", f"{self.preset!r} is not one of {', '.join(PRESETS)}")
        if self.sweep not in (None, *SWEEPS):
            raise InvalidInput("sweep", f"{self.sweep!r} is not one of {', '.join(SWEEPS)}")
        if self.preset == "thesis":
            for name, value in self.stated().items():
                if name not in ("preset", "limit") and value not in (Steering(), Decoding()):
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
    brief: bool = False  # no sweep, no uniform map, only "other" questions at one level
    outside_coco: bool = False  # draw only boxes of classes that COCO lacks
    no_questions: bool = False  # leave them out, so that no VQA model is needed
    zooms: int = 0  # images whose small boxes are captioned again with zoom
    label_images: int = 0  # images whose boxes are given the best of the data set's class names
    pairs: int = 0  # images in which two objects get one caption, in order
    asks: int = 0  # images whose questions are also put to `ask`
    sweep: str | None = None  # "layers": caption large boxes again, forcing only some layers
    sweep_policy: str | None = None
    layer_count: int = 0  # the captioner's, if they are swept
    describes: int = 0  # images that are described
    grounds: int = 0  # images whose caption, and whose boxes' captions, are grounded
    no_boxes: bool = False  # caption none but for `grounds`
    list_penalty_stated: bool = False  # if not, unforced captions go by the service's default
    target_options: Mapping[str, Any] = field(default_factory=dict)  # any others, on every target

    @property
    def like(self) -> Target:
        """The options of a steered caption."""
        groups: dict[str, Any] = {"steering": self.steering, "decoding": self.decoding}
        return Target(policy=self.policy, **groups, **self.target_options)

    @property
    def has_second_look(self) -> bool:
        return not self.like.skip_second_look

    def record(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "target_options"}
        return own | options_record(self.like)

    @classmethod
    def from_record(cls, recorded: Mapping[str, Any]) -> "Settings":
        """What the record lacks has its default."""
        values: dict[str, Any] = {}
        for name in cls.__dataclass_fields__.keys() & recorded.keys():
            value = recorded[name]
            values[name] = tuple(value) if isinstance(value, list) else value
        like = recorded_options(recorded)
        others = {name: value for name, value in like.stated().items() if name != "policy"}
        values |= {"steering": like.steering, "decoding": like.decoding, "target_options": others}
        try:
            return cls(**values)
        except TypeError as error:
            raise InvalidInput("out", f"the run's manifest is damaged ({error})") from error


def resolve(
    options: Options,
    dataset: Dataset,
    models: Mapping[str, ModelInfo],
    recorded: Mapping[str, Any] | None = None,
) -> Settings:
    """The stated options over the `recorded` settings, or over the preset's."""
    captioner, stated = models["captioner"], options.stated()
    if recorded:
        base = Settings.from_record(recorded)
    elif options.preset == "thesis":
        base = _thesis(dataset, models)
    else:
        base = _default(options, models)
    if options.preset == "thesis":
        stated = {name: stated[name] for name in ("preset", "limit") if name in stated}
    else:
        stated["steering"] = options.steering.over(base.steering)
        stated["decoding"] = options.decoding.over(base.decoding)
        stated["target_options"] = {**base.target_options, **(options.target_options or {})}
        if options.decoding.list_penalty is not None:
            stated["list_penalty_stated"] = True
    settings = replace(base, **stated)
    if settings.sweep:
        settings = _with_sweep(settings, captioner)
    names = bool(settings.label_images or settings.describes)
    if not recorded and not takes_second_look(settings.like, models, names):
        skipping = {**settings.target_options, "skip_second_look": True}
        settings = replace(settings, target_options=skipping)
    if settings.asks:
        checked_like(settings.like)
    if settings.no_boxes:
        for name in ("crop_margin", "zooms", "label_images", "pairs", "sweep"):
            if getattr(settings, name):
                raise InvalidInput(name, "is about boxes, which --no-boxes leaves out")
    if settings.grounds and (settings.policy != str(NAMED) or settings.decoding.prefix):
        raise InvalidInput("grounds", "takes the named policy, with no prefix")
    if settings.asks and "vqa" not in models:
        raise InvalidInput("asks", "needs questions, and this run has none")
    for policy in (settings.policy, *settings.box_policies):
        check_supported(policy, captioner)
    captioner.check_steering(settings.steering)
    captioner.check_decoding(settings.decoding.over(captioner.decoding))
    needs = {"zooms": "zoom", "label_images": "score", "pairs": "in-order"}
    needs |= {"describes": "describe", "grounds": "ground"}
    captioner.require({name: ability for name, ability in needs.items() if getattr(settings, name)})
    return settings


def _with_sweep(settings: Settings, captioner: ModelInfo) -> Settings:
    # A name that was chosen beforehand would hide what each layer does.
    policy = str(FORCING_ALONE) if settings.policy == str(NAMED) else settings.policy
    if not captioner.layers:
        raise InvalidInput("sweep", f"{captioner.name} has no layers to choose from")
    if settings.steering.layers:
        raise InvalidInput("sweep", "picks the layers itself; leave out --layers")
    if not Policy.parse(policy).forces:
        raise InvalidInput("sweep", f"would show nothing, since {policy} never forces")
    check_supported(policy, captioner)
    return replace(settings, sweep_policy=policy, layer_count=captioner.layers)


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
        list_penalty_stated=True,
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
    )


def _levels(models: Mapping[str, ModelInfo]) -> tuple[str, ...]:
    offered = models["vqa"].levels if "vqa" in models else LEVELS
    return tuple(sorted(offered, key=lambda level: level == DEFAULT_LEVEL))


def _by_strength(policy: str) -> tuple[float, str]:
    return sum(Policy.parse(policy).strength(step) for step in range(1, 13)), policy
