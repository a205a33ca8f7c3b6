"""Check that a model of your own behaves as a backend must."""

import argparse

from lookhere_cli import backends
from lookhere_cli.flags import add_setting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("service", choices=(backends.CAPTIONER, backends.VQA))
    parser.add_argument("--model", required=True, help="module:Class, a hub name or a folder")
    add_setting(parser, "--device", "auto, cpu, cuda or cuda:N", "auto")


def run(arguments: argparse.Namespace) -> int:
    from lookhere.conformance import check_answerer, check_captioner
    from lookhere_services import load_answerer, load_captioner

    # In bf16, a caption may rightly change with its batch.
    if arguments.service == backends.CAPTIONER:
        outcomes = check_captioner(load_captioner(arguments.model, arguments.device, "fp32"))
    else:
        outcomes = check_answerer(load_answerer(arguments.model, arguments.device, "fp32"))
    for rule, problem in outcomes.items():
        print(f"FAIL  {rule}: {problem}" if problem else f"ok    {rule}")
    return 1 if any(outcomes.values()) else 0
