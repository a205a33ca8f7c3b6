"""Whether a caption holds words of a question or of its answer."""

from lookhere.text import STOP_WORDS, stem, words


def content_stems(text: str) -> frozenset[str]:
    """Of a caption or a question."""
    return frozenset(stem(word) for word in words(text) if word not in STOP_WORDS)


def answer_stems(answer: str) -> frozenset[str]:
    """Stop words stay, so that the answer "can" meets "cans"."""
    return frozenset(map(stem, words(answer)))


def overlaps(caption: str, question: str, answer: str) -> dict[str, bool]:
    said = content_stems(caption)
    in_answer, in_question = bool(said & answer_stems(answer)), bool(said & content_stems(question))
    return {"answer": in_answer, "question": in_question, "either": in_answer or in_question}
