"""What both long jobs check and record about their inputs before any inference."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from lookhere.datasets import Dataset, Sample
from lookhere.errors import InvalidInput
from lookhere.results import ModelInfo
from lookhere_eval.journal import Record


def check_images(samples: Sequence[Sample]) -> list[Sample]:
    """The samples whose image is missing. If that is all of them, the folder is wrong."""
    missing = [sample for sample in samples if sample.file_size is None]
    if missing and len(missing) == len(samples):
        raise InvalidInput(
            "data", f"no image was found, not even {missing[0].path}; name their --image-dir"
        )
    return missing


def manifest(
    format_version: int,
    settings: Mapping[str, Any],
    dataset: Dataset,
    samples: Sequence[Sample],
    models: Mapping[str, ModelInfo],
) -> Record:
    # Sizes stand in for the images' bytes: reading them all would hold up every resume.
    sizes = [sample.file_size for sample in samples]
    described = ("name", "revision", "precision", "device", "grid")
    return {
        "format_version": format_version,
        "lookhere_version": version("lookhere"),
        "settings": dict(settings),
        "data": {
            "images": len(samples),
            "annotations_hash": dataset.digest,
            "images_hash": hashlib.sha256(repr(sizes).encode()).hexdigest(),
        },
        "models": {
            role: {key: value for key, value in asdict(model).items() if key in described}
            for role, model in models.items()
        },
    }
