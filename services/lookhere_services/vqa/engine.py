"""An engine that is also an `Answerer`."""

from collections.abc import Sequence

from lookhere.backends import Answerer
from lookhere.errors import attempt
from lookhere.images import ImageSource
from lookhere.queries import Query, as_questions
from lookhere.results import Answer, Reply
from lookhere_services.runtime.engine import Engine, Request
from lookhere_services.runtime.hosted import HostedEngine


class AnswerEngine(Engine[Query, Answer]):
    def answer(self, image: ImageSource, questions: Sequence[Query | str]) -> Reply[Answer]:
        queries = [attempt(Query, q) if isinstance(q, str) else q for q in as_questions(questions)]
        return self.reply(Request(image, queries, "questions"))


class HostedAnswerer(HostedEngine[Query, Answer], AnswerEngine):
    def __init__(self, backend: Answerer) -> None:
        super().__init__(backend.info())
        self._backend = backend

    def call(self, image: bytes, items: Sequence[Query]) -> Reply[Answer]:
        return self._backend.answer(image, items)
