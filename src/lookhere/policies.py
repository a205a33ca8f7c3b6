"""Forcing policies. Each is a schedule for one number: the external map's share of attention."""

import re
from dataclasses import dataclass
from typing import Any, TypeVar

from lookhere.checks import check_number, check_whole
from lookhere.errors import InvalidInput

FORCING_KINDS = ("self-attending", "unlimited", "limited", "additive", "tapered")
POLICY_KINDS = (*FORCING_KINDS, "named")

_KINDS_WITH_AMOUNT = ("limited", "additive", "tapered")
_TAPERED_REST = 0.4
_WITH_AMOUNT = re.compile(
    r"(limited|additive|tapered)-([0-9]{1,9}(?:\.[0-9]{1,20})?(?:e-[0-9]{1,3})?)"
)
_MAX_AMOUNT = 1_000_000

Weights = TypeVar("Weights", bound=Any)


@dataclass(frozen=True)
class Policy:
    """How an external map g meets the model's own attention a at step t = 1, 2, ...

    - `self-attending`: a
    - `unlimited`: g
    - `limited-i`: g while t <= i, then a
    - `additive-phi`: (a + phi * g) / (1 + phi)
    - `tapered-i`: g while t <= i, which picks the subject, then 0.6 a + 0.4 g
    - `named`: name the thing, then describe it; what has no one name is forced as `tapered-4`
    """

    kind: str
    amount: float = 0

    def __post_init__(self) -> None:
        if self.kind not in POLICY_KINDS:
            raise _unknown(self.kind)
        takes_amount = self.kind in _KINDS_WITH_AMOUNT
        check_number("policy", self.amount, 0, _MAX_AMOUNT if takes_amount else 0)
        if self.kind != "additive" and self.amount % 1:
            check_whole("policy", self.amount, 0, _MAX_AMOUNT)

    @classmethod
    def parse(cls, text: str) -> "Policy":
        spelling = text.strip().lower()
        if spelling in ("self-attending", "unlimited", "named"):
            return cls(spelling)
        if match := _WITH_AMOUNT.fullmatch(spelling):
            return cls(match[1], float(match[2]))
        raise _unknown(text)

    def __str__(self) -> str:
        if self.kind in _KINDS_WITH_AMOUNT:
            return f"{self.kind}-{abs(float(self.amount))!r}".removesuffix(".0")
        return self.kind

    def strength(self, step: int) -> float:
        """The map's share, 0 to 1, at a step. Step 1 yields the first generated token."""
        if self.kind == "named":
            return FORCING_ALONE.strength(step)
        if self.kind == "additive":
            return self.amount / (1 + self.amount)
        if self.kind == "tapered":
            return 1.0 if step <= self.amount else _TAPERED_REST
        return float(self.kind == "unlimited" or (self.kind == "limited" and step <= self.amount))


SELF_ATTENDING = Policy("self-attending")
NAMED = Policy("named")
FORCING_ALONE = Policy("tapered", 4)  # the default of a model that cannot name


def blend(own: Any, external: Any, strength: Weights) -> Weights:
    """The applied attention, for NumPy arrays or tensors alike."""
    applied: Weights = own * (1 - strength) + external * strength
    return applied


def _unknown(text: str) -> InvalidInput:
    return InvalidInput(
        "policy",
        f"{text[:60]!r} is unknown; use named, tapered-STEPS (tapered-4), unlimited, "
        "limited-STEPS (limited-6), additive-WEIGHT (additive-3) or self-attending",
    )
