"""Scoring a run from its records alone, one image at a time."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.scores.fluency import Corpus
from lookhere_eval.identity import content_hash
from lookhere_eval.journal import Manifest, Record
from lookhere_eval.migrate import without_folders
from lookhere_eval.reader import stored_answers
from lookhere_eval.records import ImageRecords, RunFolder
from lookhere_eval.scoring.asking import score_asks
from lookhere_eval.scoring.finding import PRESET as FIND
from lookhere_eval.scoring.finding import FindScorer
from lookhere_eval.scoring.headline import HeadlineScorer
from lookhere_eval.scoring.layers import LayerScorer
from lookhere_eval.scoring.placing import PlacingScorer
from lookhere_eval.scoring.reading import ReaderScorer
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
    contents: dict[str, dict[str, str]] = field(default_factory=dict)  # `_contents` of each image

    def metrics(self) -> dict[str, Any]:
        kinds = ("image", "box", "question", "caption", "error")
        counts = {kind: self.counts[kind] for kind in kinds}
        return {"counts": counts, **self.tally.summary()}


def score(run: RunFolder) -> ScoredRun:
    scored = ScoredRun(run.manifest())
    try:
        scorers = _scorers(scored.manifest, run)
    except (KeyError, TypeError) as error:
        raise InvalidInput(str(run.manifest_path), f"is damaged ({error!r})") from error
    for image in run.images():
        try:
            scored.tally.start_image(id_text(image.image["image_id"]))
            for scorer in scorers:
                scorer(image, scored.tally)
            scored.contents[scored.tally.images[-1]] = _contents(image)
            scored.features.update(f"{k} {v}" for k, v in image.image["features"].items())
        except (KeyError, TypeError, AttributeError) as error:
            raise run.damaged(image.image["image_id"], error) from error
        scored.counts.update({kind: len(records) for kind, records in image.by_kind.items()})
        errors = image.by_kind["error"][: _ERRORS_SHOWN - len(scored.errors)]
        scored.errors += map(without_folders, errors)
        if image.by_kind["example"]:
            scored.examples.append(image)
    if isinstance(scorers[0], FindScorer):
        scorers[0].finish(scored.tally)
    return scored


def _scorers(manifest: Manifest, run: RunFolder) -> list[Any]:
    settings = manifest["settings"]
    if settings["preset"] == FIND:
        return [FindScorer(manifest)]
    scorers: list[Any] = [StudyScorer(settings, manifest["neighbours"])]
    if settings["preset"] != "thesis":
        scorers += [HeadlineScorer(manifest), SteeringScorer(manifest, _corpus(run)), score_asks]
        scorers.append(PlacingScorer(manifest))
    if settings.get("sweep"):
        scorers.append(LayerScorer(manifest))
    if answers := stored_answers(run):
        scorers.append(ReaderScorer(settings, answers))
    return scorers


def _contents(image: ImageRecords) -> dict[str, str]:
    """By kind of record, a hash of what was scored: the picture, its boxes, its questions."""
    contents = {"image": image.image.get("image_hash", "")}
    for kind, fields in (("box", ("bbox", "category")), ("question", ("text", "answer"))):
        if items := [[record.get(name) for name in fields] for record in image.by_kind[kind]]:
            contents[kind] = content_hash(sorted(items, key=str))
    return contents


def _corpus(run: RunFolder) -> Corpus:
    corpus = Corpus()
    for image in run.images():
        corpus.add(image.image.get("references", ()))
    return corpus
