"""Mixed good and bad requests for a long while. Fails on a lost or wrong reply, or on growth."""

import argparse
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import grpc

from benchmarks.extremes import SHAPES, extreme_request
from benchmarks.internals import TIDY_SECONDS
from benchmarks.processes import served
from benchmarks.workload import QUESTIONS, Job, jobs
from lookhere import (
    Box,
    Caption,
    Client,
    Decoding,
    ImageKey,
    ImageNotCached,
    InvalidInput,
    Target,
    Unavailable,
)
from lookhere.client.channels import Endpoint
from lookhere.v1.caption_pb2_grpc import CaptionServiceStub

_CLIENTS = 4
_SPELLS = 5  # of load, with a rest after each
_MOST_GROWTH = 0.03


def _raises(error: type[Exception], call: Callable[[], object]) -> bool:
    with suppress(error):
        call()
        return False
    return True


def _kinds(
    client: Client, hasty: Client, stub: Any
) -> dict[str, Callable[[Job, random.Random], bool]]:
    """Each sends one kind of request, and says whether the reply was the right one."""

    def boxes(job: Job, chance: random.Random) -> bool:
        wanted = job.boxes[: chance.randint(1, 12)]
        reply = client.caption(job.jpeg, wanted)
        again = client.caption(reply.receipt.image_key, wanted[:1])
        return len(reply) == len(wanted) and all(each.text for each in (*reply, *again))

    def beams(job: Job, chance: random.Random) -> bool:
        target = Target(job.boxes[0], decoding=Decoding(beams=3), return_attention=True)
        return bool(client.caption(job.jpeg, [target])[0].words)

    def one_bad_target(job: Job, chance: random.Random) -> bool:
        bad = chance.choice([Target(Box(9999, 0, 5, 5)), Target(policy="harder")])
        failed, good = client.caption(job.jpeg, [bad, job.boxes[0]]).results
        return isinstance(failed, InvalidInput) and isinstance(good, Caption)

    def one_empty_question(job: Job, chance: random.Random) -> bool:
        reply = client.answer(job.jpeg, ["", *QUESTIONS])
        return isinstance(reply.results[0], InvalidInput) and all(reply[i].text for i in (1, 2, 3))

    def extreme(job: Job, chance: random.Random) -> bool:
        request = extreme_request(chance.choice(list(SHAPES)), chance, job.jpeg)
        try:
            return len(stub.Caption(request, timeout=300).results) == len(request.targets)
        except grpc.RpcError as failure:
            return bool(failure.code() == grpc.StatusCode.INVALID_ARGUMENT)

    return {
        **{f"an extreme shape ({number})": extreme for number in range(4)},
        "boxes and a follow-up": boxes,
        "beams with attention": beams,
        "ask": lambda job, chance: bool(client.ask(job.jpeg, chance.choice(QUESTIONS)).answer),
        "one bad target": one_bad_target,
        "one empty question": one_empty_question,
        "truncated image": lambda j, _: _raises(
            InvalidInput, lambda: client.caption(j.jpeg[:5000])
        ),
        "unknown key": lambda j, _: _raises(
            ImageNotCached, lambda: client.caption(ImageKey.of(j.jpeg))
        ),
        "many targets": lambda j, _: len(client.caption(j.jpeg, j.boxes[:1] * 300)) == 300,
        "expired": lambda j, _: _raises(Unavailable, lambda: hasty.caption(j.jpeg)),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    arguments, flags = parser.parse_known_args()
    flags += ["--cache-mb", "24"]  # full within a minute, so that any later growth is a leak
    with (
        served("captioner", *flags) as captioner,
        served("vqa", *flags) as vqa,
        Client(captioner.address, vqa.address) as client,
        Client(captioner.address, timeout=0.02) as hasty,
        Endpoint(captioner.address).open() as channel,
        ThreadPoolExecutor(_CLIENTS) as threads,
    ):
        kinds, source, lock = (
            _kinds(client, hasty, CaptionServiceStub(channel)),
            jobs(),
            threading.Lock(),
        )
        chances = [random.Random(seed) for seed in range(_CLIENTS)]

        def keep_sending(deadline: float, chance: random.Random) -> Counter[bool]:
            outcomes = Counter[bool]()
            while time.monotonic() < deadline:
                with lock:
                    job = next(source)
                name = chance.choice(list(kinds))
                outcomes[is_right := kinds[name](job, chance)] += 1
                if not is_right:
                    print(f"wrong reply to: {name}", file=sys.stderr)
            return outcomes

        servers, outcomes = {"captioner": captioner, "vqa": vqa}, Counter[bool]()
        at_rest: dict[str, list[float]] = {name: [] for name in servers}
        for _ in range(_SPELLS):
            sending = partial(keep_sending, time.monotonic() + 60 * arguments.minutes / _SPELLS)
            outcomes = sum(threads.map(sending, chances), outcomes)  # a loss raises
            # Under load, the batch of the moment moves the figure by more than a leak would.
            time.sleep(TIDY_SECONDS + 2)
            for name, server in servers.items():
                at_rest[name].append(server.megabytes())
        peaks = {name: server.megabytes("VmHWM") for name, server in servers.items()}
    print(f"{outcomes[True]} right, {outcomes[False]} wrong, none lost")
    for name, sizes in at_rest.items():
        listed = ", ".join(f"{size:.0f}" for size in sizes)
        print(f"{name}, MB at rest after each spell: {listed}; at its peak: {peaks[name]:.0f}")
    grew = any(sizes[-1] > sizes[1] * (1 + _MOST_GROWTH) for sizes in at_rest.values())
    return int(grew or outcomes[False] > 0)


if __name__ == "__main__":
    sys.exit(main())
