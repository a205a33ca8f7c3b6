"""How often a reader that sees only a caption answers the question rightly."""

from collections.abc import Mapping

from lookhere.scores.vqa_accuracy import accuracy
from lookhere_eval.journal import Manifest
from lookhere_eval.reader import prompts
from lookhere_eval.records import STEERED, ImageRecords
from lookhere_eval.scoring.tally import Tally


class ReaderScorer:
    """Figures are filed under ("reader", "accuracy" or "gain", condition)."""

    def __init__(self, settings: Manifest, answers: Mapping[str, str]) -> None:
        self._settings, self._answers = settings, answers

    def __call__(self, image: ImageRecords, tally: Tally) -> None:
        for question, own in prompts(image, self._settings):
            if all(prompt in self._answers for prompt in own.values()):
                scores = {
                    name: accuracy(self._answers[prompt], question["answer"], question["answers"])
                    for name, prompt in own.items()
                }
                for name, score in scores.items():
                    tally.rate(("reader", "accuracy", name), score)
                    if name != STEERED:
                        tally.rate(("reader", "gain", name), scores[STEERED] - score)
