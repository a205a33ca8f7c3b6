"""Reaching the services: at the addresses given, or started for the length of a command."""

import argparse
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from lookhere_cli.flags import Flags, add_setting, add_switch, refuse_if_typed, whole
from lookhere_cli.tokens import chosen_token

if TYPE_CHECKING:
    from lookhere import Client, Target
    from lookhere.client.channels import Endpoint
    from lookhere_services.serving.server import ServicerFactory

CAPTIONER, VQA = "captioner", "vqa"
SEGMENTER, NAMER, NO_NAMER = "segmenter", "namer", "none"
FINDER, NO_FINDER = "finder", "none"
_HOSTED = (SEGMENTER, NAMER, FINDER)  # they have no address of their own, but the captioner's
_EARLIER_SEGMENTER = "facebook/sam-vit-base"
_WEEK = 7 * 24 * 3600
_MODEL_FLAGS = {
    CAPTIONER: ("--model", "--adapter"),
    VQA: ("--vqa-model",),
}
_CACHE_FLAGS = "--redis", "--cache-mb", "--cache-ttl"


def add_hardware_arguments(flags: Flags) -> None:
    add_setting(flags, "--device", "auto, cpu, cuda or cuda:N", "auto")
    add_setting(flags, "--precision", "auto, fp32, bf16 or int8", "auto")


def add_model_arguments(flags: Flags, vqa: bool = True) -> None:
    add_setting(flags, "--model", "a hub name, a folder or module:Class")
    add_setting(flags, "--adapter", "a naming adapter from `train namer`", type=Path, metavar="DIR")
    if vqa:
        add_setting(flags, "--vqa-model", "the VQA model, in the same forms")


def add_namer_arguments(flags: Flags) -> None:
    add_setting(
        flags, "--namer", "the second look: a SigLIP 2 checkpoint, or none", metavar="MODEL"
    )
    add_setting(flags, "--nouns", "more nouns for it, one a line", type=Path, metavar="FILE")


def add_finder_argument(flags: Flags) -> None:
    meaning = "the model that finds by text: an OWL-ViT or OWLv2 checkpoint, or none"
    add_setting(flags, "--finder", meaning, metavar="MODEL")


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
    meaning = "without --token, read it here; `serve` makes a missing one"
    add_setting(flags, "--token-file", meaning, type=Path, metavar="FILE")
    add_tls_arguments(flags)
    add_switch(flags, "--no-store", "keep images out of every cache")
    add_model_arguments(flags, vqa)
    add_namer_arguments(flags)
    add_setting(flags, "--segmenter", "the model that outlines things, in the forms of --model")
    add_finder_argument(flags)
    add_hardware_arguments(flags)
    add_setting(flags, "--redis", "also cache image features in this Redis", metavar="URL")
    meaning = "each in-memory feature cache's size (default 128, or two images if that is more)"
    add_setting(flags, "--cache-mb", meaning, type=whole(0))
    add_setting(
        flags, "--cache-ttl", "how long features stay", _WEEK, type=whole(1), metavar="SECONDS"
    )


def captioning(outlines: bool) -> list[str]:
    return [CAPTIONER, NAMER, SEGMENTER] if outlines else [CAPTIONER, NAMER]


def finding(like: "Target", describes: bool = False) -> list[str]:
    return [FINDER] if like.uses_finder(describes) else []


@contextmanager
def addresses(
    arguments: argparse.Namespace,
    *roles: str,
    manifest: Path | None = None,
    one_image: bool = False,
    defer_finder: bool = False,
) -> Iterator[dict[str, "Endpoint"]]:
    """A way to each role that has an address. `manifest` is that of a job that may have begun."""
    from lookhere.client.channels import Endpoint

    given = {
        role: Endpoint.of(at, chosen_token(arguments), arguments.tls_ca or arguments.tls, role)
        for role in map(_host_of, roles)
        if (at := getattr(arguments, role))
    }
    local = [role for role in roles if _host_of(role) not in given]
    recorded = {}
    if manifest:
        from lookhere_eval.jobs.resuming import recorded_precisions

        recorded = recorded_precisions(manifest)
    if FINDER in local and recorded and FINDER not in recorded:  # it began with --finder none
        local.remove(FINDER)
    if SEGMENTER in local and manifest and not arguments.segmenter:
        arguments.segmenter = _segmenter_to_resume(manifest)
    if NAMER in local and not (NAMER in recorded if recorded else _may_name(arguments, local)):
        local.remove(NAMER)
    refuse_ignored_flags(arguments, local, given)
    if not given:
        refuse_if_typed(arguments, ("--token", "--token-file"), "no service is reached elsewhere")
    if not local:
        yield given
        return
    import secrets

    from lookhere_services.serving.server import serving_in_background

    precisions = recorded if arguments.precision == "auto" else {}
    if one_image:  # rounding the weights to int8 takes longer than it would save
        from lookhere_services.hardware import Hardware

        unrounded = Hardware.choose(arguments.device, arguments.precision).precision
        precisions = dict.fromkeys(set(local) - {NAMER, FINDER}, unrounded)
    # The command bounds its own load, so its private server need not refuse any.
    servicers = servicers_for(arguments, local, 4096, precisions, defer_finder)
    token = secrets.token_hex()
    with serving_in_background(servicers, token) as address:
        yield given | dict.fromkeys(map(_host_of, local), Endpoint(address, token))


def _segmenter_to_resume(manifest: Path) -> str | None:
    """A job that began when another was the default goes on with that one."""
    from lookhere_eval.jobs.resuming import recorded_models

    name = recorded_models(manifest).get(SEGMENTER, {}).get("name")
    return _EARLIER_SEGMENTER if name == _EARLIER_SEGMENTER else None


def _host_of(role: str) -> str:
    return CAPTIONER if role in _HOSTED else role


def _may_name(arguments: argparse.Namespace, roles: Collection[str]) -> bool:
    """Whether a command, by whichever of these flags it has, may need the second look."""
    given = vars(arguments)
    points_nowhere = "regions" in given and not given["regions"] and "question" not in given
    if given.get("skip_second_look"):
        return False
    if given.get("ground"):
        return True
    if points_nowhere:
        return False
    lists_things = SEGMENTER in roles and not given.get("segment")
    has_labels = any(map(given.get, ("labels", "labels_file", "label_images")))
    return lists_things or has_labels or given.get("policy") in (None, "named")


def refuse_ignored_flags(
    arguments: argparse.Namespace, started: Collection[str], reached: Collection[str]
) -> None:
    """`started` are the roles that run in this process, and `reached` those that it calls."""
    for role, flags in _MODEL_FLAGS.items():
        if role in reached:
            refuse_if_typed(
                arguments, flags, f"the {role} at {getattr(arguments, role)} has its own"
            )
        elif role not in started:
            refuse_if_typed(arguments, flags, f"no {role} is needed")
        if role not in reached:
            refuse_if_typed(arguments, [f"--{role}"], f"no {role} is called")
    if CAPTIONER in reached:
        why = f"the captioner at {arguments.captioner} has its own"
        refuse_if_typed(arguments, ("--segmenter", "--nouns", "--finder"), why)
    if SEGMENTER not in started:
        refuse_if_typed(arguments, ["--segmenter"], "nothing is to be outlined")
    if FINDER not in started and arguments.finder != NO_FINDER:
        refuse_if_typed(arguments, ["--finder"], "nothing is to be found by text")
    if NAMER not in started:
        why = "the captioner has its own" if CAPTIONER in reached else "no second look is taken"
        flags = ("--nouns",) if arguments.namer == NO_NAMER else ("--namer", "--nouns")
        refuse_if_typed(arguments, flags, why)
    if not started:
        hardware = "--device", "--precision"
        refuse_if_typed(arguments, (*hardware, *_CACHE_FLAGS), "no service is started here")
    elif arguments.no_store:
        refuse_if_typed(arguments, _CACHE_FLAGS, "--no-store caches nothing")
    if not reached:
        refuse_if_typed(arguments, ("--tls", "--tls-ca"), "it is for reaching a service elsewhere")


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
    defer_finder: bool = False,
) -> list["ServicerFactory"]:
    _import_nltk_alone()
    from lookhere_services.registry import load_servicers
    from lookhere_services.serving.cache import CacheOptions

    flags = {CAPTIONER: "model", VQA: "vqa_model"}
    models = {role: getattr(arguments, flags.get(role, role)) for role in roles}
    cache = CacheOptions(
        arguments.redis, arguments.cache_mb, arguments.cache_ttl, arguments.no_store
    )
    hardware = arguments.device, arguments.precision
    nouns = arguments.nouns
    if arguments.namer == NO_NAMER and "--nouns" not in arguments.typed:
        nouns = None  # from a variable, which several commands may share
    # A model that the user names is loaded at once, so that a mistake shows now.
    later = defer_finder and not arguments.finder
    return load_servicers(
        models, *hardware, cache, max_queue, arguments.adapter, precisions, nouns, later
    )


def _import_nltk_alone() -> None:
    """Only its stemmer is used, but it imports most of SciPy if it can, which takes a second."""
    if "scipy" not in sys.modules:
        sys.modules["scipy"] = None  # type: ignore[assignment]
        try:
            import nltk  # noqa: F401
        finally:
            del sys.modules["scipy"]
