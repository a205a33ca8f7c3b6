"""One image's share of `audit`: `annotate`'s lines with a finding each, and lines of its own.

Its own have a null `annotation_id`. There is one for each missing box, or one to say that an image
with no regions lacks none. They come first, so that no kill can lose them and leave the image done.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lookhere.datasets import Annotation, Sample
from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS
from lookhere.regions import Box, Region, Size
from lookhere.results import Caption, Found
from lookhere.searches import Search
from lookhere_eval.findings.evidence import WEAKEST, Scene, Seen
from lookhere_eval.findings.judging import OK, Verdict, judge, judge_proposal
from lookhere_eval.identity import content_hash, item_of, region_hashes
from lookhere_eval.jobs.annotator import Annotator, add_result, image_fields
from lookhere_eval.jobs.client import BulkClient, unforced_target
from lookhere_eval.jobs.resuming import Sorted
from lookhere_eval.journal import Record

# The finder alone, with its weak boxes too. Only the boxes that matter get a second look.
SEARCH = Search(WEAKEST, LIMITS.max_items, skip_second_look=True)
_MISSING_COUNT = "image_missing"
_LABELS_IN_A_LINE = 3
_OF_A_CAPTION = ("caption", "log_probability", "cut_off")


@dataclass(frozen=True)
class Auditor(Annotator):
    """`like.labels` are the class names and their synonyms."""

    synonyms: Mapping[str, str] = field(default_factory=dict)  # the class that each stands for
    searches: bool = True  # for missing boxes. An audit that the first release began does not
    finds: bool = True  # it has a finder
    captions: bool = True
    partly_labelled: bool = False  # a class that an image has no box of may be there all the same

    @property
    def hosted_roles(self) -> list[str]:
        return super().hosted_roles + (["finder"] if self.finds else [])

    def settings(self) -> dict[str, Any]:
        own = {"searches": True, "captions": self.captions} if self.searches else {}
        return super().settings() | own

    def ids(self, sample: Sample) -> list[Record]:
        if sample.annotations or not self.searches:
            return super().ids(sample)
        return [{"image_id": sample.id, "annotation_id": None}]

    def inputs(self, sample: Sample) -> list[Record]:
        return super().inputs(sample) if sample.annotations else [self._own_line(sample)]

    def failed(self, sample: Sample, error: InvalidInput) -> list[Record]:
        return [line | {"finding": None} for line in super().failed(sample, error)]

    def __call__(
        self, sample: Sample, image: bytes, size: Size, client: BulkClient
    ) -> list[Record]:
        lines, pointed = self.blanks(sample, image, size) if sample.annotations else ([], [])
        found = self._found(sample, image, client)
        regions = _by_item(sample)
        unseen = [_seen(line, regions[item_of(line)], {}) for line, _ in pointed]
        proposed = Scene(size, unseen, found).proposals()
        start = self._own_line(sample) | image_fields(image, size)
        proposals = [(start | _proposed_fields(each), each.box) for each in proposed]
        shares = self._look(image, [*pointed, *proposals], client)
        placed = [line for line, _ in pointed]
        seen = [
            _seen(line, regions[item_of(line)], own)
            for line, own in zip(placed, shares, strict=False)
        ]
        scene = Scene(size, seen, found)
        verdicts = judge(scene)
        _add_verdicts(placed, verdicts)
        missing = []
        for (line, box), own in zip(proposals, shares[len(pointed) :], strict=True):
            thing = Seen(box, line["category"], own, line.get("label") is None)
            if own and (verdict := judge_proposal(scene, thing, verdicts)):
                missing.append(line | verdict.fields())
        own_lines = [line | {_MISSING_COUNT: len(missing)} for line in missing]
        if not (own_lines or sample.annotations):
            unsearched = {} if self.finds else {"note": "not searched, for want of a finder"}
            own_lines = [start | Verdict(OK).fields() | {_MISSING_COUNT: 0} | unsearched]
        return own_lines + [line | {"finding": line.get("finding")} for line in lines]

    def resumed(
        self, sample: Sample, own: list[Record], others: Sorted, image_hash: str | None
    ) -> Sorted:
        """Sorts an image's earlier lines: its `own`, and `others`, which `annotate` has sorted."""
        if any("finding" not in line for line in others.kept):
            others = Sorted(_with_findings(sample, others.kept), others.outdated)
        if not own:
            return others
        now = self._own_line(sample)
        is_current = all(
            line.get("region_hash") == now["region_hash"]
            and image_hash in (None, line.get("image_hash"))
            for line in own
        )
        if is_current and len(own) == max(own[0].get(_MISSING_COUNT, 0), 1):
            own = [line | {"file": now["file"]} for line in own]
            return Sorted(own + others.kept, others.outdated)
        return Sorted([], [*own, *others.kept, *others.outdated])  # so that it is searched again

    def _own_line(self, sample: Sample) -> Record:
        together = content_hash(sorted(region_hashes(sample, self.masks, False)))
        ids = {"image_id": sample.id, "annotation_id": None}
        return ids | self.file_of(sample) | {"region_hash": together}

    def _found(self, sample: Sample, image: bytes, client: BulkClient) -> list[Found] | None:
        if not self.finds:
            return None
        texts = list(self.like.labels)
        if self.partly_labelled:
            present = {annotation.category for annotation in sample.annotations}
            texts = [text for text in texts if self.synonyms.get(text, text) in present]
        found = client.find(image, texts, SEARCH) if texts else ()
        return [replace(each, query=self.synonyms.get(each.query, each.query)) for each in found]

    def _look(
        self, image: bytes, pointed: Sequence[tuple[Record, Region]], client: BulkClient
    ) -> list[dict[str, float]]:
        """Fills in the lines. Gives each region's shares by class, which are none if it failed."""
        if not pointed:
            return []
        targets = [replace(self.like, regions=(region,)) for _, region in pointed]
        if self.captions:
            targets.append(unforced_target(self.like, self.list_penalty_stated))
        results = client.caption(image, targets).results
        all_shares = []
        for (line, _), result in zip(pointed, results, strict=False):
            shares: dict[str, float] = {}
            add_result(line, result, results[-1] if self.captions else None)
            if isinstance(result, Caption):
                for each in result.label_scores:
                    name = self.synonyms.get(each.text, each.text)
                    shares[name] = shares.get(name, 0) + each.confidence
                line |= _label_fields(line["category"], shares, bool(result.label))
            for name in () if self.captions else _OF_A_CAPTION:
                line.pop(name, None)
            all_shares.append(shares)
        return all_shares


def _by_item(sample: Sample) -> dict[str, Annotation]:
    return {item_of({"annotation_id": region.id}): region for region in sample.annotations}


def _seen(line: Record, region: Annotation, shares: Mapping[str, float]) -> Seen:
    """A region that the namer failed on is not judged, but it still takes its place."""
    is_exempt = region.is_crowd or region.is_ignored or "error" in line
    x, y, width, height = line["xywh"]
    box = Box(x, y, max(width, 0.001), max(height, 0.001))  # they are rounded
    return Seen(box, region.category, shares, line.get("label") is None, is_exempt)


def _proposed_fields(found: Found) -> Record:
    box = [round(value, 1) for value in found.box.xywh]
    return {"bbox": box, "category": found.query, "region": "box", "xywh": box}


def _label_fields(category: str | None, shares: Mapping[str, float], fits: bool) -> Record:
    best = sorted(shares, key=lambda name: -shares[name])[:_LABELS_IN_A_LINE]
    fields: Record = {
        "label": best[0] if fits else None,
        "label_scores": [{"text": name, "confidence": round(shares[name], 4)} for name in best],
    }
    if category and category in shares:
        # Significant digits, since the most doubtful labels are told apart far below 0.0001.
        fields["category_probability"] = float(f"{shares[category]:.3g}")
    return fields


def _add_verdicts(lines: Sequence[Record], verdicts: Sequence[Verdict]) -> None:
    for line, verdict in zip(lines, verdicts, strict=True):
        if "error" not in line and "finding" not in line:
            line |= verdict.fields()
            if verdict.twin is not None:
                line["duplicate_of"] = lines[verdict.twin]["annotation_id"]


def _with_findings(sample: Sample, lines: list[Record]) -> list[Record]:
    """The first release wrote none. Its lines hold enough to judge them without a finder."""
    regions, lines, seen = _by_item(sample), [dict(line) for line in lines], []
    for line in lines:
        shares = {each["text"]: each["confidence"] for each in line["label_scores"]}
        shares[line["category"]] = line.get("category_probability", 0)
        seen.append(_seen(line, regions[item_of(line)], shares))
    size = lines[0]["image_width"], lines[0]["image_height"]
    _add_verdicts(lines, judge(Scene(size, seen, None)))
    return lines
