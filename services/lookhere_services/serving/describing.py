"""Describing a whole image: a segmenter proposes, the captioner names, and the best are kept."""

from dataclasses import replace

from lookhere.descriptions import Description, Finding, Thing
from lookhere.errors import InvalidInput
from lookhere.geometry import bounds
from lookhere.policies import NAMED
from lookhere.regions import Mask
from lookhere.results import Caption
from lookhere.targets import Decoding, Target
from lookhere_services.serving import proposals
from lookhere_services.serving.engine import Call
from lookhere_services.serving.listing import listed
from lookhere_services.serving.roles import Captioning
from lookhere_services.serving.threads import off_loop

# With a prefix, no caption is built on the name.
_NAME_ONLY = Target(policy=NAMED, decoding=Decoding(max_tokens=1, prefix="a"))


async def describe(role: Captioning, call: Call, finding: Finding) -> Description:
    role.info.require({"describe": "describe"})
    assert role.outlining
    try:
        like = role.completed(replace(finding.like, segment=False))
    except InvalidInput as error:
        raise error.within("like") from None
    whole = await role.engine.encode(call)
    size = whole.features.size
    found = await role.outlining.propose(call)
    # Proposals are named from their coarse pixels, which are still finer than any model's grid.
    coarse = [(Mask.from_array(each.pixels),) for each in found]
    names = list(await role.caption(call, [replace(_NAME_ONLY, regions=m) for m in coarse], whole))
    order = await off_loop(listed, found, names, finding.min_confidence)
    kept = order[: finding.max_regions]
    wanted = [replace(like, regions=coarse[at]) for at in kept]
    reply = await role.caption(call, [*wanted, Target(decoding=finding.like.decoding)], whole)
    *captions, overall = reply
    things = []
    for at, caption in zip(kept, captions, strict=True):
        mask = await off_loop(proposals.mask_of, found[at].outline, size) or coarse[at][0]
        things.append(Thing(bounds(mask, size), mask, _with_a_name(caption, names[at])))
    return Description(overall.text, tuple(things), reply.receipt, role.outlining.info.revision)


def _with_a_name(caption: Caption, named: Caption) -> Caption:
    """Only the `named` policy gives a caption its own."""
    if caption.name_confidence is not None:
        return caption
    return replace(
        caption,
        name=named.name,
        name_confidence=named.name_confidence,
        name_alternatives=named.name_alternatives,
    )
