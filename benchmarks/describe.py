"""How long `describe` takes, and what --segment adds.

It needs `lookhere serve captioner --describe`, with nothing in its cache for true times.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from lookhere import Box, Client, Mask, Target
from lookhere.datasets import Annotation, DataFiles, Sample, load_dataset
from lookhere.datasets.coco import segmentation_mask
from lookhere.errors import attempt
from lookhere.geometry import bounds, iou
from lookhere.images import image_size
from lookhere_eval.jobs.sampling import LARGE, draw_point, reaches, valid_boxes
from lookhere_eval.journal import Journal, Record, read_lines
from lookhere_eval.scoring.subjects import Subjects

_SAME_BOX = 0.5  # IoU
_TIMEOUT_SECONDS = 3600


def measured(client: Client, sample: Sample, describes: bool) -> Record:
    large = [(a, box) for a, box in valid_boxes(sample) if not a.is_crowd and reaches(box, LARGE)]
    record = Record(image_id=sample.id)
    if describes:
        started = time.perf_counter()
        found = client.describe(sample.read())
        record |= {"seconds": time.perf_counter() - started, **found.record()}
    return record | {"points": list(pointed(client, sample, large))}


def pointed(
    client: Client, sample: Sample, large: Sequence[tuple[Annotation, Box]]
) -> Iterator[Record]:
    """At a random pixel of each object that has a mask. A spot in a box may be off its object."""
    image = sample.read()
    size = image_size(image)
    for annotation, box in large:
        if isinstance(truth := attempt(segmentation_mask, annotation.segmentation, size), Mask):
            point = draw_point(box, truth, size, 0, sample.id, annotation.id)
            [mask] = client.segment(image, [point]).results
            plain, segmented = client.caption(image, [point, Target(point, segment=True)])
            yield {
                "category": annotation.category,
                "point": plain.text,
                "segmented": segmented.text,
                "outline_iou": iou(bounds(mask, size), box) if isinstance(mask, Mask) else 0,
            }


def report(what: str, records: Sequence[Record], of: str, count: Callable[[Record], int]) -> None:
    """As a share of their field `of`, with a 95% bootstrap interval over images."""
    table = np.array([(count(each), len(each[of])) for each in records])
    sums = table[np.random.default_rng(0).integers(len(table), size=(2000, len(table)))].sum(1)
    low, high = np.percentile(100 * sums[:, 0] / sums[:, 1].clip(1), [2.5, 97.5])
    hits, total = table.sum(0)
    share = f"{100 * hits / max(total, 1):.1f}% ({low:.1f} to {high:.1f})"
    print(f"{what}: {hits:g} of {total:g} in {len(records)} images, {share}")


def summarise(records: Sequence[Record], subjects: Subjects) -> None:
    def right(record: Record, way: str) -> int:
        return sum(subjects.judge(each[way], each["category"])[1] for each in record["points"])

    def outlined(record: Record) -> int:
        return sum(each["outline_iou"] >= _SAME_BOX for each in record["points"])

    if described := [each for each in records if "regions" in each]:
        seconds = [each["seconds"] for each in described]
        print(f"Regions an image: {statistics.mean(len(r['regions']) for r in described):.1f}")
        print(f"Seconds an image: median {statistics.median(seconds):.1f}, most {max(seconds):.1f}")
    if masked := [each for each in records if each["points"]]:
        report("Subject, from a point", masked, "points", lambda each: right(each, "point"))
        report("With --segment", masked, "points", lambda each: right(each, "segmented"))
        report("Gain", masked, "points", lambda r: right(r, "segmented") - right(r, "point"))
        report("The point's outline is the object's", masked, "points", outlined)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--captioner", default="127.0.0.1:50051")
    parser.add_argument("--out", type=Path, required=True, help="JSON lines; it resumes from them")
    parser.add_argument("--images", type=int, default=50, help="the first so many are described")
    parser.add_argument("--point-images", type=int, default=300, help="and so many pointed in")
    arguments = parser.parse_args()
    dataset = load_dataset(DataFiles(arguments.data))
    samples = dataset.samples[: max(arguments.images, arguments.point_images)]
    with (
        Journal(arguments.out) as journal,
        Client(arguments.captioner, timeout=_TIMEOUT_SECONDS) as client,
    ):
        earlier = list(read_lines(arguments.out))
        journal.truncate(earlier[-1][1] if earlier else 0)
        records = [record for record, _ in earlier[: len(samples)]]
        for number in range(len(records), len(samples)):
            records.append(measured(client, samples[number], number < arguments.images))
            journal.append(records[-1:])
    summarise(records, Subjects(dataset.categories))


if __name__ == "__main__":
    main()
