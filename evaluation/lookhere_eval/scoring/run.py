"""Scoring a run from its records alone, one image at a time."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.scores.fluency import Corpus
from lookhere_eval.journal import Manifest, Record
from lookhere_eval.records import ImageRecords, RunFolder
from lookhere_eval.scoring.headline import HeadlineScorer
from lookhere_eval.scoring.steering import SteeringScorer
from lookhere_eval.scoring.study import StudyScorer
from lookhere_eval.scoring.tally import Tally

_ERRORS_SHOWN = 20


@dataclass
class ScoredRun:
    manifest: Manifest
    tally: Tally = field(default_factory=Tally)
    counts: Counter[str] = field(default_factory=Counter)
    # Where features came from says nothing of the models, so it stays out of the metrics.
    features: Counter[str] = field(default_factory=Counter)
    examples: list[ImageRecords] = field(default_factory=list)
    errors: list[Record] = field(default_factory=list)

    def metrics(self) -> dict[str, Any]:
        kinds = ("image", "box", "question", "caption", "error")
        counts = {kind: self.counts[kind] for kind in kinds}
        return {"counts": counts, **self.tally.summary()}


def score(run: RunFolder) -> ScoredRun:
    scored = ScoredRun(run.manifest())
    try:
        settings = scored.manifest["settings"]
        scorers: list[Any] = [StudyScorer(settings, scored.manifest["neighbours"])]
        if settings["preset"] != "thesis":
            scorers += [
                HeadlineScorer(scored.manifest),
                SteeringScorer(scored.manifest, _corpus(run)),
            ]
    except (KeyError, TypeError) as error:
        raise InvalidInput(str(run.manifest_path), f"is damaged ({error!r})") from error
    for image in run.images():
        try:
            scored.tally.start_image(id_text(image.image["image_id"]))
            for scorer in scorers:
                scorer(image, scored.tally)
            scored.features.update(f"{k} {v}" for k, v in image.image["features"].items())
        except (KeyError, TypeError, AttributeError) as error:
            raise run.damaged(image.image["image_id"], error) from error
        scored.counts.update({kind: len(records) for kind, records in image.by_kind.items()})
        scored.errors += image.by_kind["error"][: _ERRORS_SHOWN - len(scored.errors)]
        if image.by_kind["example"]:
            scored.examples.append(image)
    return scored


def _corpus(run: RunFolder) -> Corpus:
    corpus = Corpus()
    for image in run.images():
        corpus.add(image.image.get("references", ()))
    return corpus
