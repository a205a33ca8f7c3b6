"""Pointing a copy's data.yaml and its lists at the copy, or a trainer would read the original."""

import json
import logging
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import yaml

from lookhere.datasets.text_file import read_editable
from lookhere.datasets.yolo_config import SPLIT_KEYS, Layout, find_place, is_yaml, read_layout
from lookhere.errors import InvalidInput
from lookhere_eval.corrections.copying import Original

logger = logging.getLogger(__name__)


def relocated(original: Original, out: Path) -> dict[Path, bytes]:
    """New content, by place."""
    changed = {}
    for path, place in original.files.items():
        layout = _layout(path)
        if not (layout and layout.places):
            continue
        if away := [split for split in layout.places.values() if not original.holds(split)]:
            logger.warning("%s still leads to %s, which is not copied", out / place, away[0])
        changed[place] = _config(path, place, layout, original)
        for listing in layout.places.values():
            if listing.is_file() and original.holds(listing):
                changed[original.place_of(listing)] = _listing(listing, layout, original, out)
    return changed


def _layout(path: Path) -> Layout | None:
    with suppress(InvalidInput):  # it is another program's, or its paths lead nowhere
        return read_layout(path, None) if is_yaml(path) else None
    return None


def _config(path: Path, place: Path, layout: Layout, original: Original) -> bytes:
    """With no `path`, splits start from the file's own folder. Comments and the rest are kept."""
    text, encode = read_editable(path)
    document = yaml.compose(text, yaml.BaseLoader)
    assert document  # it has splits
    nodes = {key.value: node for key, node in document.value}
    has_root = "path" in nodes and nodes["path"].value not in ("", "null", "~")
    new = {nodes["path"]: ""} if has_root else {}
    for split in (nodes[key] for key in SPLIT_KEYS if key in nodes):
        for node in split.value if isinstance(split, yaml.SequenceNode) else [split]:
            if not (target := layout.places.get(str(node.value))):
                continue
            if original.holds(target):
                target = Path(os.path.relpath(original.place_of(target), place.parent))
            if target != Path(node.value):
                new[node] = target.as_posix()
    for node in sorted(new, key=lambda node: -node.start_mark.index):
        start, end = node.start_mark.index, node.end_mark.index
        anchor = re.match(r"(&\S+\s+)?", text[start:end])
        quoted = json.dumps(new[node], ensure_ascii=False)
        text = text[:start] + (anchor[0] if anchor else "") + quoted + text[end:]
    return encode(text)


def _listing(listing: Path, layout: Layout, original: Original, out: Path) -> bytes:
    """Trainers start ./ from the list's folder, and any other line from wherever they are run."""
    home = original.place_of(listing).parent

    @cache
    def moved(folder: Path, is_from_list: bool) -> str | None:
        """The start of the new lines of that folder's images, unless the old ones still serve."""
        found = find_place(listing.parent if is_from_list else layout.start, folder.as_posix())
        if not found or not original.holds(found):
            return found.as_posix() if found else None
        place = original.place_of(found)
        if place == (home / folder if is_from_list else folder):
            return None
        if place.is_relative_to(home):
            return "/".join((".", *place.relative_to(home).parts))
        return Path(os.path.abspath(out), place).as_posix()  # they would misread ./../

    def rewritten(line: re.Match[str]) -> str:
        written = line[0].replace("\\", "/")
        start = moved(Path(written).parent, written.startswith("./"))
        return f"{start}/{Path(written).name}" if start else line[0]

    text, encode = read_editable(listing)
    return encode(re.sub(r"\S[^\r\n]*", rewritten, text))
