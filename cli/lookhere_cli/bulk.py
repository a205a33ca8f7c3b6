"""What `evaluate` and `annotate` share: naming a data set, and spreading work over Ray."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from lookhere.errors import InvalidInput
from lookhere_cli import backends, framing
from lookhere_cli.flags import add_setting, whole

if TYPE_CHECKING:
    from lookhere.datasets import DataFiles, Dataset
    from lookhere_eval.jobs.client import Addresses
    from lookhere_eval.jobs.fan_out import Spread

logger = logging.getLogger(__name__)

_FILES = {
    "instances": "a file of regions, or a folder or pattern of them",
    "captions": "COCO captions",
    "questions": "VQA questions, or a table of them",
    "answers": "VQA annotations",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data = parser.add_argument_group("data")
    data.add_argument(
        "data",
        metavar="DATA",
        nargs="?",
        type=Path,
        help="a folder, a table, COCO JSON or data.yaml",
    )
    data.add_argument("--split", metavar="NAME", help="such as val2014, if DATA holds several")
    data.add_argument("--limit", type=whole(1), metavar="IMAGES", help="only the first images")
    data.add_argument("--image-dir", type=Path, metavar="DIR", help="if not DATA/images")
    for name, meaning in _FILES.items():
        data.add_argument(f"--{name}-file", type=Path, metavar="FILE", help=meaning)
    framing.add_arguments(data)
    backends.add_arguments(parser)
    ray = parser.add_argument_group("Ray")
    add_setting(ray, "--ray", "join this cluster, not a private local one", metavar="ADDRESS")
    ray.add_argument(
        "--workers", type=whole(0), default=2, help="Ray actors (default 2); 0 runs without Ray"
    )
    ray.add_argument("--batch-size", type=whole(1), help="images a batch (default 2; GPU 8)")
    ray.add_argument(
        "--patience",
        type=whole(0),
        default=60,
        metavar="SECONDS",
        help="how long to wait for a service that went away (default 60)",
    )


def dataset(arguments: argparse.Namespace) -> "Dataset":
    from lookhere.datasets import load_dataset

    return load_dataset(data_files(arguments))


def data_files(arguments: argparse.Namespace) -> "DataFiles":
    from lookhere.datasets import DataFiles

    named = {name: getattr(arguments, f"{name}_file") for name in _FILES}
    named |= {"split": arguments.split, "box_format": arguments.box_format}
    named["stored_frame"] = arguments.frame == "stored"
    return DataFiles(arguments.data, arguments.image_dir, **named)


@contextmanager
def connections(
    arguments: argparse.Namespace,
    manifest: Path,
    vqa: bool,
    hosted: Sequence[str] = (),
    captions: bool = True,
) -> Iterator[tuple["Addresses", "Spread"]]:
    """Without `captions`, the captioning service is needed only for the models that it hosts."""
    from lookhere_eval.jobs.client import Addresses
    from lookhere_eval.jobs.fan_out import Spread

    if arguments.ray and not arguments.workers:
        raise InvalidInput("workers", "is 0, which leaves the cluster of --ray unused")
    roles = [backends.CAPTIONER, *([backends.VQA] if vqa else [])]
    if arguments.ray and (missing := [f"--{r}" for r in roles if not getattr(arguments, r)]):
        raise InvalidInput("ray", f"give {' and '.join(missing)}: addresses its workers can reach")
    # One command line may serve several data sets, so these are not refused.
    if not vqa and (unused := arguments.typed & {"--vqa", "--vqa-model", "--level"}):
        logger.info("There are no questions, so no need for %s", " or ".join(sorted(unused)))
        arguments.typed -= unused
    if not captions:
        roles.remove(backends.CAPTIONER)
    with backends.addresses(arguments, *roles, *hosted, manifest=manifest) as at:
        yield (
            Addresses(
                at[backends.CAPTIONER], at.get(backends.VQA), arguments.patience, arguments.no_store
            ),
            Spread(arguments.ray, arguments.workers, arguments.batch_size),
        )
