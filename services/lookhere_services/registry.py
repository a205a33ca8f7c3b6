"""From what a user calls a model to an engine."""

import importlib
import inspect
import os
import re
import sys
from pathlib import Path
from typing import Any

from lookhere.backends import Answerer, Captioner
from lookhere.errors import InvalidInput
from lookhere_services.captioning.blip import BlipCaptioner
from lookhere_services.captioning.engine import CaptionEngine, HostedCaptioner
from lookhere_services.captioning.show_attend_tell import ShowAttendTellCaptioner
from lookhere_services.hardware import Hardware
from lookhere_services.study.checkpoint import DESCRIPTION
from lookhere_services.vqa.blip import BlipAnswerer
from lookhere_services.vqa.engine import AnswerEngine, HostedAnswerer
from lookhere_services.vqa.hiecoatt import HieCoAttAnswerer

DEFAULT_CAPTIONER = "Salesforce/blip-image-captioning-large"
DEFAULT_ANSWERER = "Salesforce/blip-vqa-base"

_IMPORT_PATH = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*")

Model = str | os.PathLike[str] | None


def load_captioner(
    model: Model = None, device: str = "auto", precision: str = "auto"
) -> CaptionEngine:
    """A `Captioner` in this process, for one thread at a time.

    `model` is a Hugging Face name, a folder, or `package.module:Class`.
    """
    name, hardware = os.fspath(model or DEFAULT_CAPTIONER), Hardware.choose(device, precision)
    if backend := _user_backend(name, Captioner, hardware):
        return HostedCaptioner(backend)
    if (folder := Path(name).expanduser()).joinpath(DESCRIPTION).exists():
        return ShowAttendTellCaptioner(folder, hardware)
    return BlipCaptioner(name, hardware)


def load_answerer(
    model: Model = None, device: str = "auto", precision: str = "auto"
) -> AnswerEngine:
    """An `Answerer` in this process; see `load_captioner`."""
    name, hardware = os.fspath(model or DEFAULT_ANSWERER), Hardware.choose(device, precision)
    if backend := _user_backend(name, Answerer, hardware):
        return HostedAnswerer(backend)
    if (folder := Path(name).expanduser()).joinpath(DESCRIPTION).exists():
        return HieCoAttAnswerer(folder, hardware)
    return BlipAnswerer(name, hardware)


def is_import_path(name: str) -> bool:
    return bool(_IMPORT_PATH.fullmatch(name)) and not Path(name).is_dir()


def _user_backend(name: str, protocol: type, hardware: Hardware) -> Any:
    if not is_import_path(name):
        return None
    module, _, attribute = name.partition(":")
    # An installed command does not see the current folder. Last, so that it shadows nothing.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        factory = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise InvalidInput("model", f"cannot import {name}: {error}") from error
    offered = {"device": str(hardware.device), "precision": hardware.precision}
    try:
        signature = inspect.signature(factory)
        arguments = {key: value for key, value in offered.items() if key in signature.parameters}
        signature.bind(**arguments)
    except (TypeError, ValueError) as error:
        raise InvalidInput(
            "model", f"cannot construct {name} with no arguments: {error}"
        ) from error
    backend = factory(**arguments)
    methods = [each for each in vars(protocol) if not each.startswith("_")]
    if missing := [each for each in methods if not callable(getattr(backend, each, None))]:
        raise InvalidInput("model", f"{name} is no {protocol.__name__}: it lacks {missing}")
    return backend
