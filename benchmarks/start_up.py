"""Time a one-off `lookhere caption` from start to end, beside importing torch alone."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.contest import seconds
from benchmarks.processes import LOOKHERE
from benchmarks.workload import jobs

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="*", default=["auto", "int8"])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (photo := Path(folder, "photo.jpg")).write_bytes(next(jobs()).jpeg)
        caption = *LOOKHERE, "caption", str(photo), "--box", "150,30,250,300", "--precision"
        commands = {"import torch": [sys.executable, "-c", "import torch"]}
        commands |= {f"caption, {each}": [*caption, each] for each in arguments.precisions}
        for name, command in commands.items():
            run = partial(subprocess.run, command, capture_output=True, check=True)
            print(
                f"{name}: {statistics.median(seconds(run) for _ in range(arguments.rounds)):.1f} s"
            )
