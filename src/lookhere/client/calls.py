"""Each call of a client, written once for the blocking and the asyncio form.

A call is a generator that does no networking. It yields a `Request`, is sent the reply's bytes
or thrown the error, and in the end returns its result.
"""

import math
from collections.abc import Collection, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

from lookhere.arrays import Regions
from lookhere.asking import Answered, FocusedAnswer, checked_like
from lookhere.client.channels import HEALTH_CHECK, SERVING
from lookhere.client.parts import (
    Parts,
    Targets,
    answered_parts,
    checked_query,
    pointer_parts,
    question_parts,
    target_parts,
    text_parts,
)
from lookhere.descriptions import Description, Finding, Pointers
from lookhere.errors import InvalidInput, Unavailable
from lookhere.framing import warn_of_fractions
from lookhere.images import ImageSource, image_payload
from lookhere.limits import LIMITS
from lookhere.options import checked_texts
from lookhere.queries import Query
from lookhere.regions import Mask, Region
from lookhere.results import (
    DEFAULT_LEVEL,
    Answer,
    Caption,
    Found,
    ModelInfo,
    Reply,
    TextScore,
)
from lookhere.searches import Search, checked_queries
from lookhere.targets import Target
from lookhere.v1 import caption_pb2, describe_pb2, find_pb2, vqa_pb2
from lookhere.wire.messages import from_message, to_message

_INFO_SECONDS = 20.0


@dataclass(frozen=True)
class Caller:
    services: Collection[str]  # of "captioner" and "vqa"
    bulk: bool = False
    no_store: bool = False


@dataclass(frozen=True)
class Request:
    service: str
    path: str
    data: bytes = b""
    most_seconds: float = math.inf  # the client's own timeout may be shorter


Result = TypeVar("Result")
Steps: TypeAlias = Generator[Request, bytes, Result]


def caption(caller: Caller, image: ImageSource, targets: Targets = ()) -> Steps[Reply[Caption]]:
    """One caption for each target; with none, the unforced caption."""
    parts = _warned(target_parts(image_payload(image), targets))
    replies = []
    for part in parts.split(lambda target: target.distinct):
        fields = {"image": parts.image, "targets": part}
        replies.append((yield from _call(caller, caption_pb2, "Caption", fields)))
    return parts.joined(replies)


def score(
    caller: Caller,
    image: ImageSource,
    targets: Targets,
    texts: Sequence[str],
    *,
    names: bool = False,
) -> Steps[Reply[tuple[TextScore, ...]]]:
    """For each target, how likely its caption is to start with each text; or its name is."""
    texts = checked_texts("texts", texts)
    parts, batches = _warned(target_parts(image_payload(image), targets, texts)), text_parts(texts)
    replies = []
    for part in parts.split():
        fields = {"image": parts.image, "targets": part, "names": names}
        reply = yield from _call(caller, caption_pb2, "Score", fields | {"texts": batches[0]})
        for batch in batches[1:]:
            more = yield from _call(caller, caption_pb2, "Score", fields | {"texts": batch})
            reply = replace(reply, results=list(map(_both, reply.results, more.results)))
        replies.append(reply)
    return parts.joined(replies)


def _both(scores: Any, more: Any) -> Any:
    """One target's scores from two requests, or the first error."""
    errors = [result for result in (scores, more) if isinstance(result, InvalidInput)]
    return errors[0] if errors else scores + more


def describe(
    caller: Caller,
    image: ImageSource,
    *,
    max_regions: int = Finding.max_regions,
    min_confidence: float = Finding.min_confidence,
    like: Target | None = None,
) -> Steps[Description]:
    """Find the things in an image, and caption each with the policy and options of `like`."""
    return describe_as(caller, image, Finding(max_regions, min_confidence, like or Target()))


def describe_as(caller: Caller, image: ImageSource, finding: Finding) -> Steps[Description]:
    fields = {"image": image_payload(image), **vars(finding)}
    found: Description = yield from _call(caller, describe_pb2, "Describe", fields)
    return found


def find(
    caller: Caller,
    image: ImageSource,
    texts: str | Sequence[str],
    *,
    min_score: float | None = None,
    max_regions: int | None = None,
    segment: bool = False,
    skip_second_look: bool = False,
) -> Steps[Reply[Found]]:
    """A box for each thing that fits one of the texts, the best first."""
    options = {"min_score": min_score, "max_regions": max_regions}
    search = Search.of(**options, segment=segment, skip_second_look=skip_second_look)
    fields = {"image": image_payload(image), "texts": checked_queries(texts), **vars(search)}
    found: Reply[Found] = yield from _call(caller, find_pb2, "Find", fields)
    return found


def segment(caller: Caller, image: ImageSource, regions: Pointers) -> Steps[Reply[Mask]]:
    """The mask of the object at each point, or in each box."""
    parts = pointer_parts(image_payload(image), regions)
    replies = []
    for part in parts.split():
        fields = {"image": parts.image, "regions": part}
        replies.append((yield from _call(caller, describe_pb2, "Segment", fields)))
    return parts.joined(replies)


def answer(
    caller: Caller, image: ImageSource, questions: Sequence[Query | str]
) -> Steps[Reply[Answer]]:
    """One answer, with its attention maps, for each question."""
    parts = question_parts(image_payload(image), questions)
    warn_of_fractions(region for query in parts.sent.values() for region in query.regions)
    replies = []
    for part in parts.split():
        fields = {"image": parts.image, "questions": part}
        replies.append((yield from _call(caller, vqa_pb2, "Answer", fields)))
    return parts.joined(replies)


def ask(
    caller: Caller,
    image: ImageSource,
    question: Query | str,
    *,
    regions: Region | Iterable[Region] | Regions = (),
    level: str = DEFAULT_LEVEL,
    like: Target | None = None,
    mask: bool = True,
) -> Steps[FocusedAnswer]:
    """Answer a question, with the thing that it is about and a caption that states the answer.

    `regions` are what the question is about, and `like` has the caption's policy and options.
    The thing is outlined if the service has a segmenter, unless `mask` is false.
    """
    payload, like = image_payload(image), checked_like(like)
    try:
        query = checked_query(question, regions)
        said = yield from answer(caller, payload, [query])
        reply = yield from explain(caller, payload, [(query, said[0])], level, like, mask)
        return reply[0]
    except InvalidInput as error:
        field = error.field.removeprefix("questions[0].")
        raise type(error)("question" if field == "text" else field, error.problem) from None


def explain(
    caller: Caller,
    image: ImageSource,
    answers: Sequence[tuple[Query, Answer]],
    level: str,
    like: Target,
    mask: bool,
) -> Steps[Reply[FocusedAnswer]]:
    """The second half of `ask`, for any number of answers to `checked` questions."""
    parts = answered_parts(image_payload(image), [Answered.of(*each, level) for each in answers])
    replies = []
    for part in parts.split():
        fields = {"image": parts.image, "questions": part, "like": like, "mask": mask}
        replies.append((yield from _call(caller, caption_pb2, "Explain", fields)))
    reply = parts.joined(replies)
    results: list[FocusedAnswer | InvalidInput] = []
    for (_, said), evidence in zip(answers, reply.results, strict=True):
        if isinstance(evidence, InvalidInput):
            results.append(evidence)
        else:
            results.append(FocusedAnswer.of(said, level, evidence, reply.receipt.image_size))
    return Reply(results, reply.receipt)


def nearest_words(
    caller: Caller, words: Sequence[str], count: int = 4
) -> Steps[dict[str, list[str]]]:
    found: dict[str, list[str]] = {}
    for start in range(0, len(words), LIMITS.max_items):
        fields = {"words": words[start : start + LIMITS.max_items], "count": count}
        reply = yield from _call(caller, caption_pb2, "ListNearestWords", fields)
        found |= {entry["word"]: list(entry["neighbours"]) for entry in reply["entries"]}
    return found


def info(caller: Caller) -> Steps[dict[str, ModelInfo]]:
    """The model behind each of its services, under "captioner" and "vqa"."""
    found = {}
    for service in caller.services:
        found[service] = yield from (vqa_info if service == "vqa" else captioner_info)(caller)
    return found


def captioner_info(caller: Caller) -> Steps[ModelInfo]:
    return _call(caller, caption_pb2, "GetCaptionInfo", {}, _INFO_SECONDS)


def vqa_info(caller: Caller) -> Steps[ModelInfo]:
    return _call(caller, vqa_pb2, "GetVqaInfo", {}, _INFO_SECONDS)


def segmenter_info(caller: Caller) -> Steps[ModelInfo]:
    return _call(caller, describe_pb2, "GetDescribeInfo", {}, _INFO_SECONDS)


def finder_info(caller: Caller) -> Steps[ModelInfo]:
    return (yield from finding_models(caller))["finder"]


def finding_models(caller: Caller) -> Steps[dict[str, ModelInfo]]:
    """Those that a search may use, by role. It waits while the service fetches the finder."""
    reply = yield from _call(caller, find_pb2, "GetFindInfo", {})
    finder = reply["model"]
    models = {"finder": finder, "namer": finder.namer, "segmenter": reply.get("segmenter")}
    return {role: model for role, model in models.items() if model}


def health(caller: Caller) -> Steps[dict[str, bool]]:
    """Whether each of its services is ready. One that cannot be reached is not."""
    ready = {}
    for service in caller.services:
        try:
            ready[service] = (yield Request(service, HEALTH_CHECK, b"", _INFO_SECONDS)) == SERVING
        except Unavailable:
            ready[service] = False
    return ready


def _call(
    caller: Caller,
    proto: ModuleType,
    method: str,
    fields: dict[str, Any],
    most_seconds: float = math.inf,
) -> Steps[Any]:
    """One request to the service of a .proto file, and its reply in the library's types."""
    service = "vqa" if proto is vqa_pb2 else "captioner"
    if service not in caller.services:
        raise InvalidInput(service, f'this call needs that service; pass {service}="host:port"')
    flags = {"priority": "bulk" if caller.bulk else "interactive", "no_store": caller.no_store}
    data = to_message(getattr(proto, f"{method}Request"), fields | flags).SerializeToString()
    [served] = proto.DESCRIPTOR.services_by_name.values()
    reply = yield Request(service, f"/{served.full_name}/{method}", data, most_seconds)
    return from_message(getattr(proto, f"{method}Response").FromString(reply))


def _warned(parts: Parts[Target]) -> Parts[Target]:
    targets = parts.sent.values()
    warn_of_fractions(region for target in targets for region in (*target.regions, *target.avoid))
    return parts
