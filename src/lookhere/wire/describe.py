"""The messages of describe.proto."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from lookhere.arrays import as_regions
from lookhere.calls import Parts
from lookhere.descriptions import Description, Finding, Thing
from lookhere.errors import InvalidInput, attempt
from lookhere.geometry import bounds
from lookhere.images import ImageKey
from lookhere.limits import LIMITS, check_limit
from lookhere.regions import Box, Mask, Point, Region
from lookhere.results import Reply
from lookhere.v1 import caption_pb2
from lookhere.v1 import describe_pb2 as pb
from lookhere.wire import caption as caption_wire
from lookhere.wire import common
from lookhere.wire.status import item_error_from, item_error_to

ITEMS = "regions"


def request_to(
    image: bytes | ImageKey, finding: Finding, bulk: bool, no_store: bool
) -> pb.DescribeRequest:
    return pb.DescribeRequest(
        image=common.image_to(image),
        max_regions=finding.max_regions,
        min_confidence=finding.min_confidence,
        like=caption_wire.target_to(finding.like),
        priority=common.priority_to(bulk),
        no_store=no_store,
    )


def finding_from(request: pb.DescribeRequest) -> Finding:
    try:
        like = caption_wire.target_from(request.like)
    except InvalidInput as error:
        raise error.within("like") from None
    stated = {field.name: value for field, value in request.ListFields()}
    return Finding(
        stated.get("max_regions", Finding.max_regions),
        stated.get("min_confidence", Finding.min_confidence),
        like,
    )


def description_to(description: Description) -> pb.DescribeResponse:
    return pb.DescribeResponse(
        caption=description.caption,
        regions=[
            pb.Thing(
                box=asdict(each.box),
                mask=_mask_to(each.mask),
                caption=caption_wire.caption_to(each.caption),
            )
            for each in description.regions
        ],
        receipt=common.receipt_to(description.receipt),
        segmenter_revision=description.segmenter_revision,
    )


def description_from(message: pb.DescribeResponse) -> Description:
    things = tuple(
        Thing(
            Box(each.box.x, each.box.y, each.box.width, each.box.height),
            _mask_from(each.mask),
            caption_wire.caption_from(each.caption),
        )
        for each in message.regions
    )
    receipt = common.receipt_from(message.receipt)
    return Description(message.caption, things, receipt, message.segmenter_revision)


def region_parts(image: bytes | ImageKey, given: Any) -> Parts[Region]:
    if (arrays := as_regions(given)) is not None:
        given = [t if isinstance(t, InvalidInput) else t.regions[0] for t in arrays.targets()]
    listed = [given] if isinstance(given, Region) else given
    return Parts(image, [attempt(_pointer, each) for each in listed], ITEMS)


def segment_requests(
    parts: Parts[Region], bulk: bool, no_store: bool
) -> Iterator[pb.SegmentRequest]:
    for regions in parts.requests:
        yield pb.SegmentRequest(
            image=common.image_to(parts.image),
            regions=map(caption_wire.region_to, regions),
            priority=common.priority_to(bulk),
            no_store=no_store,
        )


def items_from(request: pb.SegmentRequest) -> list[Box | Point | InvalidInput]:
    check_limit(ITEMS, len(request.regions), LIMITS.max_items, ITEMS)
    return [attempt(_pointer_from, each) for each in request.regions]


def masks_to(reply: Reply[Mask]) -> pb.SegmentResponse:
    size = reply.receipt.image_size
    results = [
        pb.SegmentResult(error=item_error_to(result))
        if isinstance(result, InvalidInput)
        else pb.SegmentResult(mask=_mask_to(result), box=asdict(bounds(result, size)))
        for result in reply.results
    ]
    return pb.SegmentResponse(results=results, receipt=common.receipt_to(reply.receipt))


def masks_from(message: pb.SegmentResponse) -> Reply[Mask]:
    results = [
        item_error_from(result.error) if result.HasField("error") else _mask_from(result.mask)
        for result in message.results
    ]
    return Reply(results, common.receipt_from(message.receipt))


def _pointer(region: object) -> Box | Point:
    if isinstance(region, InvalidInput):
        raise region
    if not isinstance(region, Box | Point):
        raise InvalidInput("shape", "must be a point or a box")
    return region


def _pointer_from(message: caption_pb2.Region) -> Box | Point:
    """Any other shape is refused unread, as a map may be large."""
    is_small = message.WhichOneof("shape") in ("box", "point")
    return _pointer(caption_wire.region_from(message) if is_small else None)


def _mask_to(mask: Mask) -> caption_pb2.Mask:
    return caption_pb2.Mask(height=mask.height, width=mask.width, runs=mask.runs)


def _mask_from(message: caption_pb2.Mask) -> Mask:
    return Mask(message.height, message.width, list(message.runs))
