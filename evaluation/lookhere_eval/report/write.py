"""Scoring a run folder into metrics.json, report.html and tables to print or export."""

import base64
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from lookhere.render import COLOURS, HEAT
from lookhere.stored_files import write_atomically
from lookhere_eval.records import RunFolder
from lookhere_eval.report import steering_tables, study_tables
from lookhere_eval.report.comparison import comparison
from lookhere_eval.report.gallery import data_url, gallery
from lookhere_eval.report.table import Table, as_csv
from lookhere_eval.scoring.run import ScoredRun, score

_BRACKETS = "Brackets hold 95% intervals, by bootstrap over images, and counts."
_PUBLISHED = (
    "Published figures (pub.) are the study's, with its own models on all of COCO val2014, which "
    "its VQA model had seen."
)
_SEEN = (
    "BLIP was trained on COCO and VQA, and has probably seen these images and questions if they "
    "come from there."
)

# Each is explained if a table has a column of that name.
_TERMS = {
    "Steered": "The caption made while the model was told where to look.",
    "Unforced": "The model's ordinary caption of the whole image.",
    "Uniform map": "Forced just as hard, but on the whole image alike.",
    "Another's map": "Forced on a box of another category, or by another question, of that image.",
    "Crop": "The ordinary caption of the box, cut out of the image.",
    "Forcing alone": "Steered, without naming the thing first.",
    "No zoom": "Steered, without a window of its own.",
    "Policy": "How hard, and for how many words, attention is forced.",
    "k@1": "The caption holds the category's exact name.",
}


@dataclass(frozen=True)
class Report:
    scored: ScoredRun
    tables: Sequence[Table]
    headline: str = ""

    @property
    def summary(self) -> str:
        counts, planned = self.scored.counts, self.scored.manifest["data"]["images"]
        return (
            f"{counts['image']} of {planned} images, {counts['box']} boxes, "
            f"{counts['question']} questions, {counts['caption']} captions, "
            f"{counts['error']} errors"
        )

    @property
    def caveats(self) -> str:
        cells = (each for table in self.tables for row in table.rows for each in row)
        published = [_PUBLISHED] if any(each.published for each in cells) else []
        return " ".join([_BRACKETS, *published, _SEEN])

    def text(self, details: bool = False) -> str:
        printed = [table.markdown() for table in self.tables if details or not table.detail]
        return "\n".join([f"{self.summary}.\n\n{self.headline}\n\n{self.caveats}\n", *printed])


def write_report(folder: Path, compare_with: Path | None = None) -> Report:
    """Needs only the folder: no model, service or data set."""
    run = RunFolder(folder)
    scored = score(run)
    metrics, settings = scored.metrics(), scored.manifest["settings"]
    tables = [
        *steering_tables.steering_tables(metrics, settings),
        *study_tables.study_tables(metrics, settings),
    ]
    headline = (
        steering_tables.headline(metrics, settings)
        or study_tables.headline(metrics, settings)
        or "This run has no labelled box to judge a caption by."
    )
    if compare_with:
        tables.append(comparison(scored, score(RunFolder(compare_with))))
    report = Report(scored, tables, headline)
    stored = {"format_version": scored.manifest["format_version"], **metrics}
    write_atomically(run.metrics_path, json.dumps(stored, indent=1) + "\n")
    exports = {
        "tables.csv": ("text/csv", as_csv(tables, scored.manifest["models"])),
        "tables.md": ("text/markdown", report.text(details=True)),
    }
    downloads = {}
    for name, (kind, text) in exports.items():
        write_atomically(folder / name, text)
        downloads[name] = data_url(kind, text.encode(errors="backslashreplace"))
    script = (files(__package__) / "report.js").read_text()
    templates = Environment(
        loader=PackageLoader("lookhere_eval", "report"), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("report.html.jinja").render(
        report=report,
        manifest=scored.manifest,
        gallery=gallery(scored.examples, scored.manifest),
        downloads=downloads,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        charted=next((table for table in tables if table.bars and table.bars.rows), None),
        terms={
            term: meaning
            for term, meaning in _TERMS.items()
            if any(term in table.columns for table in tables if not table.detail)
        },
        colours=COLOURS,
        heat=", ".join(f"rgb({red} {green} {blue})" for red, green, blue, _ in HEAT),
        data_url=data_url,
    )
    write_atomically(run.report_path, page)
    return report
