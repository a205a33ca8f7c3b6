"""Reading a text file as Windows, spreadsheets and scripts save it."""

import codecs
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

from lookhere.errors import InvalidInput
from lookhere.limits import check_limit

logger = logging.getLogger(__name__)
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of every empty file

MAX_SET_BYTES = 4 * 2**30  # a whole set's labels; Open Images' training boxes are over 2 GB
MAX_IMAGE_JSON_BYTES = 128 * 2**20  # one image's labels; labelme embeds the photo
MAX_TEXT_BYTES = 16 * 2**20  # one image's text or XML, or a list of classes
MAX_YAML_BYTES = 2**20  # YAML is slow to parse


def read_bytes(path: Path, limit: int) -> bytes:
    """A file over `limit` is refused unread."""
    try:
        size = path.stat().st_size
        check_limit(str(path), size, limit, "bytes")
        with path.open("rb") as file:
            if size:
                return file.read()
            data = file.read(MAX_TEXT_BYTES + 1)  # a pipe or a device has no size, and may not end
    except OSError as error:
        raise InvalidInput(str(path), f"cannot be read: {error.strerror}") from error
    check_limit(str(path), len(data), min(limit, MAX_TEXT_BYTES), "bytes")
    return data


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> tuple[str, str]:
    """The text and the file's SHA-256. Unicode; else Windows-1252, as Excel saves it."""
    from bs4 import UnicodeDammit  # here, since the client's own install lacks it

    data = read_bytes(path, limit)
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    if not str(decoded.original_encoding).startswith("utf"):
        message = "%s is not UTF-8, and is read as %s; if letters come out wrong, save it as UTF-8"
        logger.warning(message, path, decoded.original_encoding)
    return decoded.unicode_markup or "", hashlib.sha256(data).hexdigest()


def read_editable(path: Path) -> tuple[str, Callable[[str], bytes]]:
    """The text, and what turns an edit of it into bytes of the same encoding and order mark."""
    from bs4 import UnicodeDammit

    data = read_bytes(path, MAX_SET_BYTES)
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    encoding = decoded.original_encoding or "utf-8"
    marks = (
        codecs.BOM_UTF32_LE,
        codecs.BOM_UTF32_BE,
        codecs.BOM_UTF8,
        codecs.BOM_LE,
        codecs.BOM_BE,
    )
    mark = next(filter(data.startswith, marks), b"")

    def encode(text: str) -> bytes:
        try:
            return mark + text.encode(encoding)
        except UnicodeEncodeError as error:
            problem = f"is {encoding}, which has no {text[error.start]!r}; save it as UTF-8"
            raise InvalidInput(str(path), problem) from error

    return decoded.unicode_markup or "", encode
