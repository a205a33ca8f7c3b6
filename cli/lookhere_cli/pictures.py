"""The image that a command reads, and the picture that it may write."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from lookhere.errors import InvalidInput

if TYPE_CHECKING:
    from PIL.Image import Image

_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


def add_argument(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("--overlay", type=_picture_path, metavar="FILE.png", help=help)


def read(path: Path) -> tuple[bytes, "Image", tuple[int, int]]:
    """The file, a copy to draw on, and its upright size. A bad file fails before a model loads."""
    from lookhere.images import image_size, load_image, read_image_file

    data = read_image_file(path)
    try:
        return data, load_image(data, enough=512), image_size(data)
    except InvalidInput as error:
        raise type(error)("image", f"{path} {error.problem}") from error


def save(picture: "Image", path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path)
    except OSError as error:
        raise InvalidInput("overlay", f"cannot write {path}: {error.strerror}") from error


def _picture_path(text: str) -> Path:
    if not text.lower().endswith(_SUFFIXES):
        raise argparse.ArgumentTypeError(f"{text!r} must end in one of {', '.join(_SUFFIXES)}")
    return Path(text)
