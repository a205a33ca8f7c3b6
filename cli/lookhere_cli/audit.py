"""Find wrong, empty, doubled, loose and missing boxes in a data set. Run it again to resume."""

import argparse

from lookhere_cli import annotate, bulk, steering
from lookhere_cli.flags import whole
from lookhere_cli.terminal import print_table

_COLUMNS = ["File", "Region", "Labelled", "Finding", "Score", "Suggestion", "Caption"]

EXAMPLE = "lookhere audit DATA --out audit.jsonl"
MAIN_FLAGS = "--no-captions", "--show", "--masks", "--zoom", "--split", "--limit", "--captioner"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    annotate.add_out(parser)
    parser.add_argument("--no-captions", action="store_true", help="the same findings, sooner")
    parser.add_argument("--masks", action="store_true", help="point with segmentations, not boxes")
    parser.add_argument("--zoom", action="store_true", help="see small regions in a window")
    parser.add_argument(
        "--show", type=whole(0), default=20, metavar="N", help="labels to list (default 20)"
    )
    bulk.add_arguments(parser)
    steering.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from lookhere_eval.findings.judging import FINDINGS, suggestion_text
    from lookhere_eval.jobs.annotate import Options
    from lookhere_eval.jobs.audit import plan, summary
    from lookhere_eval.report.table import Cell, Table

    like, dataset = steering.template(arguments), bulk.dataset(arguments)
    arguments.labels = dataset.categories  # which take a second look under any policy
    options = Options(like, masks=arguments.masks, limit=arguments.limit)
    job = plan(dataset, arguments.out, options, captions=not arguments.no_captions)
    code = annotate.write(arguments, job)
    counts, surest = summary(arguments.out, arguments.show)
    rows = []
    for line in surest:
        is_missing = line["annotation_id"] is None
        region = ["", ""] if is_missing else [str(line["annotation_id"]), line["category"]]
        if line["suggestion"]:
            verdict = [line["finding"], f"{line['finding_score']:.2f}"]
            verdict.append(suggestion_text(line["suggestion"]))
        else:
            verdict = [line["finding"], "", f"but looks like {line['label'] or 'no class'}"]
        rows.append([line["file"], *region, *verdict, line.get("caption", "")])
    if rows:
        note = "To decide on them: lookhere export FILE.jsonl --out review.html"
        table = Table(
            "The most doubtful labels", note, _COLUMNS, [list(map(Cell, row)) for row in rows]
        )
        print()
        print_table(_COLUMNS, rows, plain=table.markdown().splitlines())
        print()
    print(", ".join(f"{counts[finding]} {finding}" for finding in FINDINGS))
    return code
