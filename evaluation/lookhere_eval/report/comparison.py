"""Two runs side by side, on the images that they share."""

from lookhere.errors import InvalidInput
from lookhere_eval.report.table import Cell, Table, cell
from lookhere_eval.scoring.run import ScoredRun


def comparison(this: ScoredRun, other: ScoredRun) -> Table:
    shared = set(this.tally.images) & set(other.tally.images)
    if not shared:
        raise InvalidInput("compare", "the two runs have no image in common")
    compared = this.tally.against(other.tally)
    rows = []
    for key, figures in compared.items():
        if key[0] != "paired":
            ours, theirs = figures["this"], figures["other"]
            gap = {
                **ours,
                "n": None,
                "value": ours["value"] - theirs["value"],
                "interval": figures["interval"],
            }
            rows.append([Cell(" / ".join(key)), cell(ours), cell(theirs), cell(gap, signed=True)])
    note = (
        f"On the {len(shared)} images in both runs. Each resample draws the same images for both."
    )
    if this.manifest["data"] != other.manifest["data"]:
        note += " The runs' data or limits differ; images are matched by id alone."
    return Table("Comparison", note, ["Measure", "This run", "Other run", "Difference"], rows)
