"""The two services as backends: a caller cannot tell these from a model in its own process."""

from collections.abc import Sequence
from typing import Any, Self

import grpc

from lookhere.calls import Targets, question_parts, target_parts
from lookhere.channels import HEALTH_CHECK, SERVING, Endpoint, Tls
from lookhere.descriptions import Description, Finding, Pointers
from lookhere.errors import Unavailable
from lookhere.images import ImageSource, image_payload
from lookhere.queries import Query, needs_of_questions
from lookhere.regions import Mask
from lookhere.results import Answer, Caption, ModelInfo, Reply, TextScore
from lookhere.targets import checked_texts, needs_of
from lookhere.v1 import (
    caption_pb2,
    caption_pb2_grpc,
    describe_pb2,
    describe_pb2_grpc,
    vqa_pb2,
    vqa_pb2_grpc,
)
from lookhere.wire import caption as caption_wire
from lookhere.wire import describe as describe_wire
from lookhere.wire import vqa as vqa_wire
from lookhere.wire.common import info_from
from lookhere.wire.status import error_of

DEFAULT_TIMEOUT = 300.0
_INFO_TIMEOUT = 20.0


class _Remote:
    """Safe to share between threads. `bulk` calls wait behind interactive ones."""

    def __init__(
        self,
        address: str | Endpoint,
        *,
        token: str | None = None,
        tls: Tls = False,
        timeout: float = DEFAULT_TIMEOUT,
        bulk: bool = False,
        no_store: bool = False,
    ) -> None:
        self._endpoint = Endpoint.of(address, token, tls)
        self._timeout = timeout
        self._flags = bulk, no_store
        self._channel = self._endpoint.open()
        self._abilities: frozenset[str] = frozenset()  # those that the service is known to have

    def info(self) -> ModelInfo:
        raise NotImplementedError

    def is_ready(self) -> bool:
        """By gRPC's standard health check."""
        try:
            return bool(
                self._call(self._channel.unary_unary(HEALTH_CHECK), b"", _INFO_TIMEOUT) == SERVING
            )
        except Unavailable:
            return False

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _require(self, needs: dict[str, str]) -> None:
        """An older service would ignore an option that it does not know, and reply as usual."""
        if not self._abilities.issuperset(needs.values()):
            info = self.info()
            self._abilities = frozenset(info.abilities)
            info.require(needs)

    def _call(self, method: Any, request: Any, longest: float = float("inf")) -> Any:
        try:
            timeout = min(self._timeout, longest)
            return method(request, timeout=timeout, metadata=self._endpoint.metadata)
        except grpc.RpcError as failure:
            raise error_of(failure, self._endpoint.address) from None


class RemoteCaptioner(_Remote):
    @property
    def _stub(self) -> Any:
        return caption_pb2_grpc.CaptionServiceStub(self._channel)

    def info(self) -> ModelInfo:
        request = caption_pb2.GetCaptionInfoRequest(all_policies=True)
        return caption_wire.info_from(self._call(self._stub.GetCaptionInfo, request, _INFO_TIMEOUT))

    def caption(self, image: ImageSource, targets: Targets = ()) -> Reply[Caption]:
        parts = target_parts(image_payload(image), targets)
        self._require(needs_of(each for part in parts.requests for each in part))
        requests = (caption_wire.request_to(parts.image, p, *self._flags) for p in parts.requests)
        replies = (self._call(self._stub.Caption, request) for request in requests)
        return parts.joined(list(map(caption_wire.reply_from, replies)))

    def score(
        self, image: ImageSource, targets: Targets, texts: Sequence[str], *, names: bool = False
    ) -> Reply[tuple[TextScore, ...]]:
        self._require({"texts": "score"})
        texts = checked_texts("texts", texts)
        parts = target_parts(image_payload(image), targets, texts)
        rest = texts, names, *self._flags
        requests = (caption_wire.score_request_to(parts.image, p, *rest) for p in parts.requests)
        replies = (self._call(self._stub.Score, request) for request in requests)
        return parts.joined(list(map(caption_wire.scores_from, replies)))

    def nearest_words(self, words: Sequence[str], count: int = 4) -> dict[str, list[str]]:
        request = caption_pb2.ListNearestWordsRequest(words=words, count=count)
        entries = self._call(self._stub.ListNearestWords, request).entries
        return {entry.word: list(entry.neighbours) for entry in entries}

    def describe(self, image: ImageSource, finding: Finding) -> Description:
        self._require(finding.needs)
        request = describe_wire.request_to(image_payload(image), finding, *self._flags)
        return describe_wire.description_from(self._call(self._outliner.Describe, request))

    def segment(self, image: ImageSource, regions: Pointers) -> Reply[Mask]:
        self._require({"segment": "segment"})
        parts = describe_wire.region_parts(image_payload(image), regions)
        requests = describe_wire.segment_requests(parts, *self._flags)
        replies = (self._call(self._outliner.Segment, request) for request in requests)
        return parts.joined(list(map(describe_wire.masks_from, replies)))

    def segmenter_info(self) -> ModelInfo:
        self._require({"segment": "segment"})
        request = describe_pb2.GetDescribeInfoRequest()
        return info_from(self._call(self._outliner.GetDescribeInfo, request, _INFO_TIMEOUT).model)

    @property
    def _outliner(self) -> Any:
        return describe_pb2_grpc.DescribeServiceStub(self._channel)


class RemoteAnswerer(_Remote):
    @property
    def _stub(self) -> Any:
        return vqa_pb2_grpc.VqaServiceStub(self._channel)

    def info(self) -> ModelInfo:
        request = vqa_pb2.GetVqaInfoRequest()
        return info_from(self._call(self._stub.GetVqaInfo, request, _INFO_TIMEOUT).model)

    def answer(self, image: ImageSource, questions: Sequence[Query | str]) -> Reply[Answer]:
        parts = question_parts(image_payload(image), questions)
        self._require(needs_of_questions(parts.items))
        asked = parts.requests or [[]]  # the service says what is wrong with none
        requests = (vqa_wire.request_to(parts.image, part, *self._flags) for part in asked)
        replies = (self._call(self._stub.Answer, request) for request in requests)
        return parts.joined(list(map(vqa_wire.reply_from, replies)))
