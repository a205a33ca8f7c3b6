"""Train a naming adapter, or the study's captioner or VQA model. Those two can resume."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from lookhere.errors import InvalidInput
from lookhere_cli import backends
from lookhere_cli.flags import real, refuse_if_typed, whole

_NAMER = "namer"
# A flag left out takes the study's value, from `training/settings.py`.
_SETTINGS: dict[str, tuple[Callable[[str], Any], str, str]] = {
    "epochs": (whole(1), "N", "default 16; vqa 256, or until it stops learning; namer 4"),
    "encoder": (str, "TIMM_NAME", "default vgg19.tv_in1k; resnet18.a1_in1k has the same grid"),
    "batch_size": (whole(1), "N", "default 64; vqa 300; namer 3 images"),
    "learning_rate": (real(0, 1), "RATE", "default 0.001; vqa 0.0004; namer 0.003"),
    "dropout": (real(0, 0.99), "SHARE", "default 0.5"),
    "averaging": (real(0, 0.99999), "SHARE", "keep a moving average of the weights, such as 0.998"),
    "seed": (whole(0, 2**32), "N", "default 0"),
    "hidden": (whole(1), "N", "the LSTM's width; default 1024; vqa 512, for every layer"),
    "embedding": (whole(1), "N", "captioner: a word vector's width; default 512"),
    "attention": (whole(1), "N", "captioner: the attention layer's width; default 512"),
    "vocabulary": (whole(1), "WORDS", "captioner: the commonest words; default 10000"),
    "coverage": (real(0, 100), "WEIGHT", "captioner: the attention regulariser; default 0.005"),
    "answers": (whole(1), "N", "vqa: the commonest answers; default 1000"),
}

EXAMPLE = "lookhere train namer DATA --out adapter"
MAIN_FLAGS = "--limit", "--epochs", "--validation", "--test", "--overwrite", "--device"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("service", choices=(backends.CAPTIONER, backends.VQA, _NAMER))
    parser.add_argument("data", metavar="DATA", nargs="+", type=Path, help="data sets' folders")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the checkpoint")
    for flag, metavar, meaning in (
        ("--validation", "DATA", "picks the best epoch (default: a slice of DATA, held back)"),
        ("--test", "DATA", "scores that epoch at the end, also with the images shuffled"),
        ("--features", "DIR", "keep image features here, to share them between runs"),
    ):
        parser.add_argument(flag, metavar=metavar, type=Path, help=meaning)
    parser.add_argument("--limit", type=whole(1), metavar="IMAGES", help="only the first images")
    flags = parser.add_argument_group("model and optimiser")
    for name, (kind, metavar, meaning) in _SETTINGS.items():
        flags.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=meaning)
    flags.add_argument(
        "--random-encoder", action="store_true", help="fetch no weights, to try the pipeline"
    )
    namer = parser.add_argument_group("namer")
    backends.add_model_arguments(namer, vqa=False)
    namer.add_argument(
        "--from-scratch", action="store_true", help="do not start from the model's own adapter"
    )
    namer.add_argument("--overwrite", action="store_true", help="replace the adapter in --out")
    backends.add_hardware_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    given = {name: value for name in _SETTINGS if (value := getattr(arguments, name)) is not None}
    return (_train_namer if arguments.service == _NAMER else _train_study)(arguments, given)


def _check_settings(service: str, kind: type, given: Iterable[str]) -> None:
    if foreign := [name for name in given if not hasattr(kind, name)]:
        raise InvalidInput(foreign[0], f"is no setting of the {service} model")


def _train_namer(arguments: argparse.Namespace, given: dict[str, Any]) -> int:
    from lookhere.datasets import DataFiles, load_dataset
    from lookhere_services.allocator import reuse_freed_memory
    from lookhere_services.hardware import Hardware
    from lookhere_services.registry import DEFAULT_CAPTIONER, load_nameable
    from lookhere_services.training.namer import NamerSettings, adapter_folder, train_namer

    others = [name for name in ("validation", "test", "random_encoder") if getattr(arguments, name)]
    _check_settings(_NAMER, NamerSettings, [*given, *others])
    settings = NamerSettings(**given, from_scratch=arguments.from_scratch)
    hardware = Hardware.choose(arguments.device, arguments.precision)
    out, name = arguments.out, arguments.model or DEFAULT_CAPTIONER
    with adapter_folder(out, arguments.overwrite):
        sets = [load_dataset(DataFiles(folder)) for folder in arguments.data]
        model = load_nameable(name, hardware, arguments.adapter, differentiable=True)
        reuse_freed_memory()
        features = arguments.features or out / "features"
        scores = train_namer(model, sets, settings, out, features, arguments.limit)
    print(f"Wrote the adapter; serve it with --adapter {arguments.out}")
    print(f"held back: {', '.join(f'{name} {value:.0f}' for name, value in scores.items())}")
    return 0


def _train_study(arguments: argparse.Namespace, given: dict[str, Any]) -> int:
    from lookhere.datasets import DataFiles, load_dataset
    from lookhere_services.allocator import reuse_freed_memory
    from lookhere_services.hardware import Hardware
    from lookhere_services.training.settings import AnswererSettings, CaptionerSettings
    from lookhere_services.training.train import Data, train

    kind = CaptionerSettings if arguments.service == backends.CAPTIONER else AnswererSettings
    _check_settings(arguments.service, kind, given)
    of_the_namer = "--model", "--adapter", "--from-scratch", "--overwrite"
    refuse_if_typed(arguments, of_the_namer, "it is for `train namer`")
    settings = kind(**given, random_encoder=arguments.random_encoder)
    hardware = Hardware.choose(arguments.device, arguments.precision)
    validation, test, *sets = (
        load_dataset(DataFiles(folder)) if folder else None
        for folder in (arguments.validation, arguments.test, *arguments.data)
    )
    reuse_freed_memory()
    data = Data(list(filter(None, sets)), validation, test, arguments.limit, arguments.features)
    outcome = train(data, settings, arguments.out, hardware)
    print(f"Kept epoch {outcome.epoch}, in {arguments.out}")
    for name, scores in outcome.scores.items():
        print(f"{name}: {', '.join(f'{score} {value:.1f}' for score, value in scores.items())}")
    return 0
