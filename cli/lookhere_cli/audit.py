"""Find the labels of a data set that are most likely wrong. Run it again to resume."""

import argparse

from lookhere_cli import annotate, bulk, steering
from lookhere_cli.flags import whole

_COLUMNS = {
    "File": "file",
    "Region": "annotation_id",
    "Labelled": "category",
    "Probability": "category_probability",
    "Looks like": "label",
    "Caption": "caption",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    annotate.add_out(parser)
    parser.add_argument("--masks", action="store_true", help="point with segmentations, not boxes")
    parser.add_argument("--zoom", action="store_true", help="see small regions in a window")
    parser.add_argument(
        "--show", type=whole(0), default=20, metavar="N", help="labels to list (default 20)"
    )
    bulk.add_arguments(parser)
    steering.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from lookhere_eval.jobs.annotate import Options
    from lookhere_eval.jobs.audit import most_doubtful, plan
    from lookhere_eval.report.table import Cell, Table

    like, dataset = steering.template(arguments), bulk.dataset(arguments)
    options = Options(like, masks=arguments.masks, limit=arguments.limit)
    code = annotate.write(arguments, dataset, *plan(dataset, arguments.out, options))
    rows = [
        {**line, "category_probability": f"{line['category_probability']:.2g}"}
        for line in most_doubtful(arguments.out, arguments.show)
    ]
    if rows:
        note = "To see them all: lookhere export FILE.jsonl --out review.html"
        cells = [[Cell(str(value)) for value in map(row.get, _COLUMNS.values())] for row in rows]
        print(
            f"\n{Table('The most doubtful labels', note, list(_COLUMNS), cells).markdown()}", end=""
        )
    return code
