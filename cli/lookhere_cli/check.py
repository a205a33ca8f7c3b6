"""Check that a model of your own behaves as a backend must."""

import argparse
from typing import Any

from lookhere_cli import backends
from lookhere_cli.flags import add_setting
from lookhere_cli.terminal import print_table

EXAMPLE = "lookhere check captioner --model my_package.models:MyCaptioner"
MAIN_FLAGS = ("--device",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("service", choices=(backends.CAPTIONER, backends.VQA))
    parser.add_argument("--model", required=True, help="module:Class, a hub name or a folder")
    add_setting(parser, "--device", "auto, cpu, cuda or cuda:N", "auto")


def run(arguments: argparse.Namespace) -> int:
    from lookhere.backends import Answerer, Captioner
    from lookhere.conformance import check_answerer, check_captioner
    from lookhere_services import load_answerer, load_captioner
    from lookhere_services.hardware import Hardware
    from lookhere_services.models import custom

    is_captioner = arguments.service == backends.CAPTIONER
    hardware = arguments.device, "fp32"  # in bf16, a caption may rightly change with its batch
    backend: Any
    if custom.is_import_path(arguments.model):  # as it is: a service would mend some of its faults
        protocol = Captioner if is_captioner else Answerer
        backend = custom.constructed(arguments.model, protocol, Hardware.choose(*hardware))
    else:
        backend = (load_captioner if is_captioner else load_answerer)(arguments.model, *hardware)
    outcomes = check_captioner(backend) if is_captioner else check_answerer(backend)
    rows, lines = [], []
    for rule, problem in outcomes.items():
        rows.append(("FAIL" if problem else "ok", rule, problem or ""))
        lines.append(f"FAIL  {rule}: {problem}" if problem else f"ok    {rule}")
    print_table(("Result", "Rule", "Problem"), rows, lines)
    return 1 if any(outcomes.values()) else 0
