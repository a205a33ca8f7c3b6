"""Which files a copy of a data set has, and where in it each one goes."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from lookhere.datasets import DataFiles, Dataset
from lookhere.datasets.discovery import data_folder
from lookhere.datasets.image_folder import path_within
from lookhere.datasets.yolo_config import is_yaml, read_layout
from lookhere.errors import InvalidInput
from lookhere.stored.outputs import is_output, output_folders


@dataclass(frozen=True)
class Original:
    """`files` gives each file's place in the copy. What lies outside `root` is not copied."""

    root: Path
    files: dict[Path, Path]
    folders: set[Path]  # places too; a split's may be empty

    def place_of(self, path: Path) -> Path:
        if (place := self._place(path)) is None:
            problem = f"{path} lies outside {self.root}; give a folder that holds both as --data"
            raise InvalidInput("data", problem)
        return place

    def holds(self, path: Path) -> bool:
        return self._place(path) is not None

    def placed(self, edited: Mapping[Path, bytes]) -> dict[Path, bytes]:
        """By place. A file that links give several names has its new content under each."""
        by_file = {os.path.realpath(path): content for path, content in edited.items()}
        contents = {}
        for path, place in self.files.items():
            if (real := os.path.realpath(path)) in by_file:
                contents[place] = by_file[real]
        return contents | {self.place_of(path): content for path, content in edited.items()}

    def _place(self, path: Path) -> Path | None:
        is_root = os.path.isdir(path) and path.samefile(self.root)
        return Path() if is_root else path_within(_absolute(path), self.root)


def original_of(given: DataFiles, dataset: Dataset) -> Original:
    """All of a folder; all the splits of a data.yaml; or a file of labels with its photos."""
    assert dataset.source
    data, labels = given.folder, dataset.source.path
    describing = list(dataset.source.class_files.values())
    root = data_folder(data or labels)
    found = list(_tree(data)) if data and data.is_dir() else []
    if data and data.is_file() and is_yaml(data):
        layout = read_layout(data, None)
        root, found = layout.root, [*layout.files, *layout.places.values()]
        found += [path for folder in layout.image_folders or [root] for path in _tree(folder)]
        describing.append(data)
    if not Original(_absolute(root), {}, set()).holds(labels):
        root, found = data_folder(labels), []
    found = [path for path in found if not (is_output(path) or _is_label_cache(path))]
    for sample in (*dataset.samples, *dataset.backgrounds):
        found += [sample.path, sample.label_file or labels]
    original = Original(_absolute(root), {}, set())
    for path in filter(original.holds, dict.fromkeys((*found, *describing))):
        if os.path.isfile(path):
            original.files[_absolute(path)] = original.place_of(path)
        elif os.path.isdir(path):
            original.folders.add(original.place_of(path))
    for path in (each for each in describing if not original.holds(each)):
        if Path(path.name) not in original.files.values():
            original.files[_absolute(path)] = Path(path.name)  # the names of the classes go along
    return original


def _tree(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Its files and folders, under every name that links give them, but never in a circle."""
    real = folder.resolve()
    if any(each.is_relative_to(real) for each in above):
        return
    yield folder
    ours = output_folders(folder)
    for path in sorted(folder.glob("[!.]*")):
        if not os.path.isdir(path):
            yield path
        elif path.name not in ours:
            yield from _tree(path, (*above, real))


def _is_label_cache(path: Path) -> bool:
    """Ultralytics trusts one while its files' paths and sizes stay, as they do in a relabelling."""
    return path.suffix == ".cache"


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))
