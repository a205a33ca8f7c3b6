"""The messages of caption.proto."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from typing import Any

from google.protobuf.message import Message

from lookhere.errors import InvalidInput, attempt
from lookhere.framing import warn_of_fractions
from lookhere.geometry import resample
from lookhere.images import ImageKey
from lookhere.limits import LIMITS, check_limit
from lookhere.regions import AttentionMap, Box, Mask, Point, Region, WholeImage
from lookhere.results import Alternative, Caption, ModelInfo, Reply, Span, TextScore, WordAttention
from lookhere.targets import Decoding, Options, Steering, Target, as_targets, checked_texts
from lookhere.v1 import caption_pb2 as pb
from lookhere.wire import common
from lookhere.wire.status import item_error_from, item_error_to

ITEMS = "targets"

_REGION_MAPS = {
    "object": pb.REGION_MAP_OBJECT,
    "area": pb.REGION_MAP_AREA,
    "thesis": pb.REGION_MAP_THESIS,
}
_REGION_MAP_NAMES = {value: name for name, value in _REGION_MAPS.items()}
# A multiple of both built-in grids (24 and 14), so shrinking to it changes no cell of theirs.
_SHRUNK_SIDE = 336


def request_to(
    image: bytes | ImageKey, targets: Sequence[Target | Region], bulk: bool, no_store: bool
) -> pb.CaptionRequest:
    return pb.CaptionRequest(
        image=common.image_to(image),
        targets=_targets_to(targets),
        priority=common.priority_to(bulk),
        no_store=no_store,
    )


def score_request_to(
    image: bytes | ImageKey,
    targets: Sequence[Target | Region],
    texts: Sequence[str],
    names: bool,
    bulk: bool,
    no_store: bool,
) -> pb.ScoreRequest:
    return pb.ScoreRequest(
        image=common.image_to(image),
        targets=_targets_to(targets),
        texts=checked_texts("texts", texts),
        names=names,
        priority=common.priority_to(bulk),
        no_store=no_store,
    )


def items_from(request: pb.CaptionRequest | pb.ScoreRequest) -> list[Target | InvalidInput]:
    check_limit(ITEMS, len(request.targets), LIMITS.max_items, ITEMS)
    return [attempt(target_from, each) for each in request.targets] or [Target()]


def target_from(message: pb.Target) -> Target:
    count = len(message.regions) + len(message.avoid)
    check_limit("regions", count, LIMITS.max_regions, "regions")
    return Target(
        regions_from("regions", message.regions),
        avoid=regions_from("avoid", message.avoid),
        policy=message.policy,
        steering=_steering_from(message.steering),
        decoding=Decoding(**_set_fields(message.decoding, Decoding)),
        return_attention=message.return_attention,
        zoom=message.zoom,
        labels=message.labels,
        in_order=message.in_order,
        distinct=message.distinct,
        segment=message.segment,
    )


def reply_to(reply: Reply[Caption]) -> pb.CaptionResponse:
    results = [
        pb.CaptionResult(error=item_error_to(result))
        if isinstance(result, InvalidInput)
        else pb.CaptionResult(caption=caption_to(result))
        for result in reply.results
    ]
    return pb.CaptionResponse(results=results, receipt=common.receipt_to(reply.receipt))


def reply_from(message: pb.CaptionResponse) -> Reply[Caption]:
    results = [
        item_error_from(result.error) if result.HasField("error") else caption_from(result.caption)
        for result in message.results
    ]
    return Reply(results, common.receipt_from(message.receipt))


def scores_to(reply: Reply[tuple[TextScore, ...]]) -> pb.ScoreResponse:
    results = [
        pb.ScoreResult(error=item_error_to(result))
        if isinstance(result, InvalidInput)
        else pb.ScoreResult(scores=map(asdict, result))
        for result in reply.results
    ]
    return pb.ScoreResponse(results=results, receipt=common.receipt_to(reply.receipt))


def scores_from(message: pb.ScoreResponse) -> Reply[tuple[TextScore, ...]]:
    results = [
        item_error_from(result.error)
        if result.HasField("error")
        else tuple(TextScore(s.text, s.log_probability, s.baseline) for s in result.scores)
        for result in message.results
    ]
    return Reply(results, common.receipt_from(message.receipt))


def info_to(info: ModelInfo) -> pb.GetCaptionInfoResponse:
    return pb.GetCaptionInfoResponse(
        model=common.info_to(info),
        steering=_steering_to(asdict(info.steering)),
        decoding=pb.Decoding(**asdict(info.decoding)),
    )


def info_from(message: pb.GetCaptionInfoResponse) -> ModelInfo:
    return replace(
        common.info_from(message.model),
        steering=_steering_from(message.steering),
        decoding=Decoding(**_set_fields(message.decoding, Decoding)),
    )


def _targets_to(given: Sequence[Target | Region]) -> list[pb.Target]:
    targets = as_targets(given)
    warn_of_fractions(region for each in targets for region in (*each.regions, *each.avoid))
    return list(map(target_to, targets))


def target_to(target: Target) -> pb.Target:
    return pb.Target(
        regions=map(region_to, target.regions),
        avoid=map(region_to, target.avoid),
        policy=target.policy,
        steering=_steering_to(_stated(target.steering)),
        decoding=pb.Decoding(**_stated(target.decoding)),
        return_attention=target.return_attention,
        zoom=target.zoom,
        labels=target.labels,
        in_order=target.in_order,
        distinct=target.distinct,
        segment=target.segment,
    )


def _stated(options: Options) -> dict[str, Any]:
    return {name: getattr(options, name) for name in options.stated}


def _steering_to(values: dict[str, Any]) -> pb.Steering:
    return pb.Steering(**values | {"region_map": _REGION_MAPS.get(values.get("region_map", ""))})


def _steering_from(message: pb.Steering) -> Steering:
    values = _set_fields(message, Steering)
    if message.region_map:
        values["region_map"] = _REGION_MAP_NAMES.get(message.region_map, str(message.region_map))
    return Steering(**values)


def _set_fields(message: Message, options: type[Options]) -> dict[str, Any]:
    known = {field.name for field in fields(options)}
    return {field.name: value for field, value in message.ListFields() if field.name in known}


def region_to(region: Region) -> pb.Region:
    if isinstance(region, Box):
        return pb.Region(box=pb.Box(**asdict(region)))
    if isinstance(region, Point):
        return pb.Region(point=pb.Point(x=region.x, y=region.y))
    if isinstance(region, Mask):
        return pb.Region(mask=pb.Mask(height=region.height, width=region.width, runs=region.runs))
    if isinstance(region, WholeImage):
        return pb.Region(whole_image=pb.WholeImage())
    if region.weights.size > _SHRUNK_SIDE**2:
        rows, columns = (min(side, _SHRUNK_SIDE) for side in region.weights.shape)
        region = AttentionMap(resample(region.weights, (rows, columns)))
    return pb.Region(map=common.map_to(region))


def regions_from(field: str, messages: Sequence[pb.Region]) -> list[Region]:
    regions = []
    for index, message in enumerate(messages):
        try:
            regions.append(region_from(message))
        except InvalidInput as error:
            raise error.within(f"{field}[{index}]") from None
    return regions


def region_from(message: pb.Region) -> Region:
    match message.WhichOneof("shape"):
        case "box":
            return Box(message.box.x, message.box.y, message.box.width, message.box.height)
        case "point":
            return Point(message.point.x, message.point.y)
        case "mask":
            check_limit("mask.runs", len(message.mask.runs), LIMITS.max_map_cells, "runs")
            return Mask(message.mask.height, message.mask.width, list(message.mask.runs))
        case "map":
            return common.map_from(message.map)
        case "whole_image":
            return WholeImage()
    raise InvalidInput("shape", "is not set; give a box, point, mask, map or whole_image")


def caption_to(caption: Caption) -> pb.Caption:
    return pb.Caption(
        text=caption.text,
        log_probability=caption.log_probability,
        cut_off=caption.cut_off,
        words=[
            pb.WordAttention(word=each.word, attention=common.map_to(each.attention))
            for each in caption.words
        ],
        end_attention=common.map_to(caption.end_attention) if caption.end_attention else None,
        alternatives=map(caption_to, caption.alternatives),
        name=caption.name,
        name_confidence=caption.name_confidence,
        name_alternatives=map(asdict, caption.name_alternatives),
        spans=map(asdict, caption.spans),
        label=caption.label,
        label_scores=map(asdict, caption.label_scores),
        zoomed=caption.zoomed,
        note=caption.note,
    )


def caption_from(message: pb.Caption) -> Caption:
    return Caption(
        message.text,
        message.log_probability,
        message.cut_off,
        tuple(WordAttention(each.word, common.map_from(each.attention)) for each in message.words),
        common.map_from(message.end_attention) if message.HasField("end_attention") else None,
        tuple(map(caption_from, message.alternatives)),
        message.name,
        message.name_confidence if message.HasField("name_confidence") else None,
        tuple(Alternative(each.text, each.confidence) for each in message.name_alternatives),
        tuple(Span(each.region, each.start, each.end, each.name) for each in message.spans),
        message.label,
        tuple(Alternative(each.text, each.confidence) for each in message.label_scores),
        message.zoomed,
        message.note,
    )
