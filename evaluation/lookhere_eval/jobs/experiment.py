"""One image's share of an experiment: what is asked of the services, and what is recorded."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lookhere.datasets import Annotation, Question, Sample
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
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
from lookhere_eval.records import CROP, CROP_MARGIN, STEERED, UNFORCED, UNIFORM, pack_attention
from lookhere_eval.scoring.mentions import Mentions

_EXAMPLE_BOXES = 3


@dataclass(frozen=True)
class Experiment:
    """A job for `fan_out`. `crops` and `examples` hold ids as text."""

    settings: Settings
    mentions: Mentions
    has_instances: bool
    crops: frozenset[tuple[str, str]] = frozenset()
    examples: frozenset[str] = frozenset()
    known_answers: frozenset[str] = frozenset()  # of a VQA model that picks from a list

    @property
    def is_thesis(self) -> bool:
        return self.settings.preset == "thesis"

    def boxes(self, sample: Sample) -> list[tuple[Annotation, Box]]:
        if not self.is_thesis:
            return sampling.draw_boxes(sample, self.settings.seed)
        valid = sampling.valid_boxes(sample)
        return [pair for pair in valid if sampling.reaches(pair[1], self.settings.large)]

    def questions(self, sample: Sample) -> list[Question]:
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
        self, sample: Sample, image: bytes, size: Size, services: BulkClient
    ) -> list[Record]:
        return _Trial(self, sample, image, size, services).run()

    def failed(self, sample: Sample, error: InvalidInput) -> list[Record]:
        return [
            {"kind": "error", "image_id": sample.id, "error": str(error)},
            {"kind": "image", "image_id": sample.id, "file": sample.path.name, "features": {}},
        ]


@dataclass
class _Trial:
    experiment: Experiment
    sample: Sample
    image: bytes
    size: Size
    services: BulkClient
    records: list[Record] = field(default_factory=list)
    wanted: list[tuple[Record, Target]] = field(default_factory=list)
    features: dict[str, str] = field(default_factory=dict)

    def run(self) -> list[Record]:
        self.sample.size = self.size
        settings = self.experiment.settings
        self._report_bad_boxes()
        boxes = self.experiment.boxes(self.sample)
        self._want(UNFORCED)
        for policy in dict.fromkeys([*settings.box_policies, *settings.question_policies]):
            self._want(UNIFORM, WholeImage(), policy)
        self._plan_boxes(boxes)
        self._plan_questions(self.experiment.questions(self.sample))
        reply = self.services.caption(self.image, [target for _, target in self.wanted])
        self.features["captioner"] = reply.receipt.features
        for (labels, _), result in zip(self.wanted, reply.results, strict=True):
            self._write_caption(labels, result)
        self._caption_crops(boxes)
        if self._is_example:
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

    @property
    def _is_example(self) -> bool:
        return id_text(self.sample.id) in self.experiment.examples

    def _report_bad_boxes(self) -> None:
        for annotation in self.sample.annotations:
            try:
                annotation.box().clipped(self.size)
                if not annotation.category:
                    raise InvalidInput("category", "is missing, or is not among the categories")
            except InvalidInput as error:
                self._write("error", id=annotation.id, error=f"box {annotation.id}: {error}")

    def _plan_boxes(self, boxes: Sequence[tuple[Annotation, Box]]) -> None:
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
            self._write("box", id=annotation.id, **facts)
            for policy in settings.box_policies if large else [settings.policy]:
                self._want(STEERED, box, policy, index < _EXAMPLE_BOXES, id=annotation.id)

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
            reply = self.services.answer(self.image, [query for _, query in asked])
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

    def _caption_crops(self, boxes: Sequence[tuple[Annotation, Box]]) -> None:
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
                reply = self.services.caption(cropped, [Target(decoding=settings.decoding)])
                self._write_caption({"condition": condition, "id": annotation.id}, reply.results[0])

    def _want(
        self,
        condition: str,
        region: Region | None = None,
        policy: str | None = None,
        shown: bool = False,
        **labels: Any,
    ) -> None:
        settings = self.experiment.settings
        target = Target(
            region or (),
            policy=policy,
            steering=settings.steering,
            decoding=settings.decoding,
            return_attention=shown and self._is_example and policy == settings.policy,
        )
        self.wanted.append(({"condition": condition, "policy": policy, **labels}, target))

    def _write_caption(self, labels: Record, result: Caption | InvalidInput) -> None:
        if isinstance(result, InvalidInput):
            self._write("error", **labels, error=str(result))
            return
        self._write(
            "caption",
            **labels,
            text=result.text,
            log_probability=round(result.log_probability, 4),
            cut_off=result.cut_off,
            **({"attention": pack_attention(result)} if result.words else {}),
        )

    def _write(self, kind: str, **fields: Any) -> None:
        self.records.append({"kind": kind, "image_id": self.sample.id, **fields})


def _answer_type(question: Question) -> str | None:
    if question.answer is None:
        return None
    return (question.answer_type or answer_type(question.answer, question.text)).lower()
