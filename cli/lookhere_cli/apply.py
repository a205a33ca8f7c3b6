"""Write a corrected copy of a data set. DECISIONS is the file that a review gallery downloads."""

import argparse
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from lookhere.errors import InvalidInput
from lookhere_cli.terminal import print_table

if TYPE_CHECKING:
    from lookhere.datasets import DataFiles
    from lookhere_eval.corrections.decisions import Decisions

_DONE = {
    "relabel": "relabelled",
    "move": "moved",
    "delete": "deleted",
    "add": "added",
    "keep": "kept",
}

EXAMPLE = "lookhere apply audit.decisions.json --out corrected"
MAIN_FLAGS = "--data", "--image-dir", "--instances-file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("decisions", metavar="DECISIONS", type=Path)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True)
    parser.add_argument("--data", type=Path, help="the data set, if it or the lines have moved")
    parser.add_argument("--image-dir", type=Path, metavar="DIR", help="if not DATA/images")
    parser.add_argument("--instances-file", type=Path, metavar="FILE", help="if not found in DATA")


def run(arguments: argparse.Namespace) -> int:
    from lookhere_eval.corrections.apply import write_corrected
    from lookhere_eval.corrections.decisions import Decisions
    from lookhere_eval.export.source import loaded_quietly

    decisions = Decisions(arguments.decisions)
    files = _data_files(arguments, decisions)
    dataset = loaded_quietly(files)
    changes = decisions.changes(dataset, files.stored_frame)
    write_corrected(files, dataset, changes, arguments.out, arguments.decisions)
    rows = []
    for change in (each for each in changes if each.action != "keep"):
        rows.append([change.sample.name, change.annotation.id if change.annotation else "", change])
    if rows:
        print_table(["File", "Region", "Change"], rows)
    counts = Counter(change.action for change in changes)
    parts = " + ".join(f"{counts[action]} {done}" for action, done in _DONE.items())
    print(f"{len(changes)} decisions = {parts}, in {arguments.out}")
    return 0


def _data_files(arguments: argparse.Namespace, decisions: "Decisions") -> "DataFiles":
    """As the manifest of the reviewed lines recorded them, but for what the flags say."""
    from lookhere.datasets import DataFiles
    from lookhere.stored.outputs import manifest_beside
    from lookhere_eval.export.source import recorded_files
    from lookhere_eval.migrate import open_manifest

    stated = {"images": arguments.image_dir, "instances": arguments.instances_file}
    stated = {name: path for name, path in stated.items() if path}
    if arguments.data or len(stated) == 2:
        return DataFiles(arguments.data, **stated, **decisions.reading)
    places = decisions.places_of_lines()
    for manifest in filter(Path.is_file, map(manifest_beside, places)):
        if recorded := recorded_files(open_manifest(manifest)):
            return DataFiles(**recorded | stated)
    way_out = "run this in their folder, or name the data set with --data"
    problem = f"{places[0].name} and its manifest are not here; {way_out}"
    raise InvalidInput("decisions", problem)
