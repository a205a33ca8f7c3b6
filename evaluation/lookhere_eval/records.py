"""A run folder, and the records in it. docs/evaluation.md describes the format.

An image's records are written together. Its `image` record comes last, and says how many they
are: records with no `image` record are an interrupted write, and are made again on resuming.
"""

import base64
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lookhere.datasets.samples import Id, id_text
from lookhere.errors import InvalidInput
from lookhere.results import Caption
from lookhere.stored.outputs import Output
from lookhere_eval.journal import Manifest, Record, read_lines
from lookhere_eval.migrate import open_manifest

# What steered a caption. "steered" is a box, or a question's map.
UNFORCED, UNIFORM, STEERED = "unforced", "uniform", "steered"
CROP, CROP_MARGIN = "crop", "crop-margin"
MASK, POINT, ZOOMED, LABELLED, IN_ORDER = "mask", "point", "zoomed", "labelled", "in-order"
UNLISTED = "unlisted"  # a box, with labels of which none is its class
SWEPT = "swept"  # a large box, forced only in the record's `layers`
# The same target as under each of these conditions, with no second look.
WITHOUT_NAMER = {STEERED: "no-namer", POINT: "point-no-namer", LABELLED: "labelled-no-namer"}
# How the absent class of a question with a false premise was chosen.
AT_RANDOM, USUAL_COMPANION = "at-random", "usual-companion"


@dataclass
class ImageRecords:
    """Everything written for one image."""

    by_kind: defaultdict[str, list[Record]] = field(default_factory=lambda: defaultdict(list))
    count: int = 0
    _captions: dict[tuple[str | None, ...], Record] = field(default_factory=dict)

    @property
    def image(self) -> Record:
        return self.by_kind["image"][0]

    @property
    def is_whole(self) -> bool:
        return bool(self.by_kind.get("image") and self.count >= self.image.get("records", 0))

    def add(self, record: Record) -> None:
        self.by_kind[record["kind"]].append(record)
        self.count += 1
        if record["kind"] == "caption":
            item = None if record.get("id") is None else id_text(record["id"])
            how = record["condition"], record.get("policy"), record.get("level")
            self._captions[item, *how] = record

    def caption(
        self,
        condition: str,
        policy: str | None = None,
        item: Id | None = None,
        level: str | None = None,
    ) -> Record | None:
        """`item` is a box's id, or with `level` a question's."""
        key = None if item is None else id_text(item)
        return self._captions.get((key, condition, policy, level))

    def text(
        self,
        condition: str,
        policy: str | None = None,
        item: Id | None = None,
        level: str | None = None,
    ) -> str | None:
        record = self.caption(condition, policy, item, level)
        return None if record is None else str(record["text"])


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def manifest_path(self) -> Path:
        return self.path / "manifest.json"

    @property
    def records_path(self) -> Path:
        return self.path / "records.jsonl"

    def report(self, name: str) -> Output:
        return Output(self.path / name, "report")

    def check_reports(self) -> None:
        for name in ("metrics.json", "tables.csv", "tables.md", "report.html"):
            self.report(name).check()

    def manifest(self) -> Manifest:
        for path in (self.manifest_path, self.records_path):
            if not path.is_file():
                raise InvalidInput("run", f"{self.path} is no run folder: it has no {path.name}")
        return open_manifest(self.manifest_path)

    def images(self) -> Iterator[ImageRecords]:
        """The finished images, one at a time, whatever order the lines are in."""
        begun: dict[str, ImageRecords] = {}
        seen = set()
        for record, _ in read_lines(self.records_path):
            key = id_text(record["image_id"])
            image = begun.setdefault(key, ImageRecords())
            try:
                image.add(record)
                is_whole = image.is_whole
            except (KeyError, TypeError) as error:
                raise self.damaged(record["image_id"], error) from error
            if record["kind"] == "image":
                if key in seen:
                    raise InvalidInput(str(self.records_path), f"holds image {key} twice")
                seen.add(key)
            if is_whole:
                yield begun.pop(key)
        # A user may have filtered the records.
        yield from (image for image in begun.values() if image.by_kind.get("image"))

    def damaged(self, image: Id, cause: Exception) -> InvalidInput:
        return InvalidInput(
            str(self.records_path), f"a record of image {image} is damaged ({cause!r})"
        )


def pack_attention(caption: Caption) -> Record:
    """One map for each word, then one for the end token if there was one, as base64 float16."""
    maps = [word.attention for word in caption.words]
    maps += [caption.end_attention] if caption.end_attention else []
    weights = np.stack([each.weights for each in maps]).astype("<f2")
    return {
        "words": [word.word for word in caption.words],
        "shape": weights.shape,
        "float16": base64.b64encode(weights.tobytes()).decode(),
    }


def unpack_attention(stored: Record) -> tuple[list[str], np.ndarray]:
    """The words, and (maps, rows, columns) weights."""
    weights = np.frombuffer(base64.b64decode(stored["float16"]), "<f2")
    return stored["words"], weights.reshape(stored["shape"]).astype(np.float32)
