"""Questions and answers in the layout of VQA v1 and v2."""

from collections import Counter
from collections.abc import Iterator

from lookhere.datasets.json_file import JsonFile, Record
from lookhere.datasets.samples import Question


def read_questions(
    questions: JsonFile, answers: JsonFile | None
) -> Iterator[tuple[Record, Question]]:
    """Each question, with the record that says which image it is about."""
    labels = answers.by_id("annotations", "question_id") if answers else {}
    records = questions.by_id("questions", "question_id")
    if answers and labels and records and not labels.keys() & records.keys():
        raise next(iter(labels.values())).error(f"no question_id matches {questions.path}")
    for key, record in records.items():
        label = labels.get(key, Record("", {}))
        given = _given_answers(label)
        majority = Counter(given).most_common(1)[0][0] if given else None
        question = Question(
            record.id("question_id"),
            record.optional_text("question") or "",
            label.optional_text("multiple_choice_answer") or majority,
            given,
            label.optional_text("answer_type"),
            label.optional_text("question_type"),
        )
        yield record, question


def _given_answers(label: Record) -> tuple[str, ...]:
    listed = label.fields.get("answers") or []
    if not isinstance(listed, list):
        raise label.error("'answers' is not a list")
    entries = (entry if isinstance(entry, dict) else {"answer": entry} for entry in listed)
    return tuple(Record(label.where, entry).text("answer") for entry in entries)
