"""Two runs on the images that they share: who won, by how much, and what differs between them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lookhere.errors import InvalidInput
from lookhere_eval.journal import Manifest
from lookhere_eval.report import steering_tables, study_tables
from lookhere_eval.report.find_table import find_measures
from lookhere_eval.report.table import DIFFERENCE, FEW_IMAGES, LEAD, Cell, Table, cell, printable
from lookhere_eval.scoring.finding import PRESET as FIND
from lookhere_eval.scoring.run import ScoredRun
from lookhere_eval.scoring.tally import Key

_UNLIKE = {
    "box": "the runs scored different boxes, as after another --seed",
    "question": "the runs asked different questions",
    "image": "the same id stands for a different picture",
}


@dataclass(frozen=True)
class Comparison:
    """Each pair is this run's, then the other's. A difference is this run minus the other."""

    names: tuple[str, str]
    runs: tuple[ScoredRun, ScoredRun]
    images: frozenset[str]
    figures: Mapping[Key, Mapping[str, Any]]  # each has "this", "other" and "difference"

    @classmethod
    def of(cls, this: ScoredRun, other: ScoredRun, names: tuple[str, str]) -> "Comparison":
        if not (images := frozenset(this.tally.images) & frozenset(other.tally.images)):
            raise InvalidInput("compare", "the two runs have no image in common")
        figures = {}
        for key, pair in this.tally.against(other.tally).items():
            if key[0] != "paired":  # those are differences already
                ours, theirs = pair["this"], pair["other"]
                gap = round(ours["value"] - theirs["value"], 9)
                difference = {**ours, "n": None, "value": gap, "interval": pair["interval"]}
                figures[key] = {"this": ours, "other": theirs, "difference": difference}
        return cls(names, (this, other), images, figures)

    @property
    def measure(self) -> tuple[Key, str] | None:
        """The first of the headline measures that both runs have, and what it counts."""
        settings = self.runs[0].manifest["settings"]
        if settings["preset"] == FIND:
            measures = find_measures()
        else:
            measures = [*steering_tables.leading_measures(settings), study_tables.measure(settings)]
        return next((each for each in measures if each[0] in self.figures), None)

    @property
    def winner(self) -> str | None:
        """None unless the interval of the difference leaves out zero, on enough images."""
        if not self.measure or len(self.images) < FEW_IMAGES:
            return None
        low, high = self.figures[self.measure[0]]["difference"]["interval"] or (0, 0)
        return self.names[0] if low > 0 else self.names[1] if high < 0 else None

    @property
    def headline(self) -> str:
        if not self.measure:
            return f"{' and '.join(self.names)} have no headline measure in common."
        key, counted = self.measure
        figures, (ahead, behind) = self.figures[key], self.names
        best, worst = figures["this"]["value"], figures["other"]["value"]
        ends = figures["difference"]["interval"]
        if best < worst:
            ahead, behind, best, worst = behind, ahead, worst, best
            ends = ends and [0 - end for end in reversed(ends)]
        if best == worst:
            return f"{ahead} and {behind} tie. {counted} in {best:.1f}% of cases in both."
        gap = f"by {best - worst:.1f} points"
        if len(self.images) < FEW_IMAGES:
            gap += ", on too few images to tell"
        elif ends:
            gap += f" (95% interval {ends[0]:+.1f} to {ends[1]:+.1f})"
        verdict = f"{ahead} beats" if self.winner else f"No clear winner: {ahead} leads"
        return f"{verdict} {behind} {gap}. {counted} in {best:.1f}% of cases, against {worst:.1f}%."

    @property
    def warnings(self) -> list[str]:
        """Where the two figures are not of the same things."""
        ours, theirs = (run.contents for run in self.runs)
        found = []
        for kind, what in _UNLIKE.items():
            pairs = [(ours[image].get(kind), theirs[image].get(kind)) for image in self.images]
            if unlike := sum(all(pair) and pair[0] != pair[1] for pair in pairs):
                found.append(
                    f"In {unlike} of the {len(pairs)} shared images {what}. "
                    "Part of any difference comes from that."
                )
        return found

    @property
    def differences(self) -> dict[str, tuple[Any, Any]]:
        """The settings, models and data that are not the same in both."""
        ours, theirs = (_facts(run.manifest) for run in self.runs)
        pairs = {name: (ours.get(name), theirs.get(name)) for name in ours | theirs}
        # A setting that an earlier release lacked is the same as one that is off.
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1] and any(pair)}

    def tables(self, own: Sequence[Table]) -> Iterator[Table]:
        """What differs; then each of this run's `own` tables, for the figures that both have."""
        rows = [
            [Cell(name), *(Cell(_shown(value)) for value in pair)]
            for name, pair in self.differences.items()
        ]
        note = "" if rows else "Nothing: both runs have the same settings, models and data."
        yield Table("What differs", note, ["Setting", *self.names], rows, labels=3, is_main=True)
        ours, theirs = (run.manifest["models"] for run in self.runs)
        note = (
            f"On the {len(self.images)} images in both runs. The difference is {self.names[0]} "
            f"minus {self.names[1]}, and each resample draws the same images for both."
        )
        main = next((t for t in own if self.measure and self.measure[0] in dict(_keys(t))), None)
        for table in sorted(own, key=lambda table: table is not main):
            if rows := self._rows(table):
                yield Table(
                    "Comparison" if table is main else f"Comparison: {table.title}",
                    f"{note} The note under “{table.title}” explains the measures.",
                    ["Measure", *self.names, DIFFERENCE],
                    rows,
                    detail=table is not main,
                    is_main=table is main,
                    models={1: [ours], 2: [theirs], 3: [ours, theirs]},
                )

    def record(self) -> dict[str, Any]:
        """For metrics.json."""
        return {
            "this": self.names[0],
            "other": self.names[1],
            "images": len(self.images),
            "measure": "/".join(self.measure[0]) if self.measure else None,
            "winner": self.winner,
            "warnings": self.warnings,
            "differences": self.differences,
            "figures": {"/".join(key): figures for key, figures in self.figures.items()},
        }

    def _rows(self, table: Table) -> list[list[Cell]]:
        rows = []
        for key, label in dict(_keys(table)).items():
            if figures := self.figures.get(key):
                both = cell(figures["this"]), cell(figures["other"])
                rows.append([Cell(label), *both, cell(figures["difference"], signed=True)])
        return rows


def run_names(this: Path, other: Path) -> tuple[str, str]:
    """The shortest ends of the two paths that tell them apart. A report may be passed on."""
    ours, theirs = this.resolve().parts[1:], other.resolve().parts[1:]
    for length in range(1, max(len(ours), len(theirs)) + 1):
        names = printable("/".join(ours[-length:])), printable("/".join(theirs[-length:]))
        if names[0] != names[1]:
            return names
    return "this run", "the other run"


def _keys(table: Table) -> Iterator[tuple[Key, str]]:
    """Each figure's key, with a label. Beside a steered caption, its controls are left out."""
    columns = list(range(table.labels, len(table.columns)))
    columns = [at for at in columns if table.columns[at] == LEAD] or columns
    for row in table.rows:
        label = ", ".join(each.value for each in row[: table.labels])
        for at in columns:
            if (figure := row[at].figure) and "key" in figure:
                yield figure["key"], label if len(columns) == 1 else f"{label}: {table.columns[at]}"


def _facts(manifest: Manifest) -> dict[str, Any]:
    facts = {"policy": manifest["settings"].get("policy")}
    for role, model in manifest["models"].items():
        facts[role] = model["name"]
        facts |= {f"{role} {fact}": model.get(fact) for fact in ("revision", "precision", "device")}
    for name, value in manifest["settings"].items():
        # The options of `steering` and `decoding` go by their own names, as their flags do.
        facts |= value if isinstance(value, dict) else {name: value}
    facts["images"] = manifest["data"].get("images")
    facts["labels' hash"] = str(manifest["data"].get("annotations_hash"))[:12]
    facts["lookhere"] = manifest.get("lookhere_version")
    return facts


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return "-" if value in (None, "") else value if isinstance(value, str) else json.dumps(value)
