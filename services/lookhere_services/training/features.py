"""Image features, extracted once into a memory-mapped file that need not fit in memory."""

import hashlib
import logging
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from lookhere.datasets import Sample
from lookhere.errors import InvalidInput, attempt
from lookhere.stored.files import replacing
from lookhere_services.models.study.encoder import ImageEncoder

logger = logging.getLogger(__name__)

_PENDING, _STORED = range(2)
_FLUSH_EVERY = 32  # batches


@dataclass(frozen=True)
class Split:
    """Samples, and the row of each in a store of float16 (images, cells, channels)."""

    samples: Sequence[Sample]
    rows: Sequence[int]
    store: np.ndarray

    def features(self, positions: Sequence[int]) -> Tensor:
        return torch.from_numpy(self.store[[self.rows[position] for position in positions]])

    def part(self, positions: Sequence[int]) -> "Split":
        samples, rows = ([each[at] for at in positions] for each in (self.samples, self.rows))
        return Split(samples, rows, self.store)  # type: ignore[arg-type]

    def shuffled(self) -> "Split":
        """Each sample with another's image: what a model scores by language alone."""
        order = np.random.default_rng(0).permutation(len(self.rows))
        rows = np.empty_like(order)
        rows[order] = np.array(self.rows)[np.roll(order, 1)]
        return Split(self.samples, rows.tolist(), self.store)


def extract(samples: Sequence[Sample], encoder: ImageEncoder, folder: Path) -> Split:
    """The samples whose image can be read. It goes on from where an earlier call was stopped."""
    stem = folder / _digest(samples, encoder)
    shape = (len(samples), int(np.prod(encoder.spec.grid)), encoder.spec.channels)
    store = _opened(stem.with_suffix(".features.npy"), shape, np.float16)
    status = _opened(stem.with_suffix(".status.npy"), shape[:1], np.uint8)
    pending = np.flatnonzero(status == _PENDING).tolist()
    size = 16 if encoder.hardware.is_gpu else 2  # VGG takes 100 MB an image in its first layers
    batches = [pending[at : at + size] for at in range(0, len(pending), size)]

    def prepare(row: int) -> Tensor | InvalidInput:
        return attempt(lambda: encoder.prepare(samples[row].read()))

    unflushed, problems = [], []
    progress = tqdm(desc="Features", total=len(pending), unit="image", disable=not pending)
    with ThreadPoolExecutor(torch.get_num_threads()) as threads, progress:
        for number, batch in enumerate(batches, 1):
            loaded = dict(zip(batch, threads.map(prepare, batch), strict=True))
            good = {row: pixels for row, pixels in loaded.items() if isinstance(pixels, Tensor)}
            problems += [f"{samples[row].path} ({loaded[row]})" for row in loaded.keys() - good]
            if good:
                store[list(good)] = encoder(list(good.values())).numpy()
            unflushed += list(good)
            if number % _FLUSH_EVERY == 0 or number == len(batches):
                store.flush()  # first, so that no row is marked before it is on the disk
                status[unflushed], unflushed = _STORED, []
                status.flush()
            progress.update(len(batch))
    stored = np.flatnonzero(status == _STORED).tolist()
    if not stored:
        raise InvalidInput("data", f"no image can be read, not even {problems[0]}")
    if problems:
        logger.warning("%d images are left out, such as %s", len(problems), problems[0])
    return Split([samples[row] for row in stored], stored, store)


def _digest(samples: Sequence[Sample], encoder: ImageEncoder) -> str:
    sizes = [(s.path.name, s.file_size) for s in samples]
    digest = hashlib.sha256(repr((sizes, encoder.spec.side, encoder.hardware.precision)).encode())
    for sample in samples:  # uncompressed frames have one size, whatever they show
        if sample.path.suffix.lower() in (".bmp", ".tif", ".tiff", ".ppm") and sample.file_size:
            digest.update(sample.read())
    for tensor in encoder.weights().values():
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:24]


def _opened(path: Path, shape: tuple[int, ...], dtype: type) -> np.memmap:
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # A mapped file that outgrows its disk kills the process with no message.
            needed = int(np.prod(shape)) * np.dtype(dtype).itemsize
            if needed > shutil.disk_usage(path.parent).free:
                raise InvalidInput(
                    "features", f"need {needed / 1e9:.1f} GB in {path.parent}; name another folder"
                )
            with replacing(path, "features") as draft:
                np.lib.format.open_memmap(draft, "w+", dtype, shape).flush()
        return np.lib.format.open_memmap(path, "r+")
    except InvalidInput:
        raise
    except (OSError, ValueError) as error:
        raise InvalidInput("features", f"cannot use {path} ({error})") from error
