"""What both long jobs do around their work: the manifest, resuming under it, and progress.

On resuming, an option that the user does not state takes its recorded value, and one that the
manifest lacks takes its value from `BEFORE_IT_EXISTED`. Today's defaults play no part.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import fields, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from lookhere.datasets import Dataset, Sample
from lookhere.errors import InvalidInput
from lookhere.results import ModelInfo
from lookhere.stored_files import check_unchanged, read_versioned, write_atomically
from lookhere.targets import Decoding, Steering
from lookhere_eval.journal import Journal, Manifest, Record

logger = logging.getLogger(__name__)

Group = TypeVar("Group", Steering, Decoding)

# A new option goes here, with the value under which a job behaves as it did without it.
BEFORE_IT_EXISTED: dict[str, dict[str, Any]] = {
    "steering": {},
    "decoding": {"instruction": ""},
    "annotate": {
        "zoom": False,
        "distinct": False,
        "labels": [],
        "repeats_input": False,
        "audits": False,
        "segment": False,
        "describe": None,
    },
    "evaluate": {
        "baseline": None,
        "region_kinds": ["box"],
        "counts_same_class": False,
        "brief": False,
        "outside_coco": False,
        "zooms": 0,
        "label_images": 0,
        "pairs": 0,
    },
}


def check_images(samples: Sequence[Sample]) -> list[Sample]:
    """The samples whose image is missing. If that is all of them, the folder is wrong."""
    missing = [sample for sample in samples if sample.file_size is None]
    if missing and len(missing) == len(samples):
        raise InvalidInput(
            "data", f"no image was found, not even {missing[0].path}; name their --image-dir"
        )
    return missing


def earlier_manifest(job: str, lines: Path, path: Path, newest_version: int) -> Manifest | None:
    """What `lines` were written under, with every option of today; None if there are none."""
    if not lines.is_file() or lines.stat().st_size == 0:
        return None
    if not path.exists():
        raise InvalidInput("out", f"{lines} exists with no {path.name}; move it")
    stored = read_versioned(path, newest_version)
    try:
        settings = BEFORE_IT_EXISTED[job] | stored["settings"]
        for group in ("steering", "decoding"):
            settings[group] = BEFORE_IT_EXISTED[group] | settings[group]
        stored["data"]["images"], stored["models"]["captioner"]["revision"]
    except (KeyError, TypeError) as error:
        raise InvalidInput(str(path), f"is damaged ({error!r})") from error
    return stored | {"settings": settings}


def recorded_precisions(manifest: Path) -> dict[str, str]:
    """By role. A missing or damaged manifest has none; `earlier_manifest` says what is wrong."""
    try:
        models = json.loads(manifest.read_bytes())["models"]
        return {role: str(model["precision"]) for role, model in models.items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}


def recorded_group(kind: type[Group], recorded: Mapping[str, Any]) -> Group:
    """Options that only a later release knows are left for `claim` to refuse."""
    return kind(
        **{each.name: recorded[each.name] for each in fields(kind) if each.name in recorded}
    )


def warn_of_limit(limit: int) -> None:
    logger.warning("This was begun on the first %d images only; for all, use another --out", limit)


def new_manifest(
    format_version: int,
    settings: Mapping[str, Any],
    dataset: Dataset,
    samples: Sequence[Sample],
    models: Mapping[str, ModelInfo],
) -> Manifest:
    # Sizes stand in for the images' bytes: reading them all would hold up every resume.
    sizes = [sample.file_size for sample in samples]
    described = ("name", "revision", "precision", "device", "grid")
    return {
        "format_version": format_version,
        "lookhere_version": version("lookhere"),
        "settings": dict(settings),
        "data": {
            "images": len(samples),
            "annotations_hash": dataset.digest,
            "images_hash": hashlib.sha256(repr(sizes).encode()).hexdigest(),
        },
        "models": {
            role: {key: getattr(model, key) for key in described} for role, model in models.items()
        },
    }


def as_recorded(models: Mapping[str, ModelInfo], earlier: Manifest | None) -> dict[str, ModelInfo]:
    """The models, with the recorded revision where the one served may stand in for it."""
    recorded = earlier["models"]["captioner"]["revision"] if earlier else ""
    captioner = models["captioner"]
    # Labels are scored through the adapter under any policy.
    scores_labels = earlier and any(map(earlier["settings"].get, ("labels", "label_images")))
    # A run begun with no adapter uses none, so its model may gain one.
    if recorded == captioner.revision.partition("+namer.")[0] and not scores_labels:
        captioner = replace(captioner, revision=recorded)
    return {**models, "captioner": captioner}


def claim(journal: Journal, path: Path, manifest: Manifest, earlier: Manifest | None) -> None:
    """Start under `manifest`, or check that what is already written was made under it."""
    if earlier is None:
        write_atomically(path, json.dumps(manifest, indent=2) + "\n")
    else:
        parts = ("settings", "data", "models")
        check_unchanged(journal.path, _placeless(earlier), _placeless(manifest), parts)


def _placeless(manifest: Manifest) -> Manifest:
    """A model may move to another folder or machine; its revision says whether it changed."""
    models = {
        role: {key: value for key, value in model.items() if key not in ("name", "device")}
        for role, model in manifest["models"].items()
    }
    return manifest | {"models": models}


def write_the_rest(
    results: Generator[list[Record], None, None],
    write: Callable[[list[Record]], int],
    done: int,
    total: int,
    unit: str,
) -> None:
    """`write` keeps one image's records, and says how many of `unit` they were."""
    with tqdm(total=total, initial=done, unit=unit, smoothing=0) as progress, closing(results):
        for records in results:
            progress.update(write(records))
