"""Which named proposals to list, and in what order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lookhere_services.english import is_person
from lookhere_services.model import Name
from lookhere_services.pipeline.proposals import Pixels, Proposal


def _names(listing: str) -> frozenset[str]:
    return frozenset(listing.split())


# It has no end or number, so each is listed once, after the things.
_SCENERY = _names("""
    beach carpet ceiling dirt field floor forest grass ground hill lake ocean pavement river road
    sand sea sidewalk sky snow street wall water
""")
# A mask of one of these may take in the things that lie on it, which are not its parts.
_SUPPORTS = _SCENERY | _names("bed bench board couch counter desk plate shelf sofa table tray")
# What the namer says of the backdrop of a room or a street, which is no one thing.
_WHOLE_SCENES = _names("house photo picture room")
_BACKDROP = 0.12  # of the image's edge lies in it
_WITHIN = 0.7  # of a part lies in its whole
_SCRAP = 0.05  # of the image, at most
_SURER = 0.1
_MUCH_OF = 0.4


@dataclass(eq=False)
class _Named:
    at: int
    proposal: Proposal
    name: str
    confidence: float

    @property
    def kind(self) -> str:
        return "person" if is_person(self.name) else self.name.split()[-1]

    @cached_property
    def box(self) -> Pixels:
        rows, columns = np.nonzero(pixels := self.proposal.pixels)
        filled = np.zeros_like(pixels)
        filled[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1] = True
        return filled

    @cached_property
    def edge(self) -> float:
        """How much of the image's edge it takes. Masks often stop just short of that."""
        pixels = self.proposal.pixels
        inset = min(pixels.shape) // 25
        sides = pixels[inset], pixels[-1 - inset], pixels[:, inset], pixels[:, -1 - inset]
        return float(np.mean([each.mean() for each in sides]))

    def lies_in(self, pixels: Pixels) -> bool:
        own = self.proposal.pixels
        return bool((own & pixels).sum() > _WITHIN * own.sum())


def listed(found: Sequence[Proposal], names: Sequence[Name], least: float) -> list[int]:
    """Their places in `found`, the most prominent first. `least` is a name's confidence."""
    named = [
        _Named(at, proposal, said.text, said.confidence)
        for at, (proposal, said) in enumerate(zip(found, names, strict=True))
        if said.confidence is not None and said.confidence >= least and said.text.strip()
    ]
    kept: list[_Named] = []
    for each in sorted(named, key=lambda each: -each.proposal.area):
        is_scene = each.kind in _WHOLE_SCENES and each.edge > _BACKDROP
        if not (
            is_scene
            or _discounted(each, kept) < least
            or any(_outlines_better(other, each) for other in named)
            or any(_belongs_to(each, larger) for larger in kept)
        ):
            kept.append(each)
    kept.sort(key=lambda each: (each.kind in _SCENERY, -_prominence(each)))
    return [each.at for each in kept]


def _discounted(thing: _Named, kept: Sequence[_Named]) -> float:
    """The namer was taught on whole things. To a scrap it gives a neighbour's name, or "person"."""
    is_small = thing.proposal.area < _SCRAP
    if is_small and thing.kind == "person":
        return thing.confidence**8
    is_scrap = is_small and not thing.proposal.is_whole
    return thing.confidence ** (2 if is_scrap or any(thing.kind == k.kind for k in kept) else 1)


def _outlines_better(smaller: _Named, larger: _Named) -> bool:
    """A mask that takes in a second thing, as a rider's may his horse, is less sure of its name."""
    return (
        smaller.kind == larger.kind
        and smaller.confidence > larger.confidence + _SURER
        and smaller.proposal.is_whole
        and _MUCH_OF * larger.proposal.area < smaller.proposal.area < larger.proposal.area
        and smaller.lies_in(larger.proposal.pixels)
    )


def _belongs_to(part: _Named, larger: _Named) -> bool:
    if part.kind != larger.kind:
        return larger.kind not in _SUPPORTS and part.lies_in(larger.proposal.pixels)
    # A piece of a thing often gets the thing's name, and the thing's mask may have left it out.
    is_a_piece = not part.proposal.is_whole and part.lies_in(larger.box)
    return part.kind in _SCENERY or is_a_piece or part.lies_in(larger.proposal.pixels)


def _prominence(thing: _Named) -> float:
    """Large, sure, near the middle, and not around the edge."""
    pixels = thing.proposal.pixels
    off_centre = np.hypot(*(np.argwhere(pixels).mean(0) / pixels.shape - 0.5))
    size = thing.proposal.area**0.5
    return float(size * thing.confidence**2 * (1 - off_centre) * (1 - thing.edge) ** 2)
