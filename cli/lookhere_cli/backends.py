"""Reaching the services: at the addresses given, or started for the length of a command."""

import argparse
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from lookhere_cli.flags import Flags, add_setting, add_switch, warn_if_typed, whole

if TYPE_CHECKING:
    from lookhere import Client
    from lookhere.channels import Endpoint
    from lookhere_services.serving.server import ServicerFactory

CAPTIONER, VQA = "captioner", "vqa"
SEGMENTER = "segmenter"  # it has no address of its own: the captioner serves it
_WEEK = 7 * 24 * 3600
_MODEL_FLAGS = {CAPTIONER: ("--model", "--adapter", "--segmenter"), VQA: ("--vqa-model",)}
_CACHE_FLAGS = "--redis", "--cache-mb", "--cache-ttl"


def add_hardware_arguments(flags: Flags) -> None:
    add_setting(flags, "--device", "auto, cpu, cuda or cuda:N", "auto")
    add_setting(flags, "--precision", "auto, fp32, bf16 or int8", "auto")


def add_model_arguments(flags: Flags, vqa: bool = True) -> None:
    add_setting(flags, "--model", "a hub name, a folder or module:Class")
    add_setting(flags, "--adapter", "a naming adapter from `train namer`", type=Path, metavar="DIR")
    if vqa:
        add_setting(flags, "--vqa-model", "the VQA model, in the same forms")


def add_tls_arguments(flags: Flags) -> None:
    add_switch(flags, "--tls", "reach services over TLS")
    add_setting(flags, "--tls-ca", "the same, trusting this PEM file", type=Path, metavar="FILE")


def add_arguments(parser: argparse.ArgumentParser, vqa: bool = True) -> None:
    flags = parser.add_argument_group(
        "services", "Without an address, that service is started here and stopped afterwards."
    )
    add_setting(flags, "--captioner", "a running captioner", metavar="HOST:PORT")
    if vqa:
        add_setting(flags, "--vqa", "a running VQA service", metavar="HOST:PORT")
    add_setting(flags, "--token", "the bearer token; as a variable, `ps` does not show it")
    add_tls_arguments(flags)
    add_switch(flags, "--no-store", "keep images out of every cache")
    add_model_arguments(flags, vqa)
    add_setting(flags, "--segmenter", "the model that outlines things, in the forms of --model")
    add_hardware_arguments(flags)
    add_setting(flags, "--redis", "also cache image features in this Redis", metavar="URL")
    add_setting(flags, "--cache-mb", "each in-memory feature cache's size", 128, type=whole(0))
    add_setting(
        flags, "--cache-ttl", "how long features stay", _WEEK, type=whole(1), metavar="SECONDS"
    )


def captioning(outlines: bool) -> list[str]:
    return [CAPTIONER, SEGMENTER] if outlines else [CAPTIONER]


@contextmanager
def addresses(
    arguments: argparse.Namespace,
    *roles: str,
    manifest: Path | None = None,
    one_image: bool = False,
) -> Iterator[dict[str, "Endpoint"]]:
    """A way to each role but the segmenter. `manifest` is that of a job that may have begun."""
    from lookhere.channels import Endpoint

    given = {
        role: Endpoint.of(at, arguments.token, arguments.tls_ca or arguments.tls, role)
        for role in roles
        if role != SEGMENTER and (at := getattr(arguments, role))
    }
    local = [role for role in roles if (CAPTIONER if role == SEGMENTER else role) not in given]
    warn_of_ignored_flags(arguments, local, given)
    if not local:
        yield given
        return
    import secrets

    from lookhere_services.serving.server import serving_in_background

    precisions = {}
    if manifest and arguments.precision == "auto":
        from lookhere_eval.jobs.resuming import recorded_precisions

        precisions = recorded_precisions(manifest)
    elif one_image:  # rounding the weights to int8 takes longer than it would save
        from lookhere_services.hardware import Hardware

        precisions = dict.fromkeys(
            local, Hardware.choose(arguments.device, arguments.precision).precision
        )
    # The command bounds its own load, so its private server need not refuse any.
    servicers, token = servicers_for(arguments, local, 4096, precisions), secrets.token_hex()
    with serving_in_background(servicers, token) as address:
        yield given | dict.fromkeys(set(local) - {SEGMENTER}, Endpoint(address, token))


def warn_of_ignored_flags(
    arguments: argparse.Namespace, started: Collection[str], reached: Collection[str]
) -> None:
    """`started` are the roles that run in this process, and `reached` those that it calls."""
    for role, flags in _MODEL_FLAGS.items():
        if role in reached:
            warn_if_typed(arguments, flags, f"the {role} at {getattr(arguments, role)} has its own")
        elif role not in started:
            warn_if_typed(arguments, flags, f"no {role} is needed")
        if role not in reached:
            warn_if_typed(arguments, [f"--{role}"], f"no {role} is called")
    if CAPTIONER in started and SEGMENTER not in started:
        warn_if_typed(arguments, ["--segmenter"], "nothing is to be outlined")
    if not started:
        hardware = "--device", "--precision"
        warn_if_typed(arguments, (*hardware, *_CACHE_FLAGS), "no service is started here")
    elif arguments.no_store:
        warn_if_typed(arguments, _CACHE_FLAGS, "--no-store caches nothing")
    if not reached:
        warn_if_typed(arguments, ("--tls", "--tls-ca"), "it is for reaching a service elsewhere")


@contextmanager
def client(arguments: argparse.Namespace, *roles: str) -> Iterator["Client"]:
    from lookhere import Client

    with (
        addresses(arguments, *roles, one_image=True) as at,
        Client(at.get(CAPTIONER), at.get(VQA), no_store=arguments.no_store) as connected,
    ):
        yield connected


def servicers_for(
    arguments: argparse.Namespace,
    roles: Sequence[str],
    max_queue: int,
    precisions: Mapping[str, str] | None = None,
) -> list["ServicerFactory"]:
    _import_nltk_alone()
    from lookhere_services.registry import load_servicers
    from lookhere_services.serving.cache import CacheOptions

    flags = {CAPTIONER: "model", VQA: "vqa_model", SEGMENTER: "segmenter"}
    models = {role: getattr(arguments, flags[role]) for role in roles}
    cache = CacheOptions(
        arguments.redis, arguments.cache_mb, arguments.cache_ttl, arguments.no_store
    )
    hardware = arguments.device, arguments.precision
    return load_servicers(models, *hardware, cache, max_queue, arguments.adapter, precisions)


def _import_nltk_alone() -> None:
    """Only its stemmer is used, but it imports most of SciPy if it can, which takes a second."""
    if "scipy" not in sys.modules:
        sys.modules["scipy"] = None  # type: ignore[assignment]
        try:
            import nltk  # noqa: F401
        finally:
            del sys.modules["scipy"]
