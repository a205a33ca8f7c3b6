"""Timing lookhere and the alternatives on the same jobs."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from benchmarks.peers import StockAnswerer, StockCaptioner
from benchmarks.workload import CAPTIONS, QUESTIONS, Job
from lookhere import Client, ImageKey, Target

_PEER_BATCH = 8  # images; stock holds keys and values for every row, so more may not fit


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


@dataclass
class Times:
    """Seconds an image, by task."""

    seen: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, task: str, seconds: float) -> None:
        self.seen[task].append(seconds)

    def median(self, task: str) -> float:
        """For rounds of the same work, where a slow one is noise."""
        return statistics.median(self.seen[task])

    def mean(self, task: str) -> float:
        """For images that each have their own boxes, where a slow one had more work."""
        return statistics.mean(self.seen[task])


class Ours(Times):
    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client = client

    def warm_up(self, batch: Sequence[Job]) -> None:
        self._together(lambda job: self._captions(job.jpeg, job.targets), batch)
        self.warm_up_naming(batch)
        self._together(self._answers, batch)

    def warm_up_naming(self, batch: Sequence[Job]) -> None:
        self._together(lambda job: self._captions(job.jpeg, [Target(job.boxes[0])]), batch)

    def round(self, batch: Sequence[Job], lone: Job) -> None:
        """All of the images are new to the services."""
        self.add("forced", self._together(lambda job: self._captions(job.jpeg, job.targets), batch))
        merging = self._together(lambda job: self._captions(job.jpeg, job.merging_targets), batch)
        self.add("merged", merging)
        self.add("vqa", self._together(self._answers, batch))
        one = [Target(lone.boxes[0])]
        self.add("one", seconds(partial(self._captions, lone.jpeg, one)))
        self.add("follow-up", seconds(partial(self._captions, ImageKey.of(lone.jpeg), one)))

    def own_boxes(self, job: Job) -> None:
        """Under the defaults."""
        targets = [Target(box) for box in job.boxes]
        self.add("defaults", seconds(partial(self._captions, job.jpeg, targets)))

    def _captions(self, image: bytes | ImageKey, targets: Sequence[Target]) -> None:
        list(self._client.caption(image, targets))  # which raises if one failed

    def _answers(self, job: Job) -> None:
        list(self._client.answer(job.jpeg, QUESTIONS))

    def _together(self, call: Callable[[Job], None], batch: Sequence[Job]) -> float:
        """A client for each image, all at once; the server forms its own batches."""
        with ThreadPoolExecutor(len(batch)) as threads:
            return seconds(lambda: list(threads.map(call, batch))) / len(batch)


class Stock(Times):
    def __init__(self, captioner: StockCaptioner, answerer: StockAnswerer) -> None:
        super().__init__()
        self.captioner, self._answerer = captioner, answerer
        self._steps: dict[str, int] = {}

    def warm_up(self, batch: list[Job]) -> None:
        self.captioner.whole(batch[:_PEER_BATCH], 2)
        self._answerer.answers(batch[:_PEER_BATCH])

    def round(self, batch: list[Job], lone: Job) -> None:
        self._throughput("forced", lambda part: self.captioner.whole(part, CAPTIONS), batch)
        self._throughput("vqa", self._answerer.answers, batch)
        self.add("one", seconds(lambda: self.captioner.whole([lone], 1)))

    def crop(self, job: Job) -> None:
        self.add("crop", seconds(partial(self.captioner.crops, job)))

    def _throughput(self, task: str, run: Callable[[list[Job]], object], batch: list[Job]) -> None:
        """Image by image or in batches, whichever was faster in the first round."""

        def in_steps(step: int) -> float:
            parts = [batch[at : at + step] for at in range(0, len(batch), step)]
            return seconds(lambda: list(map(run, parts)))

        steps = {self._steps[task]} if task in self._steps else {1, min(_PEER_BATCH, len(batch))}
        best, self._steps[task] = min((in_steps(step), step) for step in steps)
        self.add(task, best / len(batch))
