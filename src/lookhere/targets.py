"""A target: where one caption should look, how hard, and how it is decoded."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

import numpy as np

from lookhere import geometry
from lookhere.checks import check_number, check_text, check_whole
from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS, check_limit
from lookhere.policies import Policy
from lookhere.regions import AttentionMap, Box, Cells, Grid, Mask, Point, Region, Size

REGION_MAPS = ("object", "area", "thesis")
LONGEST_TEXT = 512  # tokens, of any model; each states its own in `limits.max_tokens`


@dataclass(frozen=True)
class Options:
    """Remembers which fields its caller stated. Only those are sent; a model fills in the rest."""

    def __new__(cls, *values: Any, **named: Any) -> Self:
        options = super().__new__(cls)
        by_position = [field.name for field in fields(cls)][: len(values)]
        vars(options)["_stated"] = frozenset([*by_position, *named])
        return options

    @property
    def stated(self) -> frozenset[str]:
        names: frozenset[str] = vars(self)["_stated"]
        return names

    def over(self, defaults: Self) -> Self:
        """`defaults`, with the stated fields in their place."""
        return type(self)(**asdict(defaults) | {name: getattr(self, name) for name in self.stated})


@dataclass(frozen=True)
class Steering(Options):
    """How regions become a map, and how far it reaches into the caption."""

    # "area": a cell weighs the share of it that is covered. "object": the same, leaning to the
    # cells of a box or point that look like its inside and unlike the rest, where the model can
    # tell. "thesis": the study's softmax of a 14 x 14 mask.
    region_map: str = "object"
    sharpen: float = 3  # an attention map is raised to this power
    carry: float = 1.5  # weight of a later bonus on words that the map made likely at the start
    damping: float = 0.3  # the share by which BLIP's view of the image weakens at full strength

    def __post_init__(self) -> None:
        if self.region_map not in REGION_MAPS:
            known = ", ".join(REGION_MAPS)
            raise InvalidInput("steering.region_map", f"{self.region_map!r} is not one of {known}")
        for name, least, most in (("sharpen", 0.1, 10), ("carry", 0, 10), ("damping", 0, 0.9)):
            number = check_number(f"steering.{name}", getattr(self, name), least, most)
            object.__setattr__(self, name, number)


@dataclass(frozen=True)
class Decoding(Options):
    """How words are picked. Penalties come off a token's log-probability, for the choice only."""

    max_tokens: int = 20  # generated, the end token included
    min_tokens: int = 1  # before the end token may come
    beams: int = 1
    candidates: int = 1  # captions to return; the search gets at least as many beams
    prefix: str = ""  # the caption starts with these words
    repeat_penalty: float = 20  # on a content word whose stem has been said
    list_penalty: float = 2.5  # on "and" and the comma, which turn a caption into an inventory
    instruction: str = ""  # what to say about the region, for a model with the ability "instruct"

    def __post_init__(self) -> None:
        for name in ("max_tokens", "min_tokens", "beams", "candidates"):
            most = LONGEST_TEXT if name.endswith("tokens") else LIMITS.max_beams
            whole = check_whole(f"decoding.{name}", getattr(self, name), 1, most)
            object.__setattr__(self, name, whole)
        for name in ("repeat_penalty", "list_penalty"):
            penalty = check_number(f"decoding.{name}", getattr(self, name), 0, 1000)
            object.__setattr__(self, name, penalty)
        for name in ("prefix", "instruction"):
            length = len(check_text(f"decoding.{name}", getattr(self, name)))
            check_limit(f"decoding.{name}", length, LIMITS.max_text_characters, "characters")

    @property
    def needs(self) -> dict[str, str]:
        """As `Target.needs`."""
        return {"decoding.instruction": "instruct"} if self.instruction.strip() else {}

    @property
    def width(self) -> int:
        """The rows that decoding takes."""
        return max(self.beams, self.candidates)


THESIS_STEERING = Steering(region_map="thesis", sharpen=1, carry=0, damping=0)
THESIS_DECODING = Decoding(max_tokens=16, repeat_penalty=0, list_penalty=0).over(Decoding())


@dataclass(frozen=True, init=False)
class Target:
    """With no region to look at or to avoid, the caption is unforced.

    Several regions get equal shares of the map. With no `policy`, the captioner's default applies.
    """

    regions: tuple[Region, ...]
    avoid: tuple[Region, ...]
    policy: str | None
    steering: Steering
    decoding: Decoding
    return_attention: bool
    zoom: bool  # a region that is small beside its image is seen in a window of its own
    labels: tuple[str, ...]  # the result also says which of these fits best
    in_order: bool  # the caption visits the regions in turn
    distinct: bool  # tell it from the request's other distinct targets that get the same name
    segment: bool  # each point or box to look at is first turned into its object's mask

    def __init__(
        self,
        regions: Region | Iterable[Region] = (),
        *,
        avoid: Region | Iterable[Region] = (),
        policy: str | Policy | None = None,
        steering: Steering | None = None,
        decoding: Decoding | None = None,
        return_attention: bool = False,
        zoom: bool = False,
        labels: Iterable[str] = (),
        in_order: bool = False,
        distinct: bool = False,
        segment: bool = False,
    ) -> None:
        values = {
            "regions": checked_regions("regions", regions),
            "avoid": checked_regions("avoid", avoid),
            # Kept as text: a newer service may know policies that this client does not.
            "policy": check_text("policy", str(policy)) if policy else None,
            "steering": steering or Steering(),
            "decoding": decoding or Decoding(),
            "return_attention": bool(return_attention),
            "zoom": bool(zoom),
            "labels": tuple(dict.fromkeys(checked_texts("labels", labels))),
            "in_order": bool(in_order),
            "distinct": bool(distinct),
            "segment": bool(segment),
        }
        for name, value in values.items():
            object.__setattr__(self, name, value)
        check_limit("regions", len(self.regions) + len(self.avoid), LIMITS.max_regions, "regions")

    @property
    def parsed_policy(self) -> Policy | None:
        return Policy.parse(self.policy) if self.policy else None

    @property
    def needs(self) -> dict[str, str]:
        """For each option in use that not every captioner has, its name in `abilities`."""
        abilities = {
            "zoom": "zoom", "labels": "score", "in_order": "in-order", "distinct": "distinct",
            "segment": "segment",
        }  # fmt: skip
        used = {option: ability for option, ability in abilities.items() if getattr(self, option)}
        return used | self.decoding.needs

    @property
    def thing(self) -> Box | Point | Mask | None:
        """Its region, if it points at one thing."""
        alone = self.regions[0] if len(self.regions) == 1 else None
        return alone if isinstance(alone, Box | Point | Mask) else None

    def weights(
        self, size: Size, grid: Grid, refine: Callable[[Cells], Cells] | None = None
    ) -> Cells | None:
        """The map on a captioner's grid, summing to 1; None if the caption is unforced.

        `refine` is the captioner's way, if it has one, to find the object in a box or at a point.
        """
        if not self.regions and not self.avoid:
            return None
        total = np.zeros(grid) if self.regions else np.ones(grid)
        for index, region in enumerate(self.regions):
            try:
                cells = self._map_of(region, size, grid, refine)
            except InvalidInput as error:
                raise error.within(f"regions[{index}]") from None
            total += cells / cells.sum()
        left = total * self.allowed(size, grid) if self.avoid else total
        if left.sum() < 1e-6 * total.sum():
            raise InvalidInput("avoid", "covers all that the target points at")
        weights: Cells = left / left.sum()
        return weights

    def allowed(self, size: Size, grid: Grid) -> Cells:
        """The share of each cell that is not to be avoided."""
        allowed = np.ones(grid)
        for index, region in enumerate(self.avoid):
            try:
                allowed *= 1 - coverage(region, size, grid).clip(0, 1)
            except InvalidInput as error:
                raise error.within(f"avoid[{index}]") from None
        return allowed

    def _map_of(
        self, region: Region, size: Size, grid: Grid, refine: Callable[[Cells], Cells] | None
    ) -> Cells:
        cells = coverage(region, size, grid)
        if isinstance(region, AttentionMap):
            return cells**self.steering.sharpen
        if self.steering.region_map == "thesis":
            coarse = (geometry.THESIS_SIDE, geometry.THESIS_SIDE)
            if isinstance(region, Box):
                inside = geometry.thesis_cells(region, size)
            else:
                inside = coverage(region, size, coarse) >= 0.5
            return geometry.resample(geometry.thesis_map(inside), grid)
        if cells.max() < 1e-12:
            raise InvalidInput("box", "is too small to cover any of the image")
        # A mask already has the object's shape.
        if refine and self.steering.region_map == "object" and isinstance(region, Box | Point):
            return refine(cells)
        return cells


def as_targets(targets: Sequence[Target | Region] | Target | Region) -> list[Target]:
    """A bare region is a target with the defaults; no target at all is the unforced caption."""
    listed = [targets] if isinstance(targets, Target | Region) else targets
    return [each if isinstance(each, Target) else Target(each) for each in listed] or [Target()]


def needs_of(targets: Iterable[Target]) -> dict[str, str]:
    return {option: ability for each in targets for option, ability in each.needs.items()}


def checked_texts(field: str, given: Iterable[str]) -> tuple[str, ...]:
    """Texts to score. A bare string is one text, not a list of letters."""
    texts = (given,) if isinstance(given, str) else tuple(given)
    check_limit(field, len(texts), LIMITS.max_texts, "texts")
    for index, text in enumerate(texts):
        if not check_text(f"{field}[{index}]", text).strip():
            raise InvalidInput(f"{field}[{index}]", "is empty")
        check_limit(f"{field}[{index}]", len(text), LIMITS.max_text_characters, "characters")
    return texts


def checked_regions(field: str, given: Region | Iterable[Region]) -> tuple[Region, ...]:
    regions = tuple(given) if isinstance(given, Iterable) else (given,)
    for region in regions:
        if not isinstance(region, Region):
            kinds = "Box, Point, Mask, AttentionMap or WholeImage"
            raise InvalidInput(field, f"{type(region).__name__} is not a {kinds}")
    return regions


def coverage(region: Region, size: Size, grid: Grid) -> Cells:
    """How much each cell belongs to a region, from 0 to 1."""
    if isinstance(region, Box):
        return geometry.box_coverage(region, size, grid)
    if isinstance(region, Point):
        return geometry.point_coverage(region, size, grid)
    if isinstance(region, Mask):
        return geometry.mask_coverage(region, grid)
    if isinstance(region, AttentionMap):
        cells = geometry.resample(region.weights, grid)
        scaled: Cells = cells / cells.max()
        return scaled
    return np.ones(grid)
