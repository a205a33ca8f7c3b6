"""Package the captioner and the VQA model as TorchServe archives."""

import argparse
from pathlib import Path

from lookhere_cli import backends
from lookhere_cli.flags import add_setting, one_of, refuse_if_typed

EXAMPLE = "lookhere package --out store"
MAIN_FLAGS = "--model", "--vqa-model", "--adapter", "--precision"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the model store")
    backends.add_model_arguments(parser)
    backends.add_namer_arguments(parser)
    backends.add_finder_argument(parser)
    precisions = one_of(("auto", "fp32", "bf16", "int8"))
    add_setting(parser, "--precision", "auto, fp32, bf16 or int8", "auto", type=precisions)


def run(arguments: argparse.Namespace) -> int:
    from lookhere_services.models.owl.finder import DEFAULT_FINDER
    from lookhere_services.registry import DEFAULT_ANSWERER, DEFAULT_CAPTIONER, namer_for
    from lookhere_services.torchserve.archive import Additions, write_archives

    models = {
        backends.CAPTIONER: arguments.model or DEFAULT_CAPTIONER,
        backends.VQA: arguments.vqa_model or DEFAULT_ANSWERER,
    }
    namer = namer_for(arguments.namer, arguments.model)
    if not namer:
        refuse_if_typed(arguments, ["--nouns"], "there is no --namer")
    finder = None if arguments.finder == backends.NO_FINDER else arguments.finder or DEFAULT_FINDER
    additions = Additions(arguments.adapter, namer, arguments.nouns if namer else None, finder)
    write_archives(models, arguments.precision, arguments.out, additions)
    for role in models:
        print(arguments.out / f"{role}.mar")
    return 0
