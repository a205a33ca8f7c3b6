"""How long a plain caption waits beside the dearest requests, under a cap on memory. Linux only."""

import argparse
import asyncio
import itertools
import random
import resource
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.processes import Server, served
from lookhere import AsyncClient, Box, Decoding, Target
from lookhere.images import encode_png

_WORDS = ("dog", "cat", "red", "tall", "house", "green", "table", "river", "stone", "chair")
_EXTRA_MEGABYTES = 2500  # over what the service holds once it is ready
_TIMEOUT_SECONDS = 3600


def new_image() -> bytes:
    return encode_png(Image.effect_noise((640, 480), 64))


def dear_calls(client: AsyncClient) -> dict[str, Callable[[], Awaitable[Any]]]:
    chance = random.Random(0)

    def text(words: int) -> str:
        return " ".join(chance.choices(_WORDS, k=words))

    def caption(targets: list[Target]) -> Callable[[], Awaitable[Any]]:
        return lambda: client.caption(new_image(), targets)

    boxes = [Box(x * 30, y * 20, 120, 120) for x in range(16) for y in range(16)]
    texts = [text(60) for _ in range(2048)]
    labels = [" ".join(words) for words in itertools.product(_WORDS, repeat=4)][:2048]
    wordy = Decoding(prefix=text(60), beams=8, min_tokens=64, max_tokens=64)
    return {
        "2,048 texts of 60 words, 256 boxes": lambda: client.score(new_image(), boxes, texts),
        "2,048 labels, 256 boxes": caption([Target(box, labels=labels) for box in boxes]),
        "128 regions in order, 32 times": caption([Target(boxes[:128], in_order=True)] * 32),
        "long prefixes and 8 beams, 256 boxes": caption([Target(b, decoding=wordy) for b in boxes]),
    }


async def plain_caption(client: AsyncClient) -> tuple[float, float]:
    """Its seconds in the queue, and on the model."""
    receipt = (await client.caption(new_image(), [Box(100, 100, 200, 200)])).receipt
    return receipt.queue_seconds, receipt.compute_seconds


async def measure(server: Server, seconds: float) -> None:
    async with AsyncClient(server.address, timeout=_TIMEOUT_SECONDS) as client:
        least = [Target(decoding=Decoding(max_tokens=1))]
        encoding = (await client.caption(new_image(), least)).receipt.compute_seconds
        alone = (await plain_caption(client))[1]
        print(f"An encoding and one step take {encoding:.2f} s, and a plain caption {alone:.2f} s")
        before = server.megabytes()
        for name, call in dear_calls(client).items():
            Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # forget the peak
            dear, waits = asyncio.ensure_future(call()), []
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                await asyncio.sleep(2 * encoding)
                waits.append((await plain_caption(client))[0])
            if dear.done():
                raise RuntimeError(f"{name} ended too soon: {str(dear.result())[:300]}")
            dear.cancel()
            shown = ", ".join(f"{wait:.2f}" for wait in waits)
            print(f"{name}: waits {shown} s; +{server.megabytes('VmHWM') - before:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--seconds", type=float, default=18, help="beside each request")
    arguments = parser.parse_args()
    with served("captioner", "--precision", arguments.precision) as server:
        cap = int((server.megabytes("VmData") + _EXTRA_MEGABYTES) * 1e6)
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        asyncio.run(measure(server, arguments.seconds))


if __name__ == "__main__":
    main()
