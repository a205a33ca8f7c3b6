"""Reading a text file as Windows, spreadsheets and scripts save it."""

import hashlib
import json
import logging
import re
from pathlib import Path

from lookhere.errors import InvalidInput

logger = logging.getLogger(__name__)

# Western text has accents here and there. Runs of them are another script's legacy encoding.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{3}|[\x81\x8d\x8f\x90\x9d]")


def read_text(path: Path) -> tuple[str, str]:
    """The text and the file's SHA-256. UTF-8, -16 or -32; else Windows-1252, as Excel saves it."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InvalidInput(str(path), f"cannot be read: {error.strerror}") from error
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        if error.encoding != "utf-8" or _NOT_WESTERN.search(data):
            raise InvalidInput(
                f"{path}, line {line}", "is not Unicode; save it as UTF-8"
            ) from error
        logger.warning("%s is not UTF-8 (see line %d); reading it as Windows-1252", path, line)
        text = data.decode("cp1252")
    return text, hashlib.sha256(data).hexdigest()
