"""An answerer that has seen a red dog on the right of every photo, and no hat."""

from lookhere import Alternative, Answer, AttentionMap, ModelInfo, Reply
from tests.evaluation.echo import receipt

SCRIPTED = "tests.support.answerer:Scripted"
_SCRIPT = {
    "What color is the dog?": {"red": 0.9, "blue": 0.05},
    "Is this a cat?": {"no": 0.8, "yes": 0.2},
    "How many cats are there?": {"0": 0.7},
    "Where is this?": {"space": 0.07, "park": 0.12, "street": 0.01},
    "Is there a dog in the picture?": {"yes": 0.9, "no": 0.1},
}


class Scripted:
    def info(self):
        levels = "word", "phrase", "question"
        return ModelInfo("scripted", "1", (2, 2), levels=levels, abilities=("regions", "premises"))

    def answer(self, image, questions):
        attention = dict.fromkeys(self.info().levels, AttentionMap([[0, 1], [0, 1]]))
        answers = []
        for query in questions:
            usual = {"no": 0.76, "yes": 0.04} if query.text.startswith("Is") else {"blue": 0.7}
            best, *others = (Alternative(*pair) for pair in _SCRIPT.get(query.text, usual).items())
            answers.append(Answer(best.text, best.confidence, attention, tuple(others)))
        return Reply(answers, receipt(image))
