"""One image's share of an experiment: what is asked of the services, and what is recorded."""

import base64
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from lookhere.datasets import Annotation, Dataset, Question, Sample
from lookhere.datasets.coco import segmentation_mask
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.formats import caption_record
from lookhere.geometry import box_coverage, thesis_cells
from lookhere.images import encode_jpeg, load_image
from lookhere.queries import Query
from lookhere.regions import Box, Region, Size, WholeImage
from lookhere.render import picture
from lookhere.results import Answer, Caption
from lookhere.scores.vqa_accuracy import answer_type
from lookhere.targets import Target
from lookhere_eval.jobs import sampling
from lookhere_eval.jobs.client import BulkClient
from lookhere_eval.jobs.settings import Settings
from lookhere_eval.journal import Record
from lookhere_eval.records import (
    CROP,
    CROP_MARGIN,
    IN_ORDER,
    LABELLED,
    MASK,
    POINT,
    STEERED,
    UNFORCED,
    UNIFORM,
    ZOOMED,
    pack_attention,
)
from lookhere_eval.scoring.mentions import Mentions

_EXAMPLES = 12
_EXAMPLE_BOXES = 3
_LABEL_SCORES_KEPT = 5

Boxes = Sequence[tuple[Annotation, Box]]


@dataclass(frozen=True)
class Experiment:
    """A task for `fan_out`."""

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

        return replace(
            whole,
            crops=sampling.draw(every_box, settings.crops, settings.seed, "crop"),
            examples=frozenset((id_text(sample.id),) for sample in samples[:_EXAMPLES]),
            zoomed=images(settings.zooms, "zoom", whole.to_zoom),
            labelled=images(settings.label_images, "labels", bool),
            paired=images(settings.pairs, "pair", whole.pair),
        )

    @property
    def is_thesis(self) -> bool:
        return self.settings.preset == "thesis"

    def boxes(self, sample: Sample) -> list[tuple[Annotation, Box]]:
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
            return [each for each in sample.questions if _answer_type(each) in ("other", None)]
        if not self.is_thesis:
            return sample.questions
        # The study had no control caption for an image with no kept box, and dropped it.
        if self.has_instances and not self.boxes(sample):
            return []
        return [
            question
            for question in sample.questions
            if _answer_type(question) == "other"
            and (not self.known_answers or question.answer in self.known_answers)
        ]

    def __call__(
        self, sample: Sample, image: bytes, size: Size, client: BulkClient
    ) -> list[Record]:
        return _Recorder(self, sample, image, size, client).run()

    def failed(self, sample: Sample, error: InvalidInput) -> list[Record]:
        return [
            {"kind": "error", "image_id": sample.id, "error": str(error)},
            {"kind": "image", "image_id": sample.id, "file": sample.path.name, "features": {}},
        ]


@dataclass
class _Recorder:
    """Gathers one image's targets, asks for them in one call, and writes down what came."""

    experiment: Experiment
    sample: Sample
    image: bytes
    size: Size
    client: BulkClient
    records: list[Record] = field(default_factory=list)
    wanted: list[tuple[Record, Target]] = field(default_factory=list)
    features: dict[str, str] = field(default_factory=dict)

    def run(self) -> list[Record]:
        self.sample.size = self.size
        settings = self.experiment.settings
        self._report_bad_boxes()
        boxes = self.experiment.boxes(self.sample)
        self._want(UNFORCED)
        policies = dict.fromkeys([*settings.box_policies, *settings.question_policies])
        for policy in () if settings.brief else policies:
            self._want(UNIFORM, WholeImage(), policy)
        self._plan_boxes(boxes)
        self._plan_extras(boxes)
        self._plan_questions(self.experiment.questions(self.sample))
        reply = self.client.caption(self.image, [target for _, target in self.wanted])
        self.features["captioner"] = reply.receipt.features
        for (tags, _), result in zip(self.wanted, reply.results, strict=True):
            self._write_caption(tags, result)
        self._caption_crops(boxes)
        if self._is_among(self.experiment.examples):
            photo = encode_jpeg(picture(load_image(self.image, enough=512)))
            self._write("example", jpeg=base64.b64encode(photo).decode())
        categories = sorted({each.category for each in self.sample.annotations if each.category})
        self._write(
            "image",
            file=self.sample.path.name,
            width=self.size[0],
            height=self.size[1],
            categories=categories if self.experiment.has_instances else None,
            references=self.sample.captions,
            features=self.features,
        )
        return self.records

    def _is_among(self, drawn: frozenset[sampling.Key]) -> bool:
        return (id_text(self.sample.id),) in drawn

    def _report_bad_boxes(self) -> None:
        for annotation in self.sample.annotations:
            try:
                sampling.labelled_box(annotation, self.size)
            except InvalidInput as error:
                self._write("error", id=annotation.id, error=f"box {annotation.id}: {error}")

    def _plan_boxes(self, boxes: Boxes) -> None:
        settings = self.experiment.settings
        for index, (annotation, box) in enumerate(boxes):
            large = sampling.reaches(box, settings.large)
            facts: Record = {"category": annotation.category, "bbox": box.xywh, "large": large}
            if self.experiment.is_thesis:
                cells = thesis_cells(box, self.size)
                facts["empty_map"] = bool(cells.all() or not cells.any())
            else:
                following = (other for other, _ in [*boxes[index + 1 :], *boxes[:index]])
                unlike = (other.id for other in following if other.category != annotation.category)
                facts["other_id"] = next(unlike, None)
            if settings.counts_same_class:
                categories = [each.category for each in self.sample.annotations]
                facts["same_class"] = categories.count(annotation.category) - 1
            self._write("box", id=annotation.id, **facts)
            on_every_box = dict.fromkeys(filter(None, (settings.policy, settings.baseline)))
            for policy in settings.box_policies if large else on_every_box:
                self._want(STEERED, box, policy, index < _EXAMPLE_BOXES, id=annotation.id)
            self._plan_mask_and_point(annotation, box, large)

    def _plan_mask_and_point(self, annotation: Annotation, box: Box, large: bool) -> None:
        settings, mask = self.experiment.settings, None
        if "mask" in settings.region_kinds and annotation.segmentation:
            with suppress(InvalidInput):  # the object still counts as a box
                mask = segmentation_mask(annotation.segmentation, self.size)
                self._want(MASK, mask, settings.policy, id=annotation.id)
        if "point" in settings.region_kinds and large:
            ids = self.sample.id, annotation.id
            point = sampling.draw_point(box, mask, self.size, settings.seed, *ids)
            self._want(POINT, point, settings.policy, id=annotation.id, point=[point.x, point.y])

    def _plan_extras(self, boxes: Boxes) -> None:
        experiment, policy = self.experiment, self.experiment.settings.policy
        if self._is_among(experiment.zoomed):
            for annotation, box in experiment.to_zoom(boxes):
                self._want(ZOOMED, box, policy, options={"zoom": True}, id=annotation.id)
        # In rows of their own: a class name that the model cannot read fails its whole target.
        for annotation, box in boxes if self._is_among(experiment.labelled) else ():
            options = {"labels": experiment.labels}
            self._want(LABELLED, box, policy, options=options, id=annotation.id)
        if self._is_among(experiment.paired) and (pair := experiment.pair(boxes)):
            regions, ids = [box for _, box in pair], [annotation.id for annotation, _ in pair]
            self._want(IN_ORDER, regions, policy, options={"in_order": True}, ids=ids)

    def _plan_questions(self, questions: Sequence[Question]) -> None:
        settings = self.experiment.settings
        answered = self._answer(questions)
        # No caption could hold "yes", so such a question would make a poor example.
        example = next((q for q, _ in answered if _answer_type(q) in ("other", None)), None)
        for index, (question, answer) in enumerate(answered):
            other = answered[(index + 1) % len(answered)][0]
            kind = _answer_type(question)
            self._write(
                "question",
                id=question.id,
                text=question.text,
                answer=question.answer,
                answers=question.answers,
                answer_type=kind,
                question_type=question.question_type,
                prediction=answer.text,
                confidence=answer.confidence,
                other_id=None if other is question else other.id,
                on_object=self._attention_on_object(question, answer),
            )
            for level in settings.levels if kind == "other" else settings.levels[-1:]:
                shown = question is example and level == settings.levels[-1]
                for policy in settings.question_policies:
                    region = answer.attention[level]
                    self._want(STEERED, region, policy, shown, id=question.id, level=level)

    def _answer(self, questions: Sequence[Question]) -> list[tuple[Question, Answer]]:
        outcomes: list[tuple[Question, Answer | InvalidInput]] = []
        asked: list[tuple[Question, Query]] = []
        for question in questions:
            try:
                asked.append((question, Query(question.text, alternatives=0)))
            except InvalidInput as error:
                outcomes.append((question, error))
        if asked:
            reply = self.client.answer(self.image, [query for _, query in asked])
            self.features["vqa"] = reply.receipt.features
            outcomes += zip((question for question, _ in asked), reply.results, strict=True)
        for question, outcome in outcomes:
            if isinstance(outcome, InvalidInput):
                self._write("error", id=question.id, error=f"question {question.id}: {outcome}")
        return [(question, each) for question, each in outcomes if isinstance(each, Answer)]

    def _attention_on_object(self, question: Question, answer: Answer) -> dict[str, float]:
        """Each level's share on the boxes of the categories that the question names."""
        boxes = [
            box
            for annotation, box in sampling.valid_boxes(self.sample)
            if self.experiment.mentions.names(question.text, annotation.category or "")
        ]
        shares = {}
        for level, attention in answer.attention.items() if boxes else ():
            rows, columns = attention.weights.shape
            covered = np.max([box_coverage(box, self.size, (rows, columns)) for box in boxes], 0)
            shares[level] = float((attention.weights * covered).sum() / attention.weights.sum())
            shares["uniform map"] = float(covered.mean())
        return shares

    def _caption_crops(self, boxes: Boxes) -> None:
        settings, image_id = self.experiment.settings, id_text(self.sample.id)
        chosen = [
            (a, box) for a, box in boxes if (image_id, id_text(a.id)) in self.experiment.crops
        ]
        if not chosen:
            return
        whole = load_image(self.image)
        margins = (
            {CROP: 0, CROP_MARGIN: settings.crop_margin} if settings.crop_margin else {CROP: 0}
        )
        for annotation, box in chosen:
            for condition, margin in margins.items():
                cropped = sampling.crop(whole, box, margin)
                reply = self.client.caption(cropped, [Target(decoding=settings.decoding)])
                self._write_caption({"condition": condition, "id": annotation.id}, reply.results[0])

    def _want(
        self,
        condition: str,
        region: Region | Sequence[Region] = (),
        policy: str | None = None,
        shown: bool = False,
        options: Mapping[str, Any] | None = None,
        **tags: Any,
    ) -> None:
        settings = self.experiment.settings
        target = Target(
            region,
            policy=policy,
            steering=settings.steering,
            decoding=settings.decoding,
            return_attention=shown
            and self._is_among(self.experiment.examples)
            and policy == settings.policy,
            **(options or {}),
        )
        self.wanted.append(({"condition": condition, "policy": policy, **tags}, target))

    def _write_caption(self, tags: Record, result: Caption | InvalidInput) -> None:
        if isinstance(result, InvalidInput):
            self._write("error", **tags, error=str(result))
            return
        lean = replace(
            result,
            words=(),
            end_attention=None,
            alternatives=(),
            label_scores=result.label_scores[:_LABEL_SCORES_KEPT],
        )
        attention = {"attention": pack_attention(result)} if result.words else {}
        self._write("caption", **tags, **caption_record(lean), **attention)

    def _write(self, kind: str, **fields: Any) -> None:
        self.records.append({"kind": kind, "image_id": self.sample.id, **fields})


def _answer_type(question: Question) -> str | None:
    if question.answer is None:
        return None
    return (question.answer_type or answer_type(question.answer, question.text)).lower()
