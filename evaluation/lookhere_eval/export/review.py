"""A review gallery in one HTML file: each region in close-up, with keys to decide on it."""

import base64
import hashlib
import io
import json
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.images import image_size, load_image, read_image_file
from lookhere.regions import Box, Size
from lookhere.results import SURE
from lookhere_eval.corrections import decisions
from lookhere_eval.export.lines import Lines, confidence, is_doubted
from lookhere_eval.export.source import NOT_PATHS, Checked, recorded_files
from lookhere_eval.identity import image_hash, is_described, is_unlabelled, item_of
from lookhere_eval.journal import Record
from lookhere_eval.migrate import without_folders

logger = logging.getLogger(__name__)

PHOTO_SIDE = 512
_QUALITY = 70
_MARGIN = 1.6  # a close-up's sides over its region's
_LEAST_WINDOW = 48  # pixels of the photo
_SHAPE = 4 / 3  # of a close-up
_SCRIPTS = ("decisions.js", "cards.js", "review.js")
_SHOWN = (
    *("category", "name", "caption", "label", "category_probability", "question", "answer"),
    *("error", "xywh", "finding", "finding_score", "suggestion"),
)


@dataclass(frozen=True)
class Gallery:
    """`side` is the longer side of each photo's copy."""

    lines: Lines
    checked: Checked
    side: int = PHOTO_SIDE
    only_findings: bool = False

    def write(self, out: Path) -> None:
        self.lines.need_places()
        self.lines.need_photos()
        if self.only_findings and not any("category_probability" in it for it in self.lines.all()):
            raise InvalidInput("only-findings", f"{self.lines.path} is no audit")
        folder = files(__package__) / "gallery"
        script = "\n".join((folder / name).read_text("utf-8") for name in _SCRIPTS)
        loader = PackageLoader("lookhere_eval", "export/gallery")
        templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
        problems: list[str] = []
        page = templates.get_template("review.html.jinja").stream(
            title=self.lines.path.name,
            about=json.dumps(self._about()),
            photos=self._photos(problems),
            sure=SURE,
            style=(folder / "review.css").read_text("utf-8"),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
        page.dump(str(out), "utf-8", "backslashreplace")
        if problems:
            message = "%d photographs could not be shown, such as %s"
            logger.warning(message, len(problems), problems[0])

    def _about(self) -> Record:
        """`head` is how the file of decisions starts. It is absent if there are no labels."""
        first, manifest = next(self.lines.all()), self.lines.manifest
        if "annotation_id" not in first or is_described(first):
            return {"classes": []}
        recorded = manifest.get("source", {}).get("classes") or {}
        declared = (
            self.checked.dataset.categories if self.checked.dataset else recorded.get("names")
        )
        used = {line.get("category") for line in self.lines.all()} - {None}
        reading = {name: v for name, v in recorded_files(manifest).items() if name in NOT_PATHS}
        head = {"format_version": decisions.FORMAT_VERSION, "kind": decisions.KIND}
        head |= {"lines": self.lines.path.name, **reading}
        return {"classes": sorted(used.union(declared or ())), "head": head}

    def _photos(self, problems: list[str]) -> Iterator[Record]:
        for image, own in self.lines.index.read():
            own = list(map(without_folders, own))
            keys = _keys(own)
            shown = [(line, key) for line, key in zip(own, keys, strict=True) if self._shows(line)]
            if not shown:
                continue
            size = own[0].get("image_width", 1), own[0].get("image_height", 1)
            facts = {"image_id": image, "file": own[0]["file"], "size": size}
            facts |= {"labels_hash": decisions.labels_hash(own), "image_hash": None}
            regions = [_region(line, own, size) | {"key": key} for line, key in shown]
            try:
                data = self._read(own[0])
                jpeg = self._pictures(data, size, regions)
            except InvalidInput as error:
                problems.append(f"{own[0]['file']} ({error})")
                jpeg, facts["image_hash"] = "", own[0].get("image_hash")
            else:
                if "image_width" in own[0]:
                    _check_size(own[0]["file"], image_size(data), size)
                facts["image_hash"] = image_hash(data)
            yield {"jpeg": jpeg, "facts": json.dumps(facts | {"regions": regions})}

    def _shows(self, line: Record) -> bool:
        if self.only_findings or is_unlabelled(line):
            return is_doubted(line) or "error" in line
        return not self.lines.is_unsure(line)

    def _read(self, line: Record) -> bytes:
        path = self.lines.photo(line)
        if path is None or id_text(line["image_id"]) in self.checked.outside:
            raise InvalidInput("image", "is outside the data set")
        if not os.path.isfile(path):
            raise InvalidInput("image", f"is not in {self.lines.images}")
        data = read_image_file(path)
        if line.get("image_hash") != image_hash(data) and line.get("outside"):
            raise InvalidInput("image", "is outside the data set")  # this is another of that name
        return data

    def _pictures(self, data: bytes, size: Size, regions: Sequence[Record]) -> str:
        """The photo's copy. A region that it shows too coarsely gets a `crop` of its own."""
        scale, crop_side = self.side / max(size), self.side // 2
        coarse = []
        for region in (each for each in regions if "window" in each):
            width = region["window"][2]
            if 2 * width * scale < min(width, crop_side):
                coarse.append(region)
        photo = load_image(data, enough=None if coarse else self.side)
        for region in coarse:
            x, y, width, height = region["window"]
            crop = photo.crop((x, y, x + width, y + height))
            region["crop"] = _jpeg(crop, crop_side)
        return _jpeg(photo, self.side)


def _check_size(file: str, actual: Size, recorded: Size) -> None:
    """Lines of the first releases have no hash to tell another photo of the same name by."""
    if actual != recorded:
        sizes = "{} x {}, but its lines are of a photo of {} x {}".format(*actual, *recorded)
        raise InvalidInput("image-dir", f"{file} is {sizes}; name the folder that they came from")


def _jpeg(image: Image.Image, side: int) -> str:
    image.thumbnail((side, side))
    image.save(file := io.BytesIO(), "JPEG", quality=_QUALITY, optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def _keys(lines: Sequence[Record]) -> list[str]:
    """What a browser keeps each line's decision under. Exact copies are counted off."""
    counts: Counter[str] = Counter()
    keys = []
    for key in map(decisions.region_key, lines):
        counts[key] += 1
        keys.append(f"{key}.{counts[key]}")
    return keys


def _region(line: Record, others: Sequence[Record], size: Size) -> Record:
    region = {key: line[key] for key in _SHOWN if line.get(key) is not None}
    region["confidence"] = confidence(line)
    if not is_unlabelled(line):
        # As text, since JavaScript would round a long number.
        region["id"] = item_of(line)
        region["was"] = {"bbox": line.get("bbox"), "category": line.get("category")}
    if "duplicate_of" in line:
        twins = (other for other in others if other["annotation_id"] == line["duplicate_of"])
        region["other"] = next(twins, {}).get("xywh")
    elif (line.get("suggestion") or {}).get("action") == "move":
        region["other"] = line["suggestion"]["xywh"]
    if "xywh" in line:
        boxes = [Box(*xywh) for xywh in (line["xywh"], region.get("other")) if xywh]
        region["window"] = _window(boxes, size)
    return region


def _window(boxes: Sequence[Box], size: Size) -> list[int]:
    """Around the boxes, with some of their surroundings, and moved to lie inside the photo."""
    starts = min(box.x for box in boxes), min(box.y for box in boxes)
    ends = max(box.x + box.width for box in boxes), max(box.y + box.height for box in boxes)
    width = max(_MARGIN * max(ends[0] - starts[0], _SHAPE * (ends[1] - starts[1])), _LEAST_WINDOW)
    sides = [min(round(width), size[0]), min(round(width / _SHAPE), size[1])]
    corner = []
    for start, end, side, whole in zip(starts, ends, sides, size, strict=True):
        corner.append(min(max(round((start + end - side) / 2), 0), whole - side))
    return corner + sides
