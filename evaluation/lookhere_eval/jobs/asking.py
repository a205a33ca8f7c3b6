"""`evaluate --asks`: put an image's questions to `ask`, and one about a thing that is absent."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from lookhere.datasets import Dataset, Sample
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.scores.vqa_accuracy import answer_type
from lookhere_eval.jobs import sampling
from lookhere_eval.jobs.client import BulkClient
from lookhere_eval.jobs.settings import Settings
from lookhere_eval.journal import Record
from lookhere_eval.records import AT_RANDOM, USUAL_COMPANION
from lookhere_eval.scoring.mentions import Mentions, plain

_PLURAL_NAMES = ("skis", "scissors")


@dataclass(frozen=True)
class Asker:
    settings: Settings
    mentions: Mentions
    # By image: a class that it lacks, and how that was chosen. Only these images are asked about.
    absent: Mapping[str, tuple[str, str] | None]

    @classmethod
    def planned(cls, settings: Settings, dataset: Dataset, samples: Sequence[Sample]) -> Self:
        mentions = Mentions(dataset.categories)
        suited: dict[sampling.Key, Sample] = {(id_text(s.id),): s for s in samples if s.questions}
        drawn = [suited[key] for key in sampling.draw(suited, settings.asks, settings.seed, "ask")]
        absent: dict[str, tuple[str, str] | None] = {id_text(each.id): None for each in drawn}
        if dataset.has_instances and not dataset.partly_labelled:  # else nothing is surely absent
            together = _seen_together(dataset) if drawn else Counter()
            for sample in drawn:
                chosen = _absent_class(sample, dataset, together, mentions, settings.seed)
                absent[id_text(sample.id)] = chosen
        return cls(settings, mentions, absent)

    def records(self, sample: Sample, image: bytes, client: BulkClient) -> list[Record]:
        if id_text(sample.id) not in self.absent:
            return []
        records: list[Record] = []
        for question in sample.questions:
            kind = question.answer and (
                question.answer_type or answer_type(question.answer, question.text)
            )
            named = [
                box.xywh
                for annotation, box in sampling.valid_boxes(sample)
                if self.mentions.names(question.text, annotation.category or "")
            ]
            truth = {"truth": question.answer, "truths": question.answers}
            facts = {"answer_type": kind and kind.lower(), "named_boxes": named}
            records.append({"id": question.id, "text": question.text, **truth, **facts})
        if absent := self.absent[id_text(sample.id)]:
            name, drawn = absent
            text = f"What color {'are' if name in _PLURAL_NAMES else 'is'} the {plain(name)}?"
            records.append({"text": text, "absent": name, "drawn": drawn})
        texts, level = [record["text"] for record in records], self.settings.levels[-1]
        results = client.ask(image, texts, level, self.settings.like)
        for record, result in zip(records, results, strict=True):
            record |= {"kind": "ask", "image_id": sample.id}
            if isinstance(result, InvalidInput):
                record |= {"kind": "error", "error": f"asking {record['text']!r}: {result}"}
            else:
                said, shown = result
                premises = {premise.text: round(premise.confidence, 4) for premise in said.premises}
                record |= shown.record() | {"premises": premises}
        return records


def _classes(sample: Sample) -> set[str]:
    return {annotation.category for annotation in sample.annotations if annotation.category}


def _seen_together(dataset: Dataset) -> Counter[tuple[str, str]]:
    together: Counter[tuple[str, str]] = Counter()
    for classes in map(_classes, dataset.samples):
        together.update((one, other) for one in classes for other in classes)
    return together


def _absent_class(
    sample: Sample,
    dataset: Dataset,
    together: Counter[tuple[str, str]],
    mentions: Mentions,
    seed: int,
) -> tuple[str, str] | None:
    """For half of the images it is the one most often seen with what is there, which is hard."""
    present, image = _classes(sample), id_text(sample.id)
    # As in CHAIR, a thing is there if it has a box or a person mentioned it.
    spoken_of = {"person"}.union(*map(mentions.objects, sample.captions))
    absent = [c for c in dataset.categories if c not in present and plain(c) not in spoken_of]
    if not absent:
        return None
    [(_, way)] = sampling.draw([(image, AT_RANDOM), (image, USUAL_COMPANION)], 1, seed, "premise")
    if way == USUAL_COMPANION:
        return max(absent, key=lambda name: sum(together[name, each] for each in present)), way
    [(_, name)] = sampling.draw([(image, name) for name in absent], 1, seed, "absent")
    return name, way
