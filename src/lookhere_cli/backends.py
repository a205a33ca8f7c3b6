"""Reaching the services: at the addresses given, or started for the length of a command."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lookhere_cli.flags import Flags, add_setting, whole

if TYPE_CHECKING:
    from lookhere_services.runtime.server import Services

CAPTIONER, VQA = "captioner", "vqa"


def add_hardware_arguments(flags: Flags) -> None:
    add_setting(flags, "--device", "auto, cpu, cuda or cuda:N", "auto")
    add_setting(flags, "--precision", "auto, fp32 or bf16", "auto")


def add_runtime_arguments(flags: Flags) -> None:
    add_hardware_arguments(flags)
    add_setting(flags, "--redis", "also cache image features in this Redis", metavar="URL")
    add_setting(flags, "--cache-mb", "each in-memory feature cache's size", 128, type=whole(0))


def add_arguments(parser: argparse.ArgumentParser, vqa: bool = True) -> None:
    flags = parser.add_argument_group(
        "services", "Without an address, that service is started here and stopped afterwards."
    )
    add_setting(flags, "--captioner", "a running captioner", metavar="HOST:PORT")
    add_setting(flags, "--model", "the captioner: a hub name, a folder or module:Class")
    if vqa:
        add_setting(flags, "--vqa", "a running VQA service", metavar="HOST:PORT")
        add_setting(flags, "--vqa-model", "the VQA model, in the same forms")
    add_runtime_arguments(flags)


@contextmanager
def addresses(arguments: argparse.Namespace, *roles: str) -> Iterator[dict[str, str]]:
    """An address for each role."""
    from lookhere.channels import checked_address

    given = {role: checked_address(role, at) for role in roles if (at := getattr(arguments, role))}
    local = [role for role in roles if role not in given]
    if not local:
        yield given
        return
    from lookhere_services.runtime.server import serving_in_background

    models = [(role, arguments.vqa_model if role == VQA else arguments.model) for role in local]
    # The command bounds its own load, so its private server need not refuse any.
    with serving_in_background(load_services(arguments, models, max_queue=4096)) as address:
        yield given | dict.fromkeys(local, address)


def load_services(
    arguments: argparse.Namespace, models: Sequence[tuple[str, str | None]], max_queue: int
) -> "Services":
    from lookhere_services.hosting import host_models
    from lookhere_services.runtime.servicer import ServiceOptions

    options = ServiceOptions(arguments.redis, arguments.cache_mb, max_queue)
    return host_models(dict(models), arguments.device, arguments.precision, options)
