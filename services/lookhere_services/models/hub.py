"""Finding a model's files, in a folder or on Hugging Face."""

import errno
import hashlib
import json
import logging
import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from lookhere.errors import InvalidInput

logger = logging.getLogger(__name__)

_SHA256 = re.compile(r"[0-9a-f]{64}")
_WANTED = ["*.json", "*.jinja", "model*.safetensors", "vocab.txt", "merges.txt"]
# Our fitted files are tied to the digests of these commits, so a name alone means that commit.
PINNED = {
    "Salesforce/blip-image-captioning-large": "353689b859fcf0523410b1806dace5fb46ecdf41",
    "Salesforce/blip-vqa-base": "787b3d35d57e49572baabd22884b3d5a05acf072",
    "HuggingFaceTB/SmolVLM-500M-Instruct": "753c1752602b5e739af7a7fa6947a635051897a3",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
    "facebook/sam-vit-base": "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
}


def locate(name: str) -> Path:
    """The folder of that name, or of the Hugging Face model NAME[@REVISION], fetched if need be."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    from huggingface_hub import model_info, snapshot_download

    if name.startswith((".", "/", "~")):
        raise InvalidInput("model", f"there is no folder {name}")
    repository, _, given = name.partition("@")
    revision = given or PINNED.get(repository, "main")
    fetch = partial(snapshot_download, repository, allow_patterns=_WANTED)
    # A whole copy in the cache is used as it is: a start needs no network, and a model cannot
    # change between a run and its resumption.
    for held in (revision, given or "main"):
        with suppress(OSError, ValueError):
            if _is_whole(cached := Path(fetch(revision=held, local_files_only=True))):
                return cached
    try:
        # This fails at once with no network. Given a commit, the download would retry for 25 s.
        model_info(repository, revision=revision)
        return Path(fetch(revision=revision))
    except Exception as error:  # the hub's errors and its HTTP client's share no base class
        problem = f"{name} is not a folder and could not be fetched from Hugging Face"
        raise InvalidInput("model", f"{problem}: {_cause(error)}") from error


def warn_if_known(name: str, lacking: str) -> None:
    """Call this for a model that has none of our fitted files. Most never had any."""
    if commit := PINNED.get(repository := name.partition("@")[0]):
        logger.warning(
            "This copy of %s is not the one that our files were fitted to, so it lacks %s. "
            "To fetch that one, give the model as %s@%s",
            *(repository, lacking, repository, commit),
        )


def _is_whole(folder: Path) -> bool:
    """The hub checks this too, but only for a copy whose list of files it has kept."""
    weights = {"model.safetensors"}
    if (index := folder / "model.safetensors.index.json").exists():
        weights = set(json.loads(index.read_bytes()).get("weight_map", {}).values()) or weights
    needs = [
        ["preprocessor_config.json", "processor_config.json"],
        *([each] for each in weights),
    ]
    if {"text_config", "vocab_size"} & set(json.loads((folder / "config.json").read_bytes())):
        needs.append(["tokenizer.json", "vocab.txt", "vocab.json"])
    return all(any((folder / each).exists() for each in either) for either in needs)


def _cause(error: BaseException) -> str:
    from huggingface_hub import constants, errors

    if isinstance(error, errors.GatedRepoError):
        return "it is gated; accept its terms there, and set HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        return "it has no such revision"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "there is no such model; for a private one, set HF_TOKEN"
    for code in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
        # By its words, since the hub's native downloader keeps no number.
        if os.strerror(code) in str(error):
            return f"{os.strerror(code)} in {constants.HF_HUB_CACHE}; HF_HOME names another place"
    return f"{type(error).__name__}; check the name and the network, or give a folder"


def read_settings(name: str, path: Path) -> dict[str, Any]:
    """One of the JSON files of the model `name`."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InvalidInput("model", f"{name} has no readable {path.name}") from error


def tensor_names(path: Path) -> list[str]:
    try:
        with safe_open(path, "pt") as file:
            return list(file.keys())
    except (SafetensorError, OSError) as error:
        raise InvalidInput("model", f"{path} is damaged ({error}); fetch it again") from error


def file_digest(path: Path) -> str:
    # The hub's cache names a large file by its SHA-256, which saves reading 2 GB at each start.
    # Only the first link is followed: that name may itself lead on to a shared store.
    stored = path.readlink() if path.is_symlink() else path
    if stored.parent.name == "blobs" and _SHA256.fullmatch(stored.name):
        return stored.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
