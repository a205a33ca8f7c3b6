"""An experiment's plan: which boxes and questions of each image get which captions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from lookhere.datasets import Annotation, Dataset, Question, Sample
from lookhere.datasets.samples import id_text
from lookhere.regions import Box
from lookhere.scores.vqa_accuracy import answer_type
from lookhere.targets import Target
from lookhere_eval.identity import content_hash
from lookhere_eval.jobs import sampling
from lookhere_eval.jobs.asking import Asker
from lookhere_eval.jobs.settings import Settings
from lookhere_eval.scoring.mentions import Mentions

_EXAMPLES = 12

Boxes = Sequence[tuple[Annotation, Box]]


@dataclass(frozen=True)
class Experiment:
    settings: Settings
    mentions: Mentions
    has_instances: bool
    known_answers: frozenset[str] = frozenset()  # of a VQA model that picks from a list
    outside: frozenset[str] = frozenset()  # the categories that COCO lacks
    labels: tuple[str, ...] = ()
    # The boxes and images drawn for what is too costly to do everywhere.
    crops: frozenset[sampling.Key] = frozenset()
    examples: frozenset[sampling.Key] = frozenset()
    zoomed: frozenset[sampling.Key] = frozenset()
    labelled: frozenset[sampling.Key] = frozenset()
    paired: frozenset[sampling.Key] = frozenset()
    asker: Asker | None = None
    described: frozenset[sampling.Key] = frozenset()
    grounded: frozenset[sampling.Key] = frozenset()

    @classmethod
    def planned(
        cls,
        settings: Settings,
        dataset: Dataset,
        samples: Sequence[Sample],
        known_answers: Sequence[str] = (),
    ) -> Self:
        whole = cls(
            settings,
            Mentions(dataset.categories),
            dataset.has_instances,
            frozenset(known_answers),
            sampling.categories_outside_coco(dataset),
            # Through a target, which refuses too many now and not at each image.
            Target(labels=tuple(dataset.categories)).labels if settings.label_images else (),
        )
        boxes = {id_text(sample.id): whole.boxes(sample) for sample in samples}
        every_box = ((image, id_text(each.id)) for image in boxes for each, _ in boxes[image])

        def images(count: int, purpose: str, has: Callable[[Boxes], Any]) -> frozenset[Any]:
            suited = ((image,) for image in boxes if count and has(boxes[image]))
            return sampling.draw(suited, count, settings.seed, purpose)

        with_objects = [(id_text(each.id),) for each in samples if sampling.valid_boxes(each)]
        return replace(
            whole,
            described=sampling.draw(with_objects, settings.describes, settings.seed, "describe"),
            grounded=sampling.draw(with_objects, settings.grounds, settings.seed, "ground"),
            crops=sampling.draw(every_box, settings.crops, settings.seed, "crop"),
            examples=frozenset((id_text(sample.id),) for sample in samples[:_EXAMPLES]),
            zoomed=images(settings.zooms, "zoom", whole.to_zoom),
            labelled=images(settings.label_images, "labels", bool),
            paired=images(settings.pairs, "pair", whole.pair),
            asker=Asker.planned(settings, dataset, samples) if settings.asks else None,
        )

    @property
    def is_thesis(self) -> bool:
        return self.settings.preset == "thesis"

    def boxes(self, sample: Sample) -> list[tuple[Annotation, Box]]:
        if self.settings.no_boxes:
            return []
        if self.settings.outside_coco:
            return sampling.draw_outside_coco(sample, self.settings.seed, self.outside)
        if not self.is_thesis:
            return sampling.draw_boxes(sample, self.settings.seed)
        valid = sampling.valid_boxes(sample)
        return [pair for pair in valid if sampling.reaches(pair[1], self.settings.large)]

    def to_zoom(self, boxes: Boxes) -> Boxes:
        if self.settings.outside_coco:
            return boxes
        return [each for each in boxes if not sampling.reaches(each[1], self.settings.large)]

    def pair(self, boxes: Boxes) -> Boxes:
        """Two large objects of different classes, or none. `boxes` are in a random order."""
        large = [each for each in boxes if sampling.reaches(each[1], self.settings.large)]
        unlike = [each for each in large if each[0].category != large[0][0].category]
        return [large[0], unlike[0]] if unlike else []

    def questions(self, sample: Sample) -> list[Question]:
        if self.settings.brief:
            return [each for each in sample.questions if answer_type_of(each) in ("other", None)]
        if not self.is_thesis:
            return sample.questions
        # The study had no control caption for an image with no kept box, and dropped it.
        if self.has_instances and not self.boxes(sample):
            return []
        return [
            question
            for question in sample.questions
            if answer_type_of(question) == "other"
            and (not self.known_answers or question.answer in self.known_answers)
        ]

    def labels_hash(self, sample: Sample) -> str:
        """Of all that an image's records depend on, but its pixels and the settings."""
        image = id_text(sample.id)
        boxes = []
        for annotation in sample.annotations:
            is_cropped = (image, id_text(annotation.id)) in self.crops
            boxes.append((vars(annotation), annotation.category in self.outside, is_cropped))
        draws = self.examples, self.zoomed, self.labelled, self.paired
        drawn: list[Any] = [(image,) in images for images in draws]
        if self.asker and image in self.asker.absent:
            drawn.append(self.asker.absent[image])
        if self.described or self.grounded:  # other runs keep the hashes that they recorded
            drawn += [(image,) in self.described, (image,) in self.grounded]
        labels = self.labels if (image,) in self.labelled else ()
        questions = list(map(vars, sample.questions))
        return content_hash(sample.size, boxes, questions, sample.captions, drawn, labels)


def answer_type_of(question: Question) -> str | None:
    if question.answer is None:
        return None
    return (question.answer_type or answer_type(question.answer, question.text)).lower()
