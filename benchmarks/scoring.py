"""Score a run of the study's size, made by repeating the images of a real run under new ids."""

import argparse
import itertools
import json
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.processes import LOOKHERE
from lookhere_eval.records import RunFolder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--records", type=int, default=1_000_000)
    arguments = parser.parse_args()
    source = RunFolder(arguments.run)
    # A run keeps pictures of its first images only, however long it is.
    images = [each for each in source.images() if not each.by_kind["example"]]
    with tempfile.TemporaryDirectory() as folder:
        large, written = RunFolder(Path(folder)), 0
        shutil.copyfile(source.manifest_path, large.manifest_path)
        with large.records_path.open("w") as file:
            for number, image in enumerate(itertools.cycle(images)):
                kinds = sorted(image.by_kind, key=lambda kind: kind == "image")
                for record in (each for kind in kinds for each in image.by_kind[kind]):
                    file.write(json.dumps(record | {"image_id": number}) + "\n")
                    written += 1
                if written >= arguments.records:
                    break
        started = time.perf_counter()
        subprocess.run([*LOOKHERE, "report", folder], check=True, capture_output=True)
        seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    print(f"{written:,} records of {number + 1:,} images: {seconds:.0f} s, at most {peak:.0f} MB")


if __name__ == "__main__":
    main()
