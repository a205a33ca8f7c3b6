"""From format 1 to format 2. No other module knows what earlier releases stored.

`open_manifest` migrates every manifest as it is read. The lines need the data set, so a
`Migration` brings them along when their job resumes; only then is anything written back.
"""

import hashlib
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lookhere.datasets import Dataset, Sample
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.results import ModelInfo
from lookhere.stored.files import read_versioned
from lookhere_eval.identity import item_of, repeats_the_same
from lookhere_eval.journal import Manifest, Record, read_lines
from lookhere_eval.manifests import FORMAT_VERSION, options_record, public_name, recorded_options

logger = logging.getLogger(__name__)

_DROPPED_SETTINGS = ("repeats_input", "counts_same_class", "regions", "avoid")
_FOLDERS = re.compile(r"(?<![^\s'])(\.\.|~)?/[^:\n]*/")


def open_manifest(path: Path) -> Manifest:
    stored = read_versioned(path, FORMAT_VERSION)
    try:
        return migrate(stored) if is_old(stored) else stored
    except (KeyError, TypeError, AttributeError) as error:
        raise InvalidInput(str(path), f"is damaged ({error!r})") from error


def is_old(manifest: Manifest) -> bool:
    """Whether its lines are still those of format 1."""
    return bool(manifest["format_version"] == 1)


def migrate(manifest: Manifest) -> Manifest:
    """The manifest with format 2's entries. Its version stays 1 until its lines have moved."""
    old = manifest["settings"]
    like = replace(recorded_options(old), skip_second_look=True)  # there was none
    if old.get("unit") == "questions":  # an answer now decides how its caption opens
        like = replace(like, labels=(), distinct=False, decoding=replace(like.decoding, prefix=""))
    settings = {key: value for key, value in old.items() if key not in _DROPPED_SETTINGS}
    for name in like.declared():
        settings.pop(name, None)
    settings |= options_record(like)
    settings["list_penalty_stated"] = True  # it applied to unforced captions too
    if "unit" in settings:
        added: Manifest = {"source": {}}
        settings = {"audits": False, "describe": None} | settings
    else:
        added = {"synonyms": {}, "partly_labelled": False}
        settings = {"baseline": None, "brief": False, "outside_coco": False} | settings
    models = {}
    for role, model in manifest.get("models", {}).items():
        models[role] = model | {"name": public_name(model["name"])}
    return added | manifest | {"settings": settings, "models": models}


def without_folders(record: Record) -> Record:
    """Format 1 wrote local paths into its errors."""
    if isinstance(record.get("error"), str):
        return record | {"error": _FOLDERS.sub("", record["error"])}
    return record


def recorded_limit(manifest: Manifest, dataset: Dataset, used: Sequence[bool]) -> int | None:
    """The --limit that `annotate` began with. `used` says which samples get lines."""
    data = manifest["data"]
    if not is_old(manifest):
        limit: int | None = data.get("limit")
        return limit
    positions = [number for number, is_used in enumerate(used, 1) if is_used]
    if data["annotations_hash"] == dataset.digest and len(positions) > data["images"]:
        return positions[int(data["images"]) - 1]
    return None


def with_adapter(manifest: Manifest, served: Mapping[str, ModelInfo]) -> Manifest:
    """A job begun before its model had a naming adapter uses none, so the model may gain one."""
    if not is_old(manifest) or "captioner" not in served:
        return manifest
    recorded, revision = manifest["models"]["captioner"], served["captioner"].revision
    # Labels are scored through the adapter under any policy.
    scores_labels = any(map(manifest["settings"].get, ("labels", "label_images")))
    gained_one = recorded["revision"] == revision.partition("+namer.")[0]
    if scores_labels or not gained_one:
        return manifest
    captioner = recorded | {"revision": revision}
    return manifest | {"models": manifest["models"] | {"captioner": captioner}}


class Migration:
    """Gives format 1's lines their hashes, as far as its manifest shows that the data is the same.

    It had one hash of the label files, and one of the images' sizes. A line that gets no hash
    is made again.
    """

    def __init__(
        self, manifest: Manifest, path: Path, dataset: Dataset, samples: Sequence[Sample]
    ) -> None:
        data = manifest["data"]
        self._same_labels = data["annotations_hash"] == dataset.digest
        self._same_images = _has_sizes(data["images_hash"], path, samples[: data["images"]])
        if not self._same_images:
            logger.warning("Some photo has changed, and format 1 does not say which")

    def lines(self, lines: list[Record], blanks: list[Record]) -> list[Record]:
        """`blanks` are the image's lines as `annotate` would start them today."""
        if not self._same_images or not blanks:
            return lines
        by_item = {item_of(blank): blank for blank in blanks}
        migrated = []
        for line in lines:
            blank = by_item.get(item_of(line)) or by_item.get("")  # a described image has one
            is_comparable = "file" in line and line.get("region") != "mask"
            if blank and (self._same_labels or is_comparable):
                is_same = "" in by_item or self._same_labels or repeats_the_same(line, blank)
                line = blank | line if is_same else line
            migrated.append(line)
        return migrated

    def records(self, records: list[Record], sample: Sample, hashes: Record) -> list[Record]:
        """An image's records in a run. `hashes` are those of its `image` record today."""
        if not (self._same_images and self._same_labels):
            return records
        ignored = {id_text(region.id) for region in sample.annotations if region.is_ignored}
        if any(r.get("kind") == "box" and id_text(r["id"]) in ignored for r in records):
            return records  # format 1 scored such boxes
        categories = [annotation.category for annotation in sample.annotations]
        migrated = []
        for record in records:
            added: Record = {}
            if record.get("kind") == "image":
                added = {"records": len(records), **hashes}
            elif record.get("kind") == "box" and "empty_map" not in record:  # not the thesis's
                added = {"same_class": categories.count(record.get("category")) - 1}
            migrated.append(without_folders(record | added | record))
        return migrated


def _has_sizes(recorded: str, path: Path, samples: Sequence[Sample]) -> bool:
    """Whether the images have the recorded sizes, allowing for missing ones that are back."""
    done, unread = set(), set()
    for record, _ in read_lines(path):
        if "cannot read" in str(record.get("error")):
            unread.add(id_text(record["image_id"]))
        else:
            done.add(id_text(record["image_id"]))
    done -= unread
    images = [id_text(sample.id) for sample in samples]
    reached = max((number for number, image in enumerate(images) if image in done), default=0)
    # Their error lines may have been deleted, to try them again.
    for missing in (set(), unread, unread | set(images[:reached]) - done, set(images) - done):
        sizes = [None if id_text(s.id) in missing else s.file_size for s in samples]
        if hashlib.sha256(repr(sizes).encode()).hexdigest() == recorded:
            return True
    for image, sample in zip(images, samples, strict=True):
        if image in done and sample.file_size is None:
            raise InvalidInput("data", f"{sample.path} is missing; put it back to resume")
    return False
