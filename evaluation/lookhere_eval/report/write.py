"""Scoring a run folder into metrics.json, report.html and tables to print or export."""

import base64
import hashlib
import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lookhere.show.render import COLOURS, HEAT
from lookhere_eval.journal import Manifest
from lookhere_eval.records import RunFolder
from lookhere_eval.report import steering_tables, study_tables
from lookhere_eval.report.comparison import Comparison, run_names
from lookhere_eval.report.find_table import find_headline, find_tables
from lookhere_eval.report.gallery import data_url, gallery
from lookhere_eval.report.layer_table import layer_tables
from lookhere_eval.report.placing_table import placing_tables
from lookhere_eval.report.question_tables import question_tables
from lookhere_eval.report.table import FEW_IMAGES, Table, as_csv, with_keys
from lookhere_eval.report.terminal import plain
from lookhere_eval.scoring.finding import PRESET as FIND
from lookhere_eval.scoring.run import ScoredRun, score

_METRICS_VERSION = 1
_BRACKETS = "Brackets hold 95% intervals, by bootstrap over images, and counts."
_PUBLISHED = (
    "Published figures (pub.) are the study's, with its own models on all of COCO val2014, which "
    "its VQA model had seen."
)
_SEEN = (
    "BLIP was trained on COCO and VQA, and has probably seen these images and questions if they "
    "come from there."
)
_SEEN_BY_FINDER = "OWL-ViT was trained on public detection data, which may hold these images."

_ROLES = {"vqa": "VQA", "namer": "Second look"}

# Each is explained if a table has a column of that name.
_TERMS = {
    "Steered": "The caption made while the model was told where to look.",
    "Unforced": "The model's ordinary caption of the whole image.",
    "Uniform map": "Forced just as hard, but on the whole image alike.",
    "Another's map": "Forced on a box of another category, or by another question, of that image.",
    "Crop": "The ordinary caption of the box, cut out of the image.",
    "Forcing alone": "Steered, without naming the thing first.",
    "--namer none": "Steered, without the second look.",
    "No zoom": "Steered, without a window of its own.",
    "Policy": "How hard, and for how many words, attention is forced.",
    "k@1": "The caption holds the category's exact name.",
}


@dataclass(frozen=True)
class Report:
    scored: ScoredRun
    tables: Sequence[Table]
    headline: str = ""  # of this run alone
    comparison: Comparison | None = None
    compared: Sequence[Table] = ()  # its tables

    @property
    def lead(self) -> str:
        return self.comparison.headline if self.comparison else self.headline

    @property
    def warnings(self) -> list[str]:
        found = self.comparison.warnings if self.comparison else []
        images = len(self.comparison.images) if self.comparison else self.scored.counts["image"]
        if images < FEW_IMAGES:
            few = f"With only {images} image{'' if images == 1 else 's'}"
            found.append(f"{few}, the figures are rough, and their intervals too narrow to trust.")
        return found

    @property
    def has_captions(self) -> bool:
        return bool(self.scored.manifest["settings"]["preset"] != FIND)

    @property
    def summary(self) -> str:
        counts, planned = self.scored.counts, self.scored.manifest["data"]["images"]
        parts = [f"{counts['image']} of {planned} images", f"{counts['box']} boxes"]
        if self.has_captions:
            parts += [f"{counts['question']} questions", f"{counts['caption']} captions"]
        return ", ".join([*parts, f"{counts['error']} errors"])

    @property
    def caveats(self) -> str:
        cells = (each for table in self.tables for row in table.rows for each in row)
        published = [_PUBLISHED] if any(each.published for each in cells) else []
        names = [model["name"].lower() for model in self.scored.manifest["models"].values()]
        family, seen = ("blip", _SEEN) if self.has_captions else ("owl", _SEEN_BY_FINDER)
        applies = any(family in name for name in names)
        return " ".join([_BRACKETS, *published, *([seen] if applies else [])])

    def text(self, details: bool = False) -> str:
        """As Markdown."""
        tables = [*self.compared, *self.tables]
        printed = [table.markdown() for table in tables if details or not table.detail]
        opening = [f"{self.summary}.", self.lead, *self.warnings, self.caveats]
        return "\n".join([*(f"{paragraph}\n" for paragraph in opening), *printed])

    def for_terminal(self, width: int) -> str:
        """The result and the main tables: of the comparison alone, if there is one."""
        tables = self.compared or self.tables
        opening = [self.lead, *self.warnings, f"{self.summary}."]
        printed = [f"{textwrap.fill(paragraph, width)}\n" for paragraph in opening]
        printed += [plain(table, width) for table in tables if table.is_main]
        rest = "The report and tables.md have every table and control."
        return "\n".join([*printed, textwrap.fill(rest, width)])


def write_report(folder: Path, compare_with: Path | None = None) -> Report:
    """Needs only the folder: no model, service or data set."""
    run = RunFolder(folder)
    scored = score(run)
    run.check_reports()
    stored = {"format_version": _METRICS_VERSION, **scored.metrics()}
    metrics, settings = with_keys(stored), scored.manifest["settings"]
    tables, headline = _tables_and_headline(metrics, settings)
    report = Report(scored, tables, headline)
    if compare_with:
        names = run_names(folder, compare_with)
        comparison = Comparison.of(scored, score(RunFolder(compare_with)), names)
        report = Report(scored, tables, headline, comparison, list(comparison.tables(tables)))
        stored["comparison"] = comparison.record()
    run.report("metrics.json").write(json.dumps(stored, indent=1) + "\n")
    exports = {
        "tables.csv": ("text/csv", as_csv([*report.compared, *tables], scored.manifest["models"])),
        "tables.md": ("text/markdown", report.text(details=True)),
    }
    downloads = {}
    for name, (kind, text) in exports.items():
        run.report(name).write(text)
        downloads[name] = data_url(kind, text.encode(errors="backslashreplace"))
    script = (files(__package__) / "report.js").read_text()
    templates = Environment(
        loader=PackageLoader("lookhere_eval", "report"), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("report.html.jinja").render(
        report=report,
        manifest=scored.manifest,
        gallery=gallery(scored.examples, scored.manifest) if scored.examples else {},
        downloads=downloads,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        charted=next((table for table in tables if table.bars and table.bars.rows), None),
        terms={
            term: meaning
            for term, meaning in _TERMS.items()
            if any(term in table.columns for table in tables if not table.detail)
        },
        roles=_ROLES,
        colours=COLOURS,
        heat=", ".join(f"rgb({red} {green} {blue})" for red, green, blue, _ in HEAT),
        data_url=data_url,
    )
    run.report("report.html").write(page)
    return report


def _tables_and_headline(metrics: dict[str, Any], settings: Manifest) -> tuple[list[Table], str]:
    if settings["preset"] == FIND:
        return list(find_tables(metrics, settings)), find_headline(metrics, settings)
    tables = [
        *steering_tables.steering_tables(metrics, settings),
        *question_tables(metrics),
        *layer_tables(metrics, settings),
        *placing_tables(metrics),
        *study_tables.study_tables(metrics, settings),
    ]
    headline = (
        steering_tables.headline(metrics, settings)
        or study_tables.headline(metrics, settings)
        or "This run has no labelled box to judge a caption by."
    )
    return tables, headline
