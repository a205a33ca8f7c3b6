"""The image that a command reads, and the picture that it may write."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from lookhere.errors import InvalidInput

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = {"png": "PNG", "jpg": "JPEG", "jpeg": "JPEG", "webp": "WEBP"}
_SUFFIXES = tuple(f".{name}" for name in _FORMATS)


def add_argument(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("--overlay", type=_picture_path, metavar="FILE.png", help=help)


def read(arguments: argparse.Namespace) -> tuple[bytes, "Image", tuple[int, int]]:
    """The file, a copy to draw on, and its upright size. Bad input fails before a model loads."""
    from lookhere.images import image_size, load_image, read_image_file
    from lookhere.stored.outputs import Output

    data = read_image_file(arguments.image)
    try:
        photo, size = load_image(data, enough=512), image_size(data)
    except InvalidInput as error:
        raise type(error)("image", f"{arguments.image} {error.problem}") from error
    if arguments.overlay:  # it must not replace a photo, or any file that the command reads
        given = [value for name, value in vars(arguments).items() if name != "overlay"]
        Output(arguments.overlay, "overlay", _paths_in(given), field="overlay").check()
    return data, photo, size


def _paths_in(value: object) -> list[Path]:
    if isinstance(value, list | tuple):
        return [path for item in value for path in _paths_in(item)]
    return [value] if isinstance(value, Path) else []


def save(picture: "Image", path: Path) -> None:
    from lookhere.stored.outputs import Output

    with Output(path, "overlay", field="overlay").writing() as draft:
        picture.save(draft, _FORMATS[path.name.rpartition(".")[2].lower()])


def _picture_path(text: str) -> Path:
    if not text.lower().endswith(_SUFFIXES):
        raise argparse.ArgumentTypeError(f"{text!r} must end in one of {', '.join(_SUFFIXES)}")
    return Path(text)
