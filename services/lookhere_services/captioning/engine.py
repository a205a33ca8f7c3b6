"""An engine that is also a `Captioner`."""

from abc import abstractmethod
from collections.abc import Sequence

from lookhere.backends import Captioner
from lookhere.errors import InvalidInput
from lookhere.images import ImageSource
from lookhere.regions import Region
from lookhere.results import Caption, Reply
from lookhere.targets import Target, as_targets
from lookhere_services.runtime.engine import Engine, Request
from lookhere_services.runtime.hosted import HostedEngine


class CaptionEngine(Engine[Target, Caption]):
    def caption(
        self, image: ImageSource, targets: Sequence[Target | Region] = ()
    ) -> Reply[Caption]:
        return self.reply(Request(image, as_targets(targets), "targets"))

    @abstractmethod
    def nearest_words(self, words: Sequence[str], count: int = 4) -> dict[str, list[str]]: ...

    def rows(self, item: Target) -> int:
        return item.decoding.width


class HostedCaptioner(HostedEngine[Target, Caption], CaptionEngine):
    def __init__(self, backend: Captioner) -> None:
        super().__init__(backend.info())
        self._backend = backend

    def call(self, image: bytes, items: Sequence[Target]) -> Reply[Caption]:
        for target in items:
            policy = target.parsed_policy
            if policy and policy.kind not in self._info.policies:
                raise InvalidInput("policy", f"{self._info.name} does not support {policy}")
        return self._backend.caption(image, items)

    def nearest_words(self, words: Sequence[str], count: int = 4) -> dict[str, list[str]]:
        return self._backend.nearest_words(words, count)
