"""The messages of vqa.proto."""

from collections.abc import Sequence

from lookhere.checks import check_text
from lookhere.errors import InvalidInput, attempt
from lookhere.framing import warn_of_fractions
from lookhere.images import ImageKey
from lookhere.limits import LIMITS, check_limit
from lookhere.queries import Query, as_questions
from lookhere.results import Alternative, Answer, Reply
from lookhere.v1 import vqa_pb2 as pb
from lookhere.wire import common
from lookhere.wire.caption import region_to, regions_from
from lookhere.wire.status import item_error_from, item_error_to

ITEMS = "questions"


def request_to(
    image: bytes | ImageKey, questions: Sequence[Query | str], bulk: bool, no_store: bool
) -> pb.AnswerRequest:
    return pb.AnswerRequest(
        image=common.image_to(image),
        questions=map(_question_to, as_questions(questions)),
        priority=common.priority_to(bulk),
        no_store=no_store,
    )


def _question_to(question: Query | str) -> pb.Question:
    if isinstance(question, str):
        return pb.Question(text=check_text("text", question))
    warn_of_fractions(question.regions)
    regions = map(region_to, question.regions)
    return pb.Question(text=question.text, alternatives=question.alternatives, regions=regions)


def items_from(request: pb.AnswerRequest) -> list[Query | InvalidInput]:
    check_limit(ITEMS, len(request.questions), LIMITS.max_items, ITEMS)
    if not request.questions:
        raise InvalidInput(ITEMS, "is empty; send at least one")
    return [attempt(_query_from, each) for each in request.questions]


def _query_from(message: pb.Question) -> Query:
    check_limit("regions", len(message.regions), LIMITS.max_regions, "regions")
    alternatives = message.alternatives if message.HasField("alternatives") else Query.alternatives
    return Query(message.text, alternatives, regions_from("regions", message.regions))


def reply_to(reply: Reply[Answer]) -> pb.AnswerResponse:
    results = [
        pb.AnswerResult(error=item_error_to(result))
        if isinstance(result, InvalidInput)
        else pb.AnswerResult(answer=_answer_to(result))
        for result in reply.results
    ]
    return pb.AnswerResponse(results=results, receipt=common.receipt_to(reply.receipt))


def reply_from(message: pb.AnswerResponse) -> Reply[Answer]:
    results = [
        item_error_from(result.error) if result.HasField("error") else _answer_from(result.answer)
        for result in message.results
    ]
    return Reply(results, common.receipt_from(message.receipt))


def _answer_to(answer: Answer) -> pb.Answer:
    return pb.Answer(
        text=answer.text,
        confidence=answer.confidence,
        alternatives=[
            pb.Alternative(text=other.text, confidence=other.confidence)
            for other in answer.alternatives
        ],
        question_words=answer.question_words,
        levels=[
            pb.LevelAttention(
                level=level, image=common.map_to(cells), word_weights=answer.word_weights.get(level)
            )
            for level, cells in answer.attention.items()
        ],
    )


def _answer_from(message: pb.Answer) -> Answer:
    return Answer(
        message.text,
        message.confidence,
        {each.level: common.map_from(each.image) for each in message.levels},
        tuple(Alternative(other.text, other.confidence) for other in message.alternatives),
        tuple(message.question_words),
        {each.level: tuple(each.word_weights) for each in message.levels if each.word_weights},
    )
