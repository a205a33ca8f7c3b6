"""The two services as backends: a caller cannot tell these from a model in its own process."""

from typing import Any

from lookhere.client import calls
from lookhere.client.channels import Endpoint
from lookhere.client.clients import BlockingConnection, blocking


class RemoteCaptioner(BlockingConnection):
    def __init__(self, address: str | Endpoint, **options: Any) -> None:
        """`options` are those of `Client`."""
        super().__init__(address, None, **options)

    info = blocking(calls.captioner_info)
    caption = blocking(calls.caption)
    score = blocking(calls.score)
    explain = blocking(calls.explain)
    nearest_words = blocking(calls.nearest_words)
    describe = blocking(calls.describe_as)
    find = blocking(calls.find)
    finding_models = blocking(calls.finding_models)
    finder_info = blocking(calls.finder_info)
    segment = blocking(calls.segment)
    segmenter_info = blocking(calls.segmenter_info)


class RemoteAnswerer(BlockingConnection):
    def __init__(self, address: str | Endpoint, **options: Any) -> None:
        """`options` are those of `Client`."""
        super().__init__(None, address, **options)

    info = blocking(calls.vqa_info)
    answer = blocking(calls.answer)
