"""The rules that a backend must follow, as checks to run on your own."""

import io
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from lookhere.backends import Answerer, Captioner
from lookhere.errors import InvalidInput
from lookhere.policies import POLICY_KINDS, Policy
from lookhere.queries import Query
from lookhere.regions import AttentionMap, Box, Mask, Point, Region, WholeImage
from lookhere.results import DEFAULT_LEVEL, Answer, Caption
from lookhere.targets import Target

_SIZE = (320, 200)
_LEFT, _RIGHT = Box(20, 40, 120, 120), Box(180, 40, 120, 120)
_SPELLINGS = {"limited": "limited-3", "additive": "additive-3", "tapered": "tapered-3"}
_SPELLINGS |= {"schedule": "schedule-0.5,1,0"}


def check_captioner(captioner: Captioner) -> dict[str, str | None]:
    """For each rule, what is wrong, or None. The model should be deterministic."""
    image = _test_image()

    def completed(*targets: Target) -> list[Target]:
        """With the model's defaults filled in, as a service hands them over."""
        info = captioner.info()
        defaults = Target(
            policy=info.default_policy, steering=info.steering, decoding=info.decoding
        )
        return [
            replace(target.over(defaults), regions=target.regions, avoid=target.avoid)
            for target in targets
        ]

    def captions(*targets: Target) -> list[Caption]:
        reply = captioner.caption(image, completed(*targets))
        _require(len(reply) == len(targets), f"{len(reply)} results for {len(targets)} targets")
        _require(reply.receipt.image_size == _SIZE, "the receipt has the wrong image size")
        for caption in reply:
            _require(isinstance(caption.text, str), "a caption's text is not a string")
            _require(-math.inf < caption.log_probability <= 0, "a log-probability is not <= 0")
        return list(reply)

    def describes_itself() -> None:
        info = captioner.info()
        _require(bool(info.name and info.revision and min(info.grid) > 0), "info is incomplete")
        _require(set(info.policies) <= set(POLICY_KINDS), f"policies must be among {POLICY_KINDS}")
        _require(Policy.parse(info.default_policy).kind in info.policies, "unsupported default")

    def takes_everything() -> None:
        regions: list[Region] = [
            _LEFT,
            Point(80, 100),
            Mask.from_array(np.eye(3)),
            AttentionMap([[1, 3]]),
        ]
        policies = [_SPELLINGS.get(kind, kind) for kind in captioner.info().policies]
        targets = [Target(WholeImage()), Target(avoid=_LEFT), *map(Target, regions)]
        captions(Target(), *targets, *(Target(_LEFT, policy=policy) for policy in policies))

    def listens() -> None:
        left, right = captions(Target(_LEFT), Target(_RIGHT))
        _require(not _same(left, right), "two boxes gave one caption and one log-probability")

    def zero_is_unforced() -> None:
        kinds = [kind for kind in captioner.info().policies if kind in ("limited", "additive")]
        unforced, *zeros = captions(Target(), *(Target(_LEFT, policy=f"{k}-0") for k in kinds))
        _require(all(_same(unforced, zero) for zero in zeros), "the caption changed")

    def batched_equals_alone() -> None:
        targets = [Target(_LEFT), Target(), Target(_RIGHT)]
        alone = [captions(target)[0] for target in targets]
        _require(all(map(_same, captions(*targets), alone)), "a caption depends on the others")

    def fails_alone() -> None:
        targets = completed(Target(Box(900, 0, 9, 9)), Target(_LEFT))
        bad, good = captioner.caption(image, targets).results
        _require(isinstance(bad, InvalidInput), "a box outside the image got no InvalidInput")
        _require(isinstance(good, Caption), "the other target failed too")

    def lists_neighbours() -> None:
        found = captioner.nearest_words(["dog", "red"], 4)
        _require(set(found) == {"dog", "red"}, "each word needs an entry, if only an empty one")
        for word, near in found.items():
            _require(len(near) <= 4 and word not in near, "too many words, or the word itself")

    return _run(
        {
            "describes itself": describes_itself,
            "takes every region and each policy that it declares": takes_everything,
            "listens to the region": listens,
            "zero strength equals no forcing": zero_is_unforced,
            "batched equals alone": batched_equals_alone,
            "a bad target fails alone": fails_alone,
            "refuses a broken image": lambda: _refuses(captioner.caption, *completed(Target())),
            "lists nearest words": lists_neighbours,
        }
    )


def check_answerer(answerer: Answerer) -> dict[str, str | None]:
    """For each rule, what is wrong, or None. The model should be deterministic."""
    image = _test_image()
    questions = [Query("What is this?"), Query("What color is the round shape on the left side?")]

    def answers(*asked: Query) -> list[Answer]:
        reply = answerer.answer(image, asked)
        _require(len(reply) == len(asked), f"{len(reply)} results for {len(asked)} questions")
        _require(reply.receipt.image_size == _SIZE, "the receipt has the wrong image size")
        return list(reply)

    def emits_its_levels() -> None:
        info = answerer.info()
        _require(DEFAULT_LEVEL in info.levels, f"the levels must include {DEFAULT_LEVEL!r}")
        for answer in answers(*questions):
            _require(0 <= answer.confidence <= 1, "a confidence is outside 0 to 1")
            _require(set(answer.attention) == set(info.levels), "the maps are not info's levels")
            for cells in (each.weights for each in answer.attention.values()):
                _require(cells.shape == info.grid, "a map is not on info's grid")
                _require(abs(cells.sum() - 1) < 1e-3, "a map does not sum to 1")

    def batched_equals_alone() -> None:
        for question, together in zip(questions, answers(*questions), strict=True):
            [alone] = answers(question)
            _require(alone.text == together.text, "an answer depends on the other questions")
            for level, cells in alone.attention.items():
                close = np.allclose(cells.weights, together.attention[level].weights, atol=1e-4)
                _require(close, "a map depends on the other questions")

    return _run(
        {
            "emits the levels that it declares": emits_its_levels,
            "batched equals alone": batched_equals_alone,
            "refuses a broken image": lambda: _refuses(answerer.answer, questions[0]),
        }
    )


class _Broken(Exception):
    pass


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise _Broken(problem)


def _run(rules: Mapping[str, Callable[[], None]]) -> dict[str, str | None]:
    outcomes: dict[str, str | None] = dict.fromkeys(rules)
    for rule, check in rules.items():
        try:
            check()
        except _Broken as problem:
            outcomes[rule] = str(problem)
        except Exception as error:
            outcomes[rule] = f"raised {type(error).__name__}: {error}"
    return outcomes


def _refuses(call: Callable[..., Any], item: object) -> None:
    try:
        call(b"not an image", [item])
    except InvalidInput:
        return
    raise _Broken("it raised no InvalidInput")


def _same(one: Caption, other: Caption) -> bool:
    return one.text == other.text and abs(one.log_probability - other.log_probability) < 1e-3


def _test_image() -> bytes:
    image = Image.new("RGB", _SIZE, "white")
    draw = ImageDraw.Draw(image)
    draw.ellipse((20, 40, 140, 160), "red")
    draw.rectangle((180, 40, 300, 160), "blue")
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()
