"""How time and memory grow: one `lookhere annotate` over a data set, read at each tenth."""

import argparse
import json
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.processes import LOOKHERE, served
from lookhere.datasets import DataFiles, load_dataset
from lookhere_eval.report.table import Cell, Table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    arguments, server_flags = parser.parse_known_args()
    total = sum(bool(each.annotations) for each in load_dataset(DataFiles(arguments.data)).samples)
    marks, rows = [total * tenth // 10 for tenth in range(1, 11)], []
    with tempfile.TemporaryDirectory() as folder, served("captioner", *server_flags) as server:
        (out := Path(folder, "out.jsonl")).touch()
        words = ["annotate", arguments.data, "--out", out, "--captioner", server.address]
        started = time.perf_counter()
        with subprocess.Popen([*LOOKHERE, *words]) as driver, out.open() as written:
            images, regions, evaluator = set(), 0, 0.0
            while marks:
                has_ended = driver.poll() is not None
                for line in written.readlines():  # each image's lines are one write
                    images.add(json.loads(line)["image_id"])
                    regions += 1
                if len(images) < total:
                    evaluator = _megabytes(driver.pid) or evaluator
                if len(images) >= marks[0]:
                    seconds, captioner = time.perf_counter() - started, server.megabytes()
                    figures = (len(images), regions, seconds, captioner, evaluator)
                    rows.append([Cell(f"{figure:.0f}") for figure in figures])
                    marks.pop(0)
                elif has_ended:
                    raise RuntimeError(f"annotate stopped after {len(images)} images")
                time.sleep(1)
    columns = ["Images", "Regions", "Seconds", "Captioner, MB", "Driver and Ray, MB"]
    print(
        Table(
            "Scale", "Resident memory; shared pages count in each process.", columns, rows
        ).markdown()
    )


def _megabytes(pid: int) -> float | None:
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        return float(sum(each.memory_info().rss for each in (root, *root.children(True))) / 1e6)
    return None


if __name__ == "__main__":
    main()
