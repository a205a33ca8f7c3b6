"""Time steering a model against cropping each region and captioning the crop with that model.

Both sides run in our engine, write the same number of tokens, and decode all of an image's
regions in one batch. So the ratio is what encoding the image once saves.
"""

import argparse
import itertools
import statistics
import time
from dataclasses import replace
from typing import Any

import torch

from benchmarks.internals import Features, load_captioner, reuse_freed_memory
from benchmarks.workload import Job, jobs
from lookhere import Target, load_image
from lookhere.images import encode_png


@torch.inference_mode()
def _seconds(model: Any, work: list[tuple[bytes, list[Target]]]) -> float:
    checked: list[object] = []
    started = time.perf_counter()
    for image, targets in work:
        [values] = model.encoder.encode([model.encoder.prepare(image)])
        checked += map(model.checker(Features(values, load_image(image).size)), targets)
    model.run(checked)
    return time.perf_counter() - started


def _contest(model: Any, job: Job) -> tuple[float, float]:
    info, whole = model.identity.info, load_image(job.jpeg)
    like = Target(steering=info.steering, decoding=job.targets[0].decoding.over(info.decoding))
    steered = [replace(like, regions=(box,), policy=info.default_policy) for box in job.boxes]
    crops = [whole.crop((b.x, b.y, b.x + b.width, b.y + b.height)) for b in job.boxes]
    cropped = [(encode_png(crop), [like]) for crop in crops]
    return _seconds(model, [(job.jpeg, steered)]), _seconds(model, cropped)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-500M-Instruct")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--regions", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    captioner = load_captioner(arguments.model, arguments.device, arguments.precision, namer="none")
    reuse_freed_memory()
    warm_up, *rounds = itertools.islice(jobs(), 1 + arguments.rounds)
    captioner.caption(warm_up.jpeg, warm_up.targets[: arguments.regions])
    times = [_contest(captioner.model, Job(j.jpeg, j.boxes[: arguments.regions])) for j in rounds]
    steered, cropped = map(statistics.median, zip(*times, strict=True))
    print(
        f"{arguments.regions} regions, median of {arguments.rounds} images: steered "
        f"{steered:.1f} s, cropped {cropped:.1f} s, {cropped / steered:.1f}x"
    )


if __name__ == "__main__":
    main()
