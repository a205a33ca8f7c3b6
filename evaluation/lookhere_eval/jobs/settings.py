"""The two experiments: the study's, and the default one with its controls."""

from dataclasses import dataclass, field

from lookhere.datasets import Dataset
from lookhere.errors import InvalidInput
from lookhere.policies import Policy
from lookhere.results import DEFAULT_LEVEL, LEVELS, ModelInfo
from lookhere.targets import THESIS_DECODING, THESIS_STEERING, Decoding, Steering
from lookhere_eval.jobs.sampling import LARGE, median_size, valid_boxes

PRESETS = ("default", "thesis")

_THESIS_BOX_POLICIES = (
    "unlimited",
    *("limited-3", "limited-6", "limited-9"),
    *("additive-1", "additive-2", "additive-3"),
)
_THESIS_QUESTION_POLICIES = ("unlimited", "limited-6", "additive-3")
_STRENGTH_SWEEP = ("additive-0.5", "additive-1.5")


@dataclass(frozen=True)
class Options:
    """What a user chooses. The thesis preset takes only `limit`."""

    preset: str = "default"
    limit: int | None = None  # the first so many images
    seed: int = 0
    policy: Policy | None = None  # unset: the captioner's default
    steering: Steering = field(default_factory=Steering)
    decoding: Decoding = field(default_factory=Decoding)
    crops: int = 400  # boxes to crop and caption as a control
    crop_margin: float = 0  # above 0, also crop with this margin, as a share of the box's sides

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise InvalidInput("preset", f"{self.preset!r} is not one of {', '.join(PRESETS)}")
        if self.preset == "thesis":
            for name in ("seed", "policy", "steering", "decoding", "crops", "crop_margin"):
                if getattr(self, name) != getattr(Options(), name):
                    raise InvalidInput(name, "the thesis preset fixes this; leave one of them out")


@dataclass(frozen=True)
class Settings:
    """Options with every default filled in, as a run's manifest stores them.

    `policy` and the last of `levels` are the ones that headline figures and pictures use.
    """

    preset: str
    limit: int | None
    seed: int
    policy: str
    box_policies: tuple[str, ...]
    question_policies: tuple[str, ...]
    levels: tuple[str, ...]
    large: tuple[float, float]
    steering: Steering
    decoding: Decoding
    crops: int
    crop_margin: float


def resolve(options: Options, dataset: Dataset, models: dict[str, ModelInfo]) -> Settings:
    offered = models["vqa"].levels if "vqa" in models else LEVELS
    levels = tuple(sorted(offered, key=lambda level: level == DEFAULT_LEVEL))
    supported = models["captioner"].policies
    if options.preset == "thesis":
        # Over the whole data set, so that the filter does not depend on the limit.
        medians = median_size([box for each in dataset.samples for _, box in valid_boxes(each)])
        for policy in _THESIS_BOX_POLICIES:
            check_supported(policy, models["captioner"])
        return Settings(
            preset="thesis",
            limit=options.limit,
            seed=0,
            policy="unlimited",
            box_policies=_THESIS_BOX_POLICIES,
            question_policies=_THESIS_QUESTION_POLICIES,
            levels=levels,
            large=medians,
            steering=THESIS_STEERING,
            decoding=THESIS_DECODING,
            crops=0,
            crop_margin=0,
        )
    policy = str(options.policy or models["captioner"].default_policy)
    check_supported(policy, models["captioner"])
    sweep = {
        each for each in (*_STRENGTH_SWEEP, "unlimited") if Policy.parse(each).kind in supported
    }
    return Settings(
        preset="default",
        limit=options.limit,
        seed=options.seed,
        policy=policy,
        box_policies=tuple(
            sorted({policy, *sweep}, key=lambda each: (_total_strength(each), each))
        ),
        question_policies=(policy,),
        levels=levels,
        large=LARGE,
        steering=options.steering,
        decoding=options.decoding,
        crops=options.crops,
        crop_margin=options.crop_margin,
    )


def check_supported(policy: str, captioner: ModelInfo) -> None:
    if Policy.parse(policy).kind not in captioner.policies:
        kinds = ", ".join(captioner.policies)
        raise InvalidInput("policy", f"{captioner.name} does not support {policy}, only {kinds}")


def _total_strength(policy: str) -> float:
    return sum(Policy.parse(policy).strength(step) for step in range(1, 13))
