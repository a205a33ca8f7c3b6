"""What a test needs from its machine. With LOOKHERE_TEST_STRICT set, a lack is a failure."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def lacking(reason):
    (pytest.fail if os.environ.get("LOOKHERE_TEST_STRICT") else pytest.skip)(reason)


def need_program(name):
    return shutil.which(name) or lacking(f"{name} is not installed")


def need_weights(name):
    """Downloads them if need be, so a test that calls this is marked `weights`."""
    from lookhere import InvalidInput
    from lookhere_services.models.hub import locate

    try:
        return locate(name)
    except InvalidInput as error:
        lacking(str(error))


def need_coco():
    """A folder of real COCO and VQA files, which is not ours to ship. It always only skips."""
    folder = Path(os.environ.get("LOOKHERE_TEST_DATA", ROOT.parent / "shared" / "data" / "dev"))
    if not (folder / "instances.json").exists():
        pytest.skip("no COCO sample; name its folder in LOOKHERE_TEST_DATA")
    return folder


def need_shared(name):
    """Another file that is not ours to ship, from beside that folder."""
    if not (path := need_coco().parent / name).exists():
        pytest.skip(f"no {name} beside the COCO sample")
    return path
