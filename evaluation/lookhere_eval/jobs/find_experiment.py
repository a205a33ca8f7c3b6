"""`evaluate --preset find`: search each image for the data set's class names."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from lookhere.datasets import Dataset, Sample
from lookhere.errors import InvalidInput
from lookhere.limits import LIMITS
from lookhere.regions import Size
from lookhere.searches import Search, checked_queries, found_record
from lookhere_eval.identity import content_hash, image_hash
from lookhere_eval.jobs import resuming, sampling
from lookhere_eval.jobs.client import Addresses, BulkClient
from lookhere_eval.jobs.evaluate import earlier_manifest, record_the_rest, sorted_records
from lookhere_eval.jobs.fan_out import Spread
from lookhere_eval.journal import Journal, Record
from lookhere_eval.manifests import new_manifest
from lookhere_eval.records import RunFolder
from lookhere_eval.scoring.finding import ALONE, CHECKED, PRESET

_EVERYTHING = Search(min_score=0, max_regions=LIMITS.max_items)
_DETECTIONS_KEPT = 100  # as many as COCO scores


@dataclass(frozen=True)
class FindExperiment:
    """A task for `fan_out`."""

    classes: tuple[str, ...]
    conditions: tuple[str, ...]

    def labels_hash(self, sample: Sample) -> str:
        return content_hash(sample.size, list(map(vars, sample.annotations)), self.classes)

    def __call__(
        self, sample: Sample, image: bytes, size: Size, client: BulkClient
    ) -> list[Record]:
        labels_hash, sample.size = self.labels_hash(sample), size
        records = _labelled_boxes(sample, size)
        present = sorted({each.category for each in sample.annotations if each.category})
        features: dict[str, str] = {}
        for condition in self.conditions:
            search = replace(_EVERYTHING, skip_second_look=condition == ALONE)
            of_all = client.find(image, self.classes, search)
            features.setdefault("finder", of_all.receipt.features)
            # Searched for apart, or a class with only faint boxes would be crowded out.
            best: dict[str, Record] = {}
            for found in client.find(image, present, search) if present else ():
                best.setdefault(found.query, found_record(found, size))
            regions = [found_record(found, size) for found in of_all][:_DETECTIONS_KEPT]
            record = {"kind": "search", "condition": condition, "best": list(best.values())}
            records.append(record | {"regions": regions})
        seen = {"file": sample.path.name, "width": size[0], "height": size[1]}
        hashes = {"image_hash": image_hash(image), "labels_hash": labels_hash}
        facts = {"categories": present, "features": features, "records": len(records) + 1}
        records.append({"kind": "image", **seen, **facts, **hashes})
        return [record | {"image_id": sample.id} for record in records]

    def failed(self, sample: Sample, error: InvalidInput) -> list[Record]:
        return [
            {"kind": "error", "image_id": sample.id, "error": str(error)},
            {"kind": "image", "image_id": sample.id, "file": sample.path.name, "features": {}},
        ]


def _labelled_boxes(sample: Sample, size: Size) -> list[Record]:
    records: list[Record] = []
    for each in sample.annotations:
        try:
            box = sampling.labelled_box(each, size)
        except InvalidInput as error:
            records.append({"kind": "error", "id": each.id, "error": f"box {each.id}: {error}"})
            continue
        facts = {"category": each.category, "bbox": box.xywh}
        ignored = {"is_crowd": each.is_crowd, "is_ignored": each.is_ignored}
        records.append({"kind": "box", "id": each.id, **facts, **ignored})
    return records


def is_begun(out: Path) -> bool:
    earlier = earlier_manifest(RunFolder(out))
    return bool(earlier and earlier["settings"].get("preset") == PRESET)


def check_data(dataset: Dataset) -> None:
    if not any(sample.annotations for sample in dataset.samples) or not dataset.categories:
        raise InvalidInput("data", "has no boxes with classes; expected instances.json")
    checked_queries(dataset.categories)


def evaluate_finding(
    dataset: Dataset,
    out: Path,
    limit: int | None,
    skip_second_look: bool,
    addresses: Addresses,
    spread: Spread,
) -> None:
    """Write the run's manifest and records. Scoring them is `report.write.write_report`."""
    run = RunFolder(out)
    with Journal(run.records_path) as journal:
        recorded = earlier["settings"] if (earlier := earlier_manifest(run)) else {}
        total = len(dataset.samples)
        limit = resuming.limit_to_use(limit, recorded.get("limit"), total, "use another --out")
        samples, classes = dataset.samples[:limit], checked_queries(dataset.categories)
        resuming.check_images(samples)
        skips = skip_second_look or recorded.get("conditions") == [ALONE]
        with closing(BulkClient(addresses)) as client:
            models = client.finding_models(classes, Search(skip_second_look=skips))
        experiment = FindExperiment(classes, (CHECKED, ALONE) if "namer" in models else (ALONE,))
        settings = {"preset": PRESET, "limit": limit, "conditions": experiment.conditions}
        settings["min_score"] = recorded.get("min_score", Search.min_score)
        manifest = new_manifest(settings, dataset, samples, models)
        manifest |= {
            "categories": classes,
            "supercategories": dict(dataset.supercategories),
            "partly_labelled": dataset.partly_labelled,
        }
        if earlier:
            resuming.check_resumable(out, earlier, manifest, models)
            resuming.keep_current(
                journal,
                samples,
                lambda sample, records, pixels: sorted_records(
                    records, pixels, experiment.labels_hash(sample)
                ),
                labels_changed=earlier["data"]["annotations_hash"] != dataset.digest,
            )
        resuming.write_manifest(run.manifest_path, manifest)
        record_the_rest(journal, experiment, samples, addresses, spread, models)
