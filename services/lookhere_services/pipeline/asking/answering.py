"""The answerer's role: the likeliest answer first, and on request the question's premises."""

from collections.abc import Sequence
from dataclasses import replace

from lookhere.errors import InvalidInput, attempt
from lookhere.limits import LIMITS
from lookhere.queries import Query
from lookhere.results import Alternative, Answer, Reply
from lookhere.scores.vqa_accuracy import normalised
from lookhere_services.model import AnswerModel
from lookhere_services.pipeline.asking.reading import Mention, premises
from lookhere_services.pipeline.second_look.nouns import Nouns
from lookhere_services.serving.batcher import Batcher
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.engine import Call, Engine
from lookhere_services.serving.threads import off_loop


class Answering:
    def __init__(self, model: AnswerModel, batcher: Batcher, cache: CacheOptions) -> None:
        self.engine = Engine(model, batcher, cache)
        self.info = model.identity.info

    async def answer(self, call: Call, queries: Sequence[Query | InvalidInput]) -> Reply[Answer]:
        image = await self.engine.encode(call)
        asked = [attempt(self._for_the_model, q) if isinstance(q, Query) else q for q in queries]
        taken = await off_loop(lambda: list(map(self._premises, queries)))
        probes = list(dict.fromkeys(premise.probe for own in taken for premise in own))
        items = [*asked, *(attempt(Query, probe, 1) for probe in probes)]
        found = await self.engine.run(call, image, items, _rows)
        probed = dict(zip(probes, found[len(asked) :], strict=True))
        results = found[: len(asked)]
        for at, (query, own) in enumerate(zip(queries, taken, strict=True)):
            if isinstance(query, Query) and isinstance(results[at], Answer):
                chances = tuple(Alternative(p.noun, _chance_of_yes(probed[p.probe])) for p in own)
                answer = _likeliest_first(results[at], query.alternatives)
                results[at] = replace(answer, premises=chances)
        return self.engine.reply(call, image, results, "questions")

    async def close(self) -> None:
        await self.engine.cache.close()

    def _for_the_model(self, query: Query) -> Query:
        """Any runner-up may turn out the likeliest, so all are decoded however few are wanted."""
        self.info.require(query.needs)
        return replace(query, alternatives=LIMITS.max_beams - 1)

    def _premises(self, query: Query | InvalidInput) -> list[Mention]:
        """Whoever points at a thing has seen it."""
        if isinstance(query, InvalidInput) or query.regions or not query.checked:
            return []
        return premises(query.text, Nouns.load()) if "premises" in self.info.abilities else []


def _likeliest_first(answer: Answer, alternatives: int) -> Answer:
    """A model picks by an answer's first token, and a long answer may end up the less likely."""
    every = [Alternative(answer.text, answer.confidence), *answer.alternatives]
    best, *others = sorted(every, key=lambda each: -each.confidence)
    kept = tuple(others[:alternatives])
    return replace(answer, text=best.text, confidence=best.confidence, alternatives=kept)


def _chance_of_yes(probed: Answer | InvalidInput) -> float:
    """A model that says neither yes nor no has denied nothing."""
    if isinstance(probed, InvalidInput):
        return 1
    chances = {"yes": 0.0, "no": 0.0}
    for each in (Alternative(probed.text, probed.confidence), *probed.alternatives):
        if (word := normalised(each.text)) in chances:
            chances[word] += each.confidence
    return chances["yes"] / (chances["yes"] + chances["no"]) if chances["no"] else 1


def _rows(query: Query) -> int:
    # Few first tokens are likely enough to be followed, however many alternatives may be.
    return 1 + min(query.alternatives, 2) + len(query.text) // 48
