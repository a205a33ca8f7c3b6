"""A review gallery in one HTML file: every region on its photograph."""

import base64
import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from lookhere.errors import InvalidInput
from lookhere.images import encode_jpeg, load_image, read_image_file
from lookhere.results import SURE
from lookhere_eval.export.lines import Lines, confidence
from lookhere_eval.journal import Record

logger = logging.getLogger(__name__)

_SIDE = 512
_SHOWN = ("file", "category", "name", "caption", "label", "category_probability", "answer", "error")


def write_review(lines: Lines, out: Path) -> None:
    lines.need_places()
    if not (folder := lines.images) or not folder.is_dir():
        raise InvalidInput("image-dir", f"the photographs are not in {folder}; say where they are")
    script = (files(__package__) / "review.js").read_text()
    templates = Environment(
        loader=PackageLoader("lookhere_eval", "export"), autoescape=True, undefined=StrictUndefined
    )
    problems: list[str] = []

    def photos() -> Iterator[Record]:
        for own in lines.by_image():
            try:
                image = load_image(read_image_file(folder / own[0]["file"]), enough=_SIDE)
            except InvalidInput as error:
                problems.append(f"{own[0]['file']} ({error})")
                yield {"jpeg": "", "regions": _regions(own)}
            else:
                image.thumbnail((_SIDE, _SIDE))
                yield {
                    "jpeg": base64.b64encode(encode_jpeg(image)).decode(),
                    "regions": _regions(own),
                }

    page = templates.get_template("review.html.jinja").stream(
        title=lines.path.name,
        photos=photos(),
        sure=SURE,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    page.dump(str(out), "utf-8", "backslashreplace")
    if problems:
        logger.warning("%d photographs could not be shown, such as %s", len(problems), problems[0])


def _regions(lines: Sequence[Record]) -> str:
    """JSON, with boxes as shares of the photograph's sides."""
    regions = []
    for line in lines:
        region = {key: line[key] for key in _SHOWN if line.get(key) is not None}
        region |= {
            "id": line.get("annotation_id", line.get("question_id", "")),
            "confidence": confidence(line),
        }
        region["id"] = str(region["id"])  # JavaScript would round a long number
        if "xywh" in line:
            sides = (line["image_width"], line["image_height"]) * 2
            region["box"] = [
                round(v / side, 4) for v, side in zip(line["xywh"], sides, strict=True)
            ]
        regions.append(region)
    return json.dumps(regions)
