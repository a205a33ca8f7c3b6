"""What both long jobs do around their work: resuming under a manifest, and progress.

On resuming, an option that the user does not state takes its recorded value, whatever today's
default is. Results that still match their image and labels are kept, and the rest is made again.
"""

import json
import logging
import shutil
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from lookhere.datasets import Sample
from lookhere.datasets.samples import id_text
from lookhere.errors import InvalidInput
from lookhere.results import ModelInfo
from lookhere.stored.files import check_unchanged, write_atomically
from lookhere.stored.outputs import is_manifest
from lookhere_eval import migrate
from lookhere_eval.identity import file_hashes
from lookhere_eval.journal import ImageIndex, Journal, Manifest, Record

logger = logging.getLogger(__name__)


class Sorted(NamedTuple):
    """One image's earlier records. Those in neither list, such as errors, hold no result."""

    kept: list[Record]
    outdated: list[Record]


# From a sample, its records, and its image's hash (None if that cannot be read just now).
Sorter = Callable[[Sample, list[Record], str | None], Sorted]


def check_images(samples: Sequence[Sample]) -> list[Sample]:
    """The samples whose image is missing. If that is all of them, the folder is wrong."""
    missing = [sample for sample in samples if sample.file_size is None]
    if missing and len(missing) == len(samples):
        raise InvalidInput(
            "data", f"no image was found, not even {missing[0].path}; name their --image-dir"
        )
    return missing


def earlier_manifest(lines: Path, path: Path) -> Manifest | None:
    """What `lines` were written under; None if there are none. Another's files are refused."""
    if lines.exists() and not lines.is_file():
        raise InvalidInput("out", f"cannot write {lines}: it is a folder or a device")
    if not lines.exists() or lines.stat().st_size == 0:
        if path.exists() and not is_manifest(path):
            raise InvalidInput("out", f"{path} exists, and lookhere did not write it; move it")
        return None
    if not path.exists():
        raise InvalidInput("out", f"{lines} exists with no {path.name}; move it")
    stored = migrate.open_manifest(path)
    try:
        settings, _ = stored["settings"], stored["data"]["annotations_hash"]
        if "find" in settings or ("preset", "find") in dict(settings).items():
            stored["models"]["finder"]["revision"]
        else:
            settings["decoding"], stored["models"]["captioner"]["revision"]
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidInput(str(path), f"is damaged ({error!r})") from error
    return stored


def recorded_precisions(manifest: Path) -> dict[str, str]:
    return {role: model["precision"] for role, model in recorded_models(manifest).items()}


def recorded_models(manifest: Path) -> dict[str, dict[str, str]]:
    """By role, if the job has results. `earlier_manifest` says what is wrong with a manifest."""
    name = manifest.name.removesuffix(".manifest.json")
    lines = manifest.with_name("records.jsonl" if name == manifest.name else name)
    try:
        if not lines.stat().st_size:
            return {}
        models = json.loads(manifest.read_bytes())["models"]
        return {
            role: {"name": str(model.get("name")), "precision": str(model["precision"])}
            for role, model in models.items()
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}


def warn_of_limit(limit: int, way_out: str) -> None:
    logger.warning("This was begun on the first %d images only; for more, %s", limit, way_out)


def limit_to_use(stated: int | None, recorded: int | None, images: int, way_out: str) -> int | None:
    """A recorded limit holds unless one is stated. It warns if that leaves some images out."""
    if stated is None and recorded and recorded < images:
        warn_of_limit(recorded, way_out)
    return stated or recorded


def check_resumable(
    path: Path, earlier: Manifest, manifest: Manifest, served: Mapping[str, ModelInfo]
) -> None:
    """Refuse other settings or models than those that the results so far were made with."""
    before = _placeless(migrate.with_adapter(earlier, served))
    check_unchanged(path, before, _placeless(manifest), ("settings", "models"))


def _placeless(manifest: Manifest) -> Manifest:
    """A model may move to another folder or machine; its revision says whether it changed."""
    models = {
        role: {key: value for key, value in model.items() if key not in ("name", "device")}
        for role, model in manifest["models"].items()
    }
    return manifest | {"models": models}


def write_manifest(path: Path, manifest: Manifest) -> None:
    write_atomically(path, json.dumps(manifest, indent=2) + "\n")


def keep_current(
    journal: Journal, samples: Sequence[Sample], sort: Sorter, labels_changed: bool
) -> None:
    """Leave in the journal only what `sort` keeps. Outdated results move to a file beside it."""
    index = ImageIndex(journal.path)
    by_id = {id_text(sample.id): sample for sample in samples}
    hashes = file_hashes({image: by_id[image].path for image in index.places if image in by_id})

    def outcomes() -> Iterator[tuple[str, list[Record], Sorted]]:
        for image, records in index.read():
            if image in by_id:
                yield image, records, sort(by_id[image], records, hashes[image])
            else:
                yield image, records, Sorted([], [r for r in records if "error" not in r])

    differs, with_results, strangers, outdated = False, 0, 0, 0
    for image, records, outcome in outcomes():
        differs |= outcome.kept != records
        outdated += len(outcome.outdated)
        with_results += bool(outcome.kept or outcome.outdated)
        if outcome.outdated and not outcome.kept:
            seen = {record.get("image_hash") for record in outcome.outdated} - {None}
            strangers += hashes.get(image) not in seen
    if labels_changed and strangers > with_results / 2:
        raise InvalidInput(
            "out",
            f"cannot resume {journal.path}: {strangers} of its {with_results} images are not in "
            "this data as they were; it belongs to other data, so use another --out",
        )
    if outdated:
        aside = journal.path.with_name(f"{journal.path.name}.outdated")
        with Journal(aside) as archive:
            shutil.copymode(journal.path, aside)
            for _, _, outcome in outcomes():
                archive.append(outcome.outdated)
        logger.warning("%d lines no longer match the data, and are moved to %s", outdated, aside)
    if differs:
        journal.rewrite(record for _, _, outcome in outcomes() for record in outcome.kept)
    else:
        journal.truncate(index.end)


def put_in_order(
    journal: Journal,
    samples: Sequence[Sample],
    arrange: Callable[[Sample, list[Record]], list[Record]] = lambda _, records: records,
) -> None:
    """As an unbroken job leaves its lines. `arrange` orders those of one sample."""
    index = ImageIndex(journal.path)
    by_id = {id_text(sample.id): sample for sample in samples}
    images = index.read(image for image in by_id if image in index.places)
    journal.rewrite(record for image, own in images for record in arrange(by_id[image], own))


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
