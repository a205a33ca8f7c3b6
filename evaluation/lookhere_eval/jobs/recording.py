"""One image's share of an experiment: what is asked of the services, and what is recorded."""

import base64
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lookhere.datasets import Annotation, Question, Sample
from lookhere.datasets.coco import segmentation_mask
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.geometry import box_coverage, thesis_cells
from lookhere.images import encode_jpeg, load_image
from lookhere.queries import Query
from lookhere.records import caption_record
from lookhere.regions import Box, Region, Size, WholeImage
from lookhere.results import Answer, Caption
from lookhere.show.render import picture
from lookhere.targets import Target
from lookhere_eval.identity import image_hash
from lookhere_eval.jobs import placing, sampling
from lookhere_eval.jobs.client import BulkClient, unforced_decoding, unforced_target
from lookhere_eval.jobs.experiment import Boxes, Experiment, answer_type_of
from lookhere_eval.journal import Record
from lookhere_eval.records import (
    CROP,
    CROP_MARGIN,
    IN_ORDER,
    LABELLED,
    MASK,
    POINT,
    STEERED,
    SWEPT,
    UNFORCED,
    UNIFORM,
    UNLISTED,
    WITHOUT_NAMER,
    ZOOMED,
    pack_attention,
)
from lookhere_eval.scoring.layers import swept_layers
from lookhere_eval.scoring.synonyms import SYNONYMS

_EXAMPLE_BOXES = 3
_LABEL_SCORES_KEPT = 5
_GROUNDED_BOXES = 3  # of an image; the large ones first


@dataclass(frozen=True)
class Recording:
    """A task for `fan_out`."""

    experiment: Experiment

    def __call__(
        self, sample: Sample, image: bytes, size: Size, client: BulkClient
    ) -> list[Record]:
        return _Recorder(self.experiment, sample, image, size, client).run()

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
        labels_hash = self.experiment.labels_hash(self.sample)
        self.sample.size = self.size
        settings = self.experiment.settings
        self._report_bad_boxes()
        boxes = self.experiment.boxes(self.sample)
        self.wanted.append(({"condition": UNFORCED, "policy": None}, self._unforced()))
        if not settings.brief:
            for policy in dict.fromkeys([*settings.box_policies, *settings.question_policies]):
                self._want(UNIFORM, WholeImage(), policy)
        self._plan_boxes(boxes)
        self._plan_extras(boxes)
        self._plan_questions(self.experiment.questions(self.sample))
        reply = self.client.caption(self.image, [target for _, target in self.wanted])
        self.features["captioner"] = reply.receipt.features
        for (tags, _), result in zip(self.wanted, reply.results, strict=True):
            self._write_caption(tags, result)
        self._caption_crops(boxes)
        if self.experiment.asker:
            self.records += self.experiment.asker.records(self.sample, self.image, self.client)
        self._place()
        if self._is_among(self.experiment.examples) and not self.sample.outside:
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
            records=len(self.records) + 1,
            image_hash=image_hash(self.image),
            labels_hash=labels_hash,
        )
        return self.records

    def _is_among(self, drawn: frozenset[sampling.Key]) -> bool:
        return (id_text(self.sample.id),) in drawn

    def _report_bad_boxes(self) -> None:
        for annotation in self.sample.annotations:
            if annotation.is_ignored:
                continue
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
                categories = [each.category for each in self.sample.annotations]
                facts["same_class"] = categories.count(annotation.category) - 1
            self._write("box", id=annotation.id, **facts)
            on_every_box = dict.fromkeys(filter(None, (settings.policy, settings.baseline)))
            for policy in settings.box_policies if large else on_every_box:
                self._want(STEERED, box, policy, index < _EXAMPLE_BOXES, id=annotation.id)
            self._want_without_namer(STEERED, box, id=annotation.id)
            self._plan_mask_and_point(annotation, box, large)
            if large and settings.sweep:
                self._plan_sweep(annotation, box)

    def _plan_sweep(self, annotation: Annotation, box: Box) -> None:
        settings = self.experiment.settings
        policy = settings.sweep_policy
        for layers in dict.fromkeys(swept_layers(settings.layer_count).values()):
            steering = replace(settings.steering, layers=layers)
            tags = {"condition": SWEPT, "policy": policy, "id": annotation.id, "layers": layers}
            target = replace(settings.like, regions=(box,), policy=policy, steering=steering)
            self.wanted.append((tags, target))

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
            self._want_without_namer(POINT, point, id=annotation.id)

    def _plan_extras(self, boxes: Boxes) -> None:
        experiment, policy = self.experiment, self.experiment.settings.policy
        if self._is_among(experiment.zoomed):
            for annotation, box in experiment.to_zoom(boxes):
                self._want(ZOOMED, box, policy, options={"zoom": True}, id=annotation.id)
        if self._is_among(experiment.labelled):
            for annotation, box in boxes:
                self._plan_labels(annotation, box)
        if self._is_among(experiment.paired) and (pair := experiment.pair(boxes)):
            regions, ids = [box for _, box in pair], [annotation.id for annotation, _ in pair]
            self._want(IN_ORDER, regions, policy, options={"in_order": True}, ids=ids)

    def _plan_labels(self, annotation: Annotation, box: Box) -> None:
        settings, labels = self.experiment.settings, self.experiment.labels
        self._want(LABELLED, box, settings.policy, options={"labels": labels}, id=annotation.id)
        self._want_without_namer(LABELLED, box, labels, id=annotation.id)
        listed = SYNONYMS if settings.outside_coco else labels
        others = [label for label in listed if label != annotation.category]
        if settings.has_second_look and others:  # without one, some label always wins
            self._want(UNLISTED, box, settings.policy, options={"labels": others}, id=annotation.id)

    def _want_without_namer(
        self, condition: str, region: Region, labels: Sequence[str] = (), **tags: Any
    ) -> None:
        settings = self.experiment.settings
        if settings.has_second_look:
            options = {"skip_second_look": True, "labels": labels}
            self._want(WITHOUT_NAMER[condition], region, settings.policy, options=options, **tags)

    def _plan_questions(self, questions: Sequence[Question]) -> None:
        settings = self.experiment.settings
        answered = self._answer(questions)
        # No caption could hold "yes", so such a question would make a poor example.
        example = next((q for q, _ in answered if answer_type_of(q) in ("other", None)), None)
        for index, (question, answer) in enumerate(answered):
            other = answered[(index + 1) % len(answered)][0]
            kind = answer_type_of(question)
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
        if not boxes:
            return {}
        shares = {}
        for level, attention in answer.attention.items():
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
                reply = self.client.caption(cropped, [self._unforced()])
                self._write_caption({"condition": condition, "id": annotation.id}, reply.results[0])

    def _place(self) -> None:
        experiment, settings, made = self.experiment, self.experiment.settings, []
        decoding = unforced_decoding(settings.decoding, settings.list_penalty_stated)
        like = replace(settings.like, decoding=decoding)  # it also applies to the whole photo
        if self._is_among(experiment.described):
            made.append(placing.described(self.image, like, self.client))
        if self._is_among(experiment.grounded):
            boxes = sampling.draw_boxes(self.sample, settings.seed)[:_GROUNDED_BOXES]
            made += placing.grounded(self.image, boxes, like, self.client)
        if made:
            for record in (placing.objects(self.sample, settings.large), *made):
                self._write(**record)

    def _unforced(self) -> Target:
        settings = self.experiment.settings
        return unforced_target(settings.like, settings.list_penalty_stated)

    def _want(
        self,
        condition: str,
        region: Region | Sequence[Region],
        policy: str,
        shown: bool = False,
        options: Mapping[str, Any] | None = None,
        **tags: Any,
    ) -> None:
        settings = self.experiment.settings
        is_example = self._is_among(self.experiment.examples) and policy == settings.policy
        target = Target(
            region,
            policy=policy,
            steering=settings.steering,
            decoding=settings.decoding,
            return_attention=shown and is_example,
            **{**settings.target_options, **(options or {})},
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
