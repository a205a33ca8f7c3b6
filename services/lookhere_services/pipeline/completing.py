"""What a captioner offers once the pipeline is added, and a target made ready for it."""

from dataclasses import replace

from lookhere.errors import InvalidInput
from lookhere.options import Steering
from lookhere.policies import NAMED, Policy
from lookhere.regions import Box, Mask, Point
from lookhere.results import ModelInfo
from lookhere.targets import Target
from lookhere_services.pipeline.second_look.nouns import is_visible


def served_info(
    own: ModelInfo, namer: ModelInfo | None, outlines: bool, finds: bool = False
) -> ModelInfo:
    """The captioner's `own` info, with what the pipeline and the other roles add."""
    info, added = own, ["zoom", "segment"] if outlines else ["zoom"]
    if finds:
        added += ["find", "ground"]
    if namer:
        policies = tuple(dict.fromkeys([*own.policies, NAMED.kind]))
        info = replace(own, policies=policies, default_policy=str(NAMED), namer=namer)
        added += ["names", "in-order", "second-look"]
    if namer or "names" in own.abilities:
        added += ["distinct", "describe"] if outlines else ["distinct"]
    return replace(info, abilities=tuple(dict.fromkeys([*own.abilities, *added])))


def completed(target: Target, info: ModelInfo, own: ModelInfo | None = None) -> Target:
    """With its unset options filled in. One that cannot apply to it is refused.

    `own` is the captioner's info before `served_info`, if a second look is served with it.
    """
    info.require(target.needs)
    steering = _steering(target, info)
    policy = _policy(target, steering, info, own or info)
    decoding = target.decoding.over(info.decoding)
    info.check_decoding(decoding)
    is_forced = (target.regions or target.avoid) and policy.forces
    if not is_forced and target.decoding.list_penalty is None:
        # Only forcing turns captions into lists. A true list needs its commas.
        decoding = replace(decoding, list_penalty=0)
    target = replace(target, policy=str(policy), steering=steering, decoding=decoding)
    _check_naming(target, is_named=policy == NAMED and steering.allows_naming)
    return target


def _steering(target: Target, info: ModelInfo) -> Steering:
    steering = target.steering.over(info.steering)
    info.check_steering(steering)
    # To list all of them is the same as to leave the option out.
    if len(steering.layer_indices) == info.layers:
        steering = replace(steering, layers="")
    if len(steering.head_indices) == info.heads:
        steering = replace(steering, heads="")
    return steering


def _policy(target: Target, steering: Steering, info: ModelInfo, own: ModelInfo) -> Policy:
    # Any captioner can go on from a name that it is given, even one that cannot name.
    if target.name and target.parsed_policy in (None, NAMED):
        return NAMED
    policy = Policy.parse(target.policy or info.default_policy)
    if policy.kind not in info.policies:
        kinds = ", ".join(info.policies)
        raise InvalidInput("policy", f"{info.name} does not support {policy}, only {kinds}")
    if policy == NAMED and NAMED.kind not in own.policies:
        # Only the second look names here. What it does not name is forced the captioner's way.
        has_things = target.thing or target.in_order
        if target.skip_second_look or not (has_things and steering.allows_naming):
            return Policy.parse(own.default_policy)
    return policy


def _check_naming(target: Target, is_named: bool) -> None:
    if target.name and not (is_visible(target.name) and target.thing):
        raise InvalidInput("name", "takes a word, and one box, point or mask")
    are_things = all(isinstance(region, Box | Point | Mask) for region in target.regions)
    if target.in_order and not (is_named and target.regions and are_things):
        raise InvalidInput("in_order", "takes boxes, points and masks, under the named policy")
    if target.distinct and not (is_named and target.thing and not target.decoding.prefix):
        problem = "takes one box, point or mask, under the named policy and with no prefix"
        raise InvalidInput("distinct", problem)
