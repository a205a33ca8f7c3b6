"""Forcing policies. Each is a schedule for one number: the external map's share of attention."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

from lookhere.checks import check_number, check_whole
from lookhere.errors import InvalidInput
from lookhere.limits import check_limit

FORCING_KINDS = ("self-attending", "unlimited", "limited", "additive", "tapered", "schedule")
POLICY_KINDS = (*FORCING_KINDS, "named")

_KINDS_WITH_AMOUNT = ("limited", "additive", "tapered")
_TAPERED_REST = 0.4
_WITH_AMOUNT = re.compile(
    r"(limited|additive|tapered)-([0-9]{1,9}(?:\.[0-9]{1,20})?(?:e-[0-9]{1,3})?)"
)
_SHARE = re.compile(r"-?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?")
_MAX_AMOUNT = 1_000_000
_MAX_SHARES = 128
_LONGEST_SHARE = 32  # characters, with its comma

Weights = TypeVar("Weights", bound=Any)


class Stage(NamedTuple):
    """The map has this share for so many steps. A schedule's last stage never ends."""

    share: float
    steps: int = 1


@dataclass(frozen=True)
class Policy:
    """How an external map g meets the model's own attention a at step t = 1, 2, ...

    - `schedule-s1,s2,...`: (1 - s) a + s g, where s is the t-th share, or else the last
    - `self-attending`: a
    - `unlimited`: g
    - `limited-i`: g while t <= i, then a
    - `additive-phi`: (a + phi * g) / (1 + phi)
    - `tapered-i`: g while t <= i, which picks the subject, then 0.6 a + 0.4 g
    - `named`: name the thing, then describe it; what has no one name is forced as `tapered-4`
    """

    kind: str
    amount: float = 0
    shares: tuple[float, ...] = ()  # of the kind "schedule"

    def __post_init__(self) -> None:
        if self.kind not in POLICY_KINDS:
            raise _unknown(self.kind)
        takes_amount = self.kind in _KINDS_WITH_AMOUNT
        check_number("policy", self.amount, 0, _MAX_AMOUNT if takes_amount else 0)
        if self.kind != "additive" and self.amount % 1:
            check_whole("policy", self.amount, 0, _MAX_AMOUNT)
        check_limit("policy", len(self.shares), _MAX_SHARES, "shares")
        shares = [abs(float(check_number("policy", share, 0, 1))) for share in self.shares]
        if bool(shares) != (self.kind == "schedule"):
            raise InvalidInput("policy", "a schedule needs shares, and no other kind takes them")
        # The last share repeats anyway, so equal schedules get one spelling.
        while len(shares) > 1 and shares[-1] == shares[-2]:
            shares.pop()
        object.__setattr__(self, "shares", tuple(shares))

    @classmethod
    def schedule(cls, shares: Iterable[float]) -> "Policy":
        """The map's share at each step, from 0 to 1. The last repeats."""
        return cls("schedule", shares=tuple(shares))

    @classmethod
    def parse(cls, text: str) -> "Policy":
        spelling = text.strip().lower()
        if spelling in ("self-attending", "unlimited", "named"):
            return cls(spelling)
        if match := _WITH_AMOUNT.fullmatch(spelling):
            return cls(match[1], float(match[2]))
        if spelling.startswith("schedule-"):
            return _parsed_schedule(spelling)
        raise _unknown(text)

    def __str__(self) -> str:
        if self.kind in _KINDS_WITH_AMOUNT:
            return f"{self.kind}-{_written(self.amount)}"
        if self.kind == "schedule":
            return f"schedule-{','.join(map(_written, self.shares))}"
        return self.kind

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """Every policy, as the schedule that it is."""
        steps = int(self.amount)
        match self.kind:
            case "self-attending":
                return (Stage(0.0),)
            case "unlimited":
                return (Stage(1.0),)
            case "limited":
                return Stage(1.0, steps), Stage(0.0)
            case "additive":
                return (Stage(self.amount / (1 + self.amount)),)
            case "tapered":
                return Stage(1.0, steps), Stage(_TAPERED_REST)
            case "named":
                return FORCING_ALONE.stages
        return tuple(map(Stage, self.shares))

    @property
    def forces(self) -> bool:
        """Whether the map has a share at any step."""
        return any(stage.share and stage.steps for stage in self.stages)

    def strength(self, step: int) -> float:
        """The map's share, 0 to 1, at a step. Step 1 yields the first generated token."""
        for stage in self.stages:
            step -= stage.steps
            if step <= 0:
                break
        return stage.share


SELF_ATTENDING = Policy("self-attending")
NAMED = Policy("named")
FORCING_ALONE = Policy("tapered", 4)  # the default of a model that cannot name


def blend(own: Any, external: Any, strength: Weights) -> Weights:
    """The applied attention, for NumPy arrays or tensors alike."""
    applied: Weights = own * (1 - strength) + external * strength
    return applied


@lru_cache(maxsize=256)  # a target's policy is read at several steps of the pipeline
def _parsed_schedule(spelling: str) -> Policy:
    check_limit("policy", len(spelling), _MAX_SHARES * _LONGEST_SHARE, "characters")
    parts = [part.strip() for part in spelling.removeprefix("schedule-").split(",")]
    for part in parts:
        if not _SHARE.fullmatch(part):
            problem = f"{part[:20]!r} is no share from 0 to 1; write it as in schedule-1,1,0.5"
            raise InvalidInput("policy", problem)
    return Policy.schedule(map(float, parts))


def _written(number: float) -> str:
    return repr(abs(float(number))).removesuffix(".0")


def _unknown(text: str) -> InvalidInput:
    return InvalidInput(
        "policy",
        f"{text[:60]!r} is unknown; use named, tapered-STEPS (tapered-4), unlimited, "
        "limited-STEPS (limited-6), additive-WEIGHT (additive-3), self-attending or "
        "schedule-SHARES (schedule-1,1,0.5)",
    )
