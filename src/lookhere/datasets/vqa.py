"""Questions and answers in the layout of VQA v1 and v2."""

from collections import Counter
from collections.abc import Iterator

from lookhere.datasets.json_file import Entry, JsonFile
from lookhere.datasets.samples import Question


def read_questions(
    questions: JsonFile, answers: JsonFile | None
) -> Iterator[tuple[Entry, Question]]:
    """Each question, with the entry that says which image it is about."""
    labels = answers.by_id("annotations", "question_id") if answers else {}
    entries = questions.by_id("questions", "question_id")
    if answers and labels and entries and not labels.keys() & entries.keys():
        raise next(iter(labels.values())).error(f"no question_id matches {questions.path}")
    for key, entry in entries.items():
        label = labels.get(key, Entry("", {}))
        given = given_answers(label, label.fields.get("answers"))
        question = Question(
            entry.id("question_id"),
            entry.optional_text("question") or "",
            label.optional_text("multiple_choice_answer") or majority(given),
            given,
            label.optional_text("answer_type"),
            label.optional_text("question_type"),
        )
        yield entry, question


def majority(answers: tuple[str, ...]) -> str | None:
    return Counter(answers).most_common(1)[0][0] if answers else None


def given_answers(label: Entry, listed: object) -> tuple[str, ...]:
    """From a list of answers, or of objects that hold one each."""
    listed = listed or []
    if not isinstance(listed, list):
        raise label.error("'answers' is not a list")
    entries = (entry if isinstance(entry, dict) else {"answer": entry} for entry in listed)
    return tuple(Entry(label.where, entry).text("answer") for entry in entries)
