"""A job's manifest: the settings, data and models that its results were made with.

A target's options are stored as `lookhere.options` declares them. One that is absent is unset.
"""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lookhere.datasets import Dataset, Sample
from lookhere.options import Decoding, OptionGroup, Steering, TargetOptions
from lookhere.results import ModelInfo
from lookhere.targets import Target
from lookhere_eval.journal import Manifest

FORMAT_VERSION = 2
_OF_A_MODEL = ("revision", "precision", "device", "grid")


def new_manifest(
    settings: Mapping[str, Any],
    dataset: Dataset,
    samples: Sequence[Sample],
    models: Mapping[str, ModelInfo],
) -> Manifest:
    by_role = {}
    for role, model in models.items():
        facts = {key: getattr(model, key) for key in _OF_A_MODEL}
        by_role[role] = {"name": public_name(model.name), **facts}
    return {
        "format_version": FORMAT_VERSION,
        "lookhere_version": version("lookhere"),
        "settings": dict(settings),
        "data": {"images": len(samples), "annotations_hash": dataset.digest},
        "models": by_role,
    }


def classes_record(dataset: Dataset) -> dict[str, Any]:
    """So that an export keeps the classes' ids and order, even once the data set is gone."""
    return {
        "kind": dataset.source and str(dataset.source.kind),
        "ids": list(dataset.class_ids.items()),
        "names": dataset.categories,
    }


def public_name(model: str) -> str:
    """A hub's `owner/name` as it is, and a folder without the way to it."""
    is_path = model.startswith(("/", ".", "~")) or model.count("/") > 1
    return Path(model).name if is_path else model


def options_record(like: TargetOptions) -> dict[str, Any]:
    return like.stated() | {"steering": like.steering.stated(), "decoding": like.decoding.stated()}


def recorded_options(settings: Mapping[str, Any]) -> Target:
    """An option that only a later release knows is left out here, and refused on resuming."""

    def known(group: type[OptionGroup], values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: values[name] for name in group.declared() if name in values}

    return Target(
        steering=Steering(**known(Steering, settings.get("steering", {}))),
        decoding=Decoding(**known(Decoding, settings.get("decoding", {}))),
        **known(TargetOptions, settings),
    )
