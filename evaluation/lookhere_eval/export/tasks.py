"""Label Studio tasks: one for each image, with its regions as a prediction."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from lookhere.errors import InvalidInput
from lookhere.regions import Box
from lookhere.stored.label_studio import region_results
from lookhere_eval.export.coco import write_array
from lookhere_eval.export.lines import Lines, confidence
from lookhere_eval.findings.judging import suggestion_text
from lookhere_eval.journal import Record

LOCAL_FILES = "/data/local-files/?d="


def write_tasks(lines: Lines, out: Path, image_url: str = LOCAL_FILES) -> None:
    lines.need_places()
    if "annotation_id" not in next(lines.all()):
        raise InvalidInput("format", "label-studio takes lines of regions; use csv for these")
    with out.open("w", encoding="ascii") as file:
        write_array(file, (_task(own, image_url) for own in lines.by_image()))


def finding_text(line: Record) -> str | None:
    if not (suggestion := line.get("suggestion")):
        return None
    return f"{line['finding']} ({line['finding_score']:.0%}): {suggestion_text(suggestion)}"


def _task(lines: Sequence[Record], image_url: str) -> Record:
    results = []
    for number, line in enumerate(each for each in lines if "xywh" in each):
        size = line["image_width"], line["image_height"]
        texts = {key: line.get(key) for key in ("category", "name", "caption")}
        texts["finding"] = finding_text(line)
        results += region_results(f"r{number}", Box(*line["xywh"]), size, texts, confidence(line))
    chances = [chance for line in lines if (chance := confidence(line)) is not None]
    # The least sure region's, so that sorting by score brings doubtful tasks first.
    score = {"score": min(chances)} if chances else {}
    data = {}
    if any("finding" in line for line in lines):
        found = [line for line in lines if line.get("suggestion")]
        score = {"score": round(1 - max((line["finding_score"] for line in found), default=0), 4)}
        # A column of the data manager, to filter by.
        data = {"findings": ", ".join(sorted({line["finding"] for line in found}))}
    url = image_url + quote(lines[0]["file"], errors="surrogateescape")
    return {
        "data": {"image": url, "image_id": lines[0]["image_id"], **data},
        "predictions": [{"model_version": "lookhere", "result": results, **score}],
    }
