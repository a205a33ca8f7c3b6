"""What a failing Redis adds to a request. The model is tiny, so that it hides nothing."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.processes import Redis, served
from benchmarks.random_blip import write_tiny
from benchmarks.workload import jobs
from lookhere import Client, Decoding, Target

_REQUESTS = 30
_REST_SECONDS = 5  # long enough for the cache to try Redis again


def main() -> None:
    source, target = jobs(), Target(decoding=Decoding(max_tokens=1))
    with (
        tempfile.TemporaryDirectory() as folder,
        Redis(folder) as redis,
    ):
        faults: dict[str, Callable[[], object]] = {
            "healthy": redis.client.ping,
            "full": lambda: redis.client.config_set("maxmemory", 1),
            "frozen": redis.freeze,
            "dead": redis.kill,
        }
        model = write_tiny(Path(folder, "model"), "captioner", [])
        with (
            served(
                "captioner", "--model", model, "--namer", "none", "--redis", redis.url
            ) as server,
            Client(server.address) as client,
        ):
            for state, cause in faults.items():
                cause()
                time.sleep(_REST_SECONDS)
                times = []
                for _ in range(_REQUESTS):
                    image, started = next(source).jpeg, time.perf_counter()
                    client.caption(image, [target])
                    times.append(1000 * (time.perf_counter() - started))
                print(f"{state}: {min(times):.0f} to {max(times):.0f} ms")


if __name__ == "__main__":
    main()
