"""Writing the corrected copy."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from lookhere.datasets import Annotation, DataFiles, Dataset, Sample
from lookhere.datasets.label_search import Kind
from lookhere.datasets.text_file import read_editable
from lookhere.errors import InvalidInput
from lookhere.framing import Frame
from lookhere.images import image_orientation, image_size
from lookhere.stored.outputs import OutputFolder
from lookhere.targets import Target
from lookhere_eval.corrections.copying import original_of
from lookhere_eval.corrections.decisions import Change
from lookhere_eval.corrections.editing import edit_coco, edit_voc, edit_yolo
from lookhere_eval.corrections.relocating import relocated
from lookhere_eval.corrections.table import edit_table
from lookhere_eval.export.coco import write_coco
from lookhere_eval.export.lines import Lines
from lookhere_eval.jobs.annotator import Annotator
from lookhere_eval.jobs.fan_out import checked_size
from lookhere_eval.journal import Journal

logger = logging.getLogger(__name__)

# From a label file's text, its path and its changes, to its new text.
_Edit = Callable[[str, Path, Sequence[Change], Dataset], str]
_EDITS: dict[str, _Edit] = {
    Kind.YOLO: edit_yolo,
    Kind.VOC: edit_voc,
    "COCO": edit_coco,
    Kind.REGIONS: edit_table,
}


def write_corrected(
    files: DataFiles, dataset: Dataset, changes: Sequence[Change], out: Path, decisions: Path
) -> None:
    if not (source := dataset.source):
        raise InvalidInput("data", "has no regions to correct")
    changes = [change for change in changes if change.action != "keep"]
    inputs = [path for path in vars(files).values() if isinstance(path, Path)]
    output = OutputFolder(
        out, [*inputs, decisions, source.path, *{s.path.parent for s in dataset.samples}]
    )
    output.check()
    is_json_table = source.kind == Kind.REGIONS and "json" in source.path.suffix.lower()
    if source.kind not in _EDITS or is_json_table:
        logger.warning("Only YOLO, VOC, COCO and CSV are written back, so this copy is COCO")
        with output.writing() as draft:
            _write_as_coco(_corrected(dataset, changes, files.stored_frame), draft)
        return
    original = original_of(files, dataset)
    by_file: dict[Path, list[Change]] = {}
    for change in changes:
        by_file.setdefault(change.sample.label_file or source.path, []).append(change)
    edited = {}
    for path, own in by_file.items():
        text, encode = read_editable(path) if path.exists() else ("", str.encode)
        edited[path] = encode(_EDITS[source.kind](text, path, own, dataset))
    written = relocated(original, out) | original.placed(edited)
    with output.writing() as draft:
        parents = {place.parent for place in (*original.files.values(), *written)}
        for folder in original.folders | parents:
            (draft / folder).mkdir(parents=True, exist_ok=True)
        for path, place in original.files.items():
            shutil.copyfile(path, draft / place)
        for place, content in written.items():
            (draft / place).write_bytes(content)
    if away := [sample for sample in dataset.samples if not original.holds(sample.path)]:
        message = "%d photos lie outside %s, such as %s. They are not copied; use --image-dir"
        logger.info(message, len(away), original.root, away[0].path)


def _corrected(dataset: Dataset, changes: Sequence[Change], stored_frame: bool) -> Dataset:
    regions = {
        id(sample): {r.position: r for r in sample.annotations} for sample in dataset.samples
    }
    for number, change in enumerate(changes, 1):
        own = regions[id(change.sample)]
        region = change.annotation or Annotation(f"added-{number}", None, None, position=-number)
        if change.category is not None:
            region = replace(region, category=change.category)
        if change.box:
            data = change.sample.read()
            frame = Frame(image_size(data), image_orientation(data) if stored_frame else 1)
            upright = list(vars(frame.upright(change.box)).values())
            region = replace(region, bbox=upright, given_bbox=None, segmentation=None)
        own[region.position] = region
        if change.action == "delete":
            del own[region.position]
    samples = [replace(s, annotations=list(regions[id(s)].values())) for s in dataset.samples]
    return replace(dataset, samples=samples)


def _write_as_coco(dataset: Dataset, out: Path) -> None:
    """By way of the lines that `annotate` would start with, which is what exports are made of."""
    annotator = Annotator(
        "regions",
        Target(),
        folder=dataset.image_dir and dataset.image_dir.absolute(),
        outlines=True,
    )
    lost = 0
    with tempfile.TemporaryDirectory() as folder:
        with Journal(Path(folder, "lines.jsonl")) as journal:
            for sample in dataset.samples:
                lost += _add_image(sample, annotator, journal, out / "images")
        if not journal.path.stat().st_size:
            raise InvalidInput("data", "has no region left that could be written")
        write_coco(Lines(journal.path, images=annotator.folder), dataset, out / "instances.json")
    if lost:
        logger.warning("%d regions are left out, since their box or their photo is unusable", lost)


def _add_image(sample: Sample, annotator: Annotator, journal: Journal, images: Path) -> int:
    """Gives the count of its regions that are lost."""
    try:
        data = sample.read()
        lines, placed = annotator.blanks(sample, data, checked_size(sample, data))
    except InvalidInput:
        return len(sample.annotations)
    journal.append(line | {"file": sample.name} for line in lines)
    if not sample.outside:
        (images / sample.name).parent.mkdir(parents=True, exist_ok=True)
        (images / sample.name).write_bytes(data)
    return len(lines) - len(placed)
