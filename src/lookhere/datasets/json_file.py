"""A JSON file of entries, whose errors name the file and the entry."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lookhere.datasets.samples import Id, id_text
from lookhere.datasets.text_file import MAX_SET_BYTES, read_text
from lookhere.errors import InvalidInput
from lookhere.regions import Size


def read_json(path: Path, limit: int = MAX_SET_BYTES) -> tuple[Any, str]:
    """A file's content and its SHA-256."""
    text, digest = read_text(path, limit)
    return parse_json(text, str(path)), digest


def parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(where, f"is not valid JSON: {error}") from error


@dataclass(frozen=True)
class Entry:
    """One object of a JSON list, or one row of a table. `where` names it in errors.

    Such errors may be written into results, so `where` has the file's name and no local path.
    """

    where: str
    fields: dict[str, Any]
    extra: dict[str, Any] = field(default_factory=dict)  # a table's columns that we do not know

    def error(self, problem: str) -> InvalidInput:
        return InvalidInput(self.where, problem)

    def id(self, key: str) -> Id:
        value = self.fields.get(key)
        if value is None:
            raise self.error(f"has no {key!r}")
        if isinstance(value, bool) or not isinstance(value, Id):
            raise self.error(f"needs a number or text as {key!r}, and has {value!r}")
        return value

    def key(self, key: str) -> str:
        return id_text(self.id(key))

    def text(self, key: str) -> str:
        """Numbers count as text: a spreadsheet turns the answer "2" into 2."""
        return self.key(key)

    def optional_text(self, key: str) -> str | None:
        return None if self.fields.get(key) is None else self.text(key)

    def size(self, width_key: str, height_key: str) -> Size | None:
        """An image's size. Tools that do not know it leave it out, or write zero."""
        width, height = self.fields.get(width_key), self.fields.get(height_key)
        if not width or not height:
            return None
        try:
            size = round(float(width)), round(float(height))
        except (TypeError, ValueError, OverflowError):
            raise self.error(f"{width!r} x {height!r} is not a size in pixels") from None
        return size if all(size) else None


class JsonFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.content, self.digest = read_json(path)
        if not isinstance(self.content, dict):
            raise InvalidInput(str(path), "must hold a JSON object, in the COCO or VQA layout")

    def entries(self, key: str, required: bool = True) -> Iterator[Entry]:
        listed = self.content.get(key)
        if listed is None and not required:
            return
        if not isinstance(listed, list):
            raise InvalidInput(str(self.path), f"has no list named {key!r}")
        for index, fields in enumerate(listed):
            where = f"{self.path.name}, {key}[{index}]"
            if not isinstance(fields, dict):
                raise InvalidInput(where, "is not an object")
            yield Entry(where, fields)

    def by_id(self, key: str, id_key: str = "id", required: bool = True) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        for entry in self.entries(key, required):
            if found.setdefault(entry.key(id_key), entry) is not entry:
                raise entry.error(f"{id_key} {entry.id(id_key)!r} is used twice")
        return found
