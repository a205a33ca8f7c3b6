"""The GPU tests, and then the benchmark on random weights. It needs no network."""

import argparse
import os
import subprocess
import sys

# On a CPU there is only the least of everything, to show that the command works.
_REHEARSAL = ("--rounds", "1", "--images", "1", "--boxed-images", "1", "--evaluator-images", "2")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu rehearses it, without graphs")
    device = parser.parse_args().device
    variables = os.environ | {"LOOKHERE_TEST_DEVICE": device, "HF_HUB_OFFLINE": "1"}

    def passes(*words: str) -> bool:
        return not subprocess.run([sys.executable, "-m", *words], env=variables).returncode

    # A process for each, since a failed capture can break the context for all that follows.
    kinds = ["general", "fixed", *([] if device == "cpu" else ["graphs"])]
    working = [each for each in kinds if passes("pytest", "tests/services/test_gpu.py", "-k", each)]
    sizes = _REHEARSAL if device == "cpu" else ()
    flags = "--device", device, "--random-weights", *sizes, "--steps", *working
    measured = bool(working) and passes("benchmarks.speed", *flags)
    if failed := [each for each in kinds if each not in working]:
        print(f"The tests failed with LOOKHERE_STEPS={' and '.join(failed)}", file=sys.stderr)
    return int(bool(failed) or not measured)


if __name__ == "__main__":
    sys.exit(main())
