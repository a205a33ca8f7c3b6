"""Package the captioner and the VQA model as TorchServe archives."""

import argparse
from pathlib import Path

from lookhere_cli import backends
from lookhere_cli.flags import add_setting, one_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model store")
    backends.add_model_arguments(parser)
    precisions = one_of(("auto", "fp32", "bf16", "int8"))
    add_setting(parser, "--precision", "auto, fp32, bf16 or int8", "auto", type=precisions)


def run(arguments: argparse.Namespace) -> int:
    from lookhere_services.registry import DEFAULT_ANSWERER, DEFAULT_CAPTIONER
    from lookhere_services.torchserve.archive import write_archives

    models = {
        backends.CAPTIONER: arguments.model or DEFAULT_CAPTIONER,
        backends.VQA: arguments.vqa_model or DEFAULT_ANSWERER,
    }
    write_archives(models, arguments.precision, arguments.out, arguments.adapter)
    for role in models:
        print(arguments.out / f"{role}.mar")
    return 0
