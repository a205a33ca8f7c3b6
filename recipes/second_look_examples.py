"""Collect what both models see of labelled things, for `recipes.second_look_weights` to fit to.

Each image gets a file of its own, so an interrupted run resumes.
"""

import argparse
import asyncio
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from lookhere.datasets import Annotation, DataFiles, Sample, load_dataset
from lookhere.datasets.coco import segmentation_mask
from lookhere.regions import Box, Mask, Point
from lookhere.results import Alternative
from lookhere.stored.files import read_versioned, write_atomically
from lookhere.targets import Target
from lookhere_eval.jobs import sampling
from lookhere_eval.scoring.synonyms import SYNONYMS
from lookhere_services.hardware import Hardware
from lookhere_services.model import Name
from lookhere_services.models.blip.captioner import BlipCaptioner
from lookhere_services.models.siglip.matcher import DEFAULT_MATCHER, SiglipMatcher
from lookhere_services.pipeline.roles import Captioning
from lookhere_services.pipeline.second_look.lexicon import Lexicon
from lookhere_services.pipeline.second_look.namer import SecondLook, SecondModel
from lookhere_services.pipeline.second_look.nouns import Nouns
from lookhere_services.pipeline.second_look.sighting import Sighting
from lookhere_services.registry import DEFAULT_CAPTIONER
from lookhere_services.serving.batcher import Batcher
from lookhere_services.serving.cache import CacheOptions
from lookhere_services.serving.engine import Call

FORMAT_VERSION = 1
LABELS = json.loads(Path(__file__).with_name("second_look_labels.json").read_bytes())
_MOST_OF_A_CLASS = 3  # in one of Open Images' photos, which may hold forty windows
_LEAST_AREA = 400  # pixels

# Its group, its right names and its region.
Thing = tuple[str, Sequence[str], Box | Point | Mask]


@dataclass(frozen=True, eq=False)
class Example:
    image: str  # its digest
    group: str  # its source and the kind of its region, such as "coco small"
    names: tuple[str, ...]  # its class, then other right names
    both: Sighting
    alone: Sighting  # with no first look


def load_examples(folder: Path) -> list[Example]:
    examples = []
    for path in sorted(folder.glob("*.json")):
        stored = read_versioned(path, FORMAT_VERSION)
        for group, names, *sightings in stored["examples"]:
            examples.append(Example(stored["image"], group, tuple(names), *map(_read, sightings)))
    return examples


def coco_things(sample: Sample) -> Iterator[Thing]:
    for annotation, box in sampling.draw_boxes(sample, 0):
        yield from _regions("coco", [str(annotation.category)], sample, annotation, box)
    for source in ("other", "scenery"):
        for number, (image, xywh, names) in enumerate(LABELS[source]):
            if image == sample.id:
                annotation = Annotation(number, None, xywh)
                yield from _regions(source, names, sample, annotation, Box(*xywh))


def open_images_things(sample: Sample, kinds: dict[str, str]) -> Iterator[Thing]:
    counts: Counter[str] = Counter()
    for annotation, box in sampling._shuffled(sample, 0):
        name = str(annotation.category)
        is_real = kinds[name] == "thing" and annotation.extra.get("depiction") != 1
        if is_real and box.width * box.height >= _LEAST_AREA and counts[name] < _MOST_OF_A_CLASS:
            counts[name] += 1
            names = LABELS["open_images"].get(name, [name])
            yield from _regions("open-images", names, sample, annotation, box)


def fresh_things(sample: Sample) -> Iterator[Thing]:
    """Clothes, parts and small things, which Open Images seldom labels, among COCO's classes."""
    for number, (image, xywh, names) in enumerate(LABELS["fresh"]):
        if image != sample.id:
            continue
        if names[0] in SYNONYMS:
            annotation = Annotation(number, None, xywh)
            yield from _regions("fresh coco", names, sample, annotation, Box(*xywh))
        else:  # a point on a shirt would mean its wearer
            yield "fresh other box", names, Box(*xywh)


def _regions(
    source: str, names: Sequence[str], sample: Sample, annotation: Annotation, box: Box
) -> Iterator[Thing]:
    """The box, its mask if it has one, and a point if it is large: as the evaluator draws them."""
    assert sample.size
    is_large, mask = sampling.reaches(box, sampling.LARGE), None
    kind = "large" if is_large else "small"
    yield f"{source} {kind if source == 'coco' else 'box'}", names, box
    if annotation.segmentation:
        mask = segmentation_mask(annotation.segmentation, sample.size)
        yield f"{source} mask", names, mask
    if is_large:
        point = sampling.draw_point(box, mask, sample.size, 0, sample.id, annotation.id)
        yield f"{source} point", names, point


async def collect(work: dict[Path, tuple[Sample, list[Thing]]]) -> None:
    hardware, batcher, cache = Hardware.for_serving("auto", "auto"), Batcher(), CacheOptions()
    captioner = BlipCaptioner(DEFAULT_CAPTIONER, hardware)
    matcher = SiglipMatcher(DEFAULT_MATCHER, hardware)
    second, info = SecondModel(matcher, Lexicon(matcher, Nouns.load())), captioner.identity.info
    role, both = Captioning(captioner, batcher, cache), SecondLook(second, info, batcher, cache)
    alone = SecondLook(second, replace(info, abilities=()), batcher, cache)
    alone.viewer = both.viewer  # so that each window is encoded once
    for path, (sample, things) in tqdm(work.items(), unit="image"):
        call = Call(sample.read())
        whole = await role.engine.encode(call)
        request = role.request(call, whole, [Target(region) for _, _, region in things])
        seen = [await namer.sightings(request, request.records) for namer in (both, alone)]
        examples = [
            [group, names, _written(one), _written(other)]
            for (group, names, _), one, other in zip(things, *seen, strict=True)
            if isinstance(one, Sighting) and isinstance(other, Sighting)
        ]
        stored = {"format_version": FORMAT_VERSION, "image": whole.key.digest, "examples": examples}
        write_atomically(path, json.dumps(stored))
    await batcher.close()


def _written(sighting: Sighting) -> dict[str, Any]:
    first = None
    if name := sighting.first:
        others = [[other.text, other.confidence] for other in name.alternatives]
        first = [name.text, name.confidence, others, name.log_probability]
    seen, strips = (x.astype(float).round(5).tolist() for x in (sighting.seen, sighting.strips))
    return vars(sighting) | {"seen": seen, "strips": strips, "first": first}


def _read(stored: dict[str, Any]) -> Sighting:
    first = None
    if stored["first"]:
        text, confidence, others, log_probability = stored["first"]
        alternatives = tuple(Alternative(*other) for other in others)
        first = Name(text, confidence, alternatives, log_probability=log_probability)
    seen, strips = (np.array(stored[key], np.float32) for key in ("seen", "strips"))
    return Sighting(seen, strips, first, stored["size"], stored["is_point"])


def write(coco: Path, skip: int, count: int, without: Path, open_images: Path, out: Path) -> None:
    excluded = {image["id"] for image in json.loads(without.read_bytes())["images"]}
    samples = [s for s in load_dataset(DataFiles(coco)).samples[skip:] if s.id not in excluded]
    work = {out / f"coco-{s.id}.json": (s, list(coco_things(s))) for s in samples[:count]}
    categories = json.loads((open_images / "instances.json").read_bytes())["categories"]
    kinds = {category["name"]: category["kind"] for category in categories}
    for sample in load_dataset(DataFiles(open_images)).samples:
        work[out / f"open-images-{sample.id}.json"] = sample, [*open_images_things(sample, kinds)]
        work[out / f"fresh-{sample.id}.json"] = sample, list(fresh_things(sample))
    out.mkdir(parents=True, exist_ok=True)
    asyncio.run(collect({path: job for path, job in work.items() if job[1] and not path.exists()}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="a folder with instances.json and images/")
    parser.add_argument("open_images", type=Path, help="the same, of Open Images")
    parser.add_argument("--skip", type=int, default=300, help="leave out COCO's first images")
    parser.add_argument("--without", type=Path, required=True, help="and those in this COCO file")
    parser.add_argument("--count", type=int, default=130, help="of COCO's images")
    parser.add_argument("--out", type=Path, required=True)
    write(**vars(parser.parse_args()))
