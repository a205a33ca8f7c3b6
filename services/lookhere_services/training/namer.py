"""Fitting the naming adapter to labelled regions, with BLIP frozen."""

import logging
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from lookhere.datasets import Annotation, Dataset, Sample
from lookhere.datasets.coco import segmentation_mask
from lookhere.datasets.samples import log_left_out
from lookhere.errors import InvalidInput, attempt
from lookhere.images import ImageKey, image_size
from lookhere.regions import Box, Mask, Point, Size
from lookhere.stored.files import open_alone, write_atomically
from lookhere_services.decoding.rows import Tokens
from lookhere_services.model import Features
from lookhere_services.models.blip.adapter import FILE, Focus
from lookhere_services.models.blip.captioner import BlipCaptioner
from lookhere_services.models.blip.memory import ImageMemory
from lookhere_services.models.blip.naming import LONGEST_NAME, Namer
from lookhere_services.serving.cache import from_bytes, to_bytes

logger = logging.getLogger(__name__)

_REGIONS_AN_IMAGE = 12
_HELD_BACK = 0.12  # of the images, to fit the confidence on
_POINT_SIDE = 0.1  # of the image's; a point stands only for a thing at least this large
_JITTER = 0.05  # of its size, by which each edge of a box may move
_DETECTED_WEIGHT = 0.5
_POINTS, _MASKS = 0.3, 0.25  # the share of regions shown so, where they can be
# Plain cross-entropy pushes down every word that is not a class, and so closes the vocabulary.
# Most of the loss is therefore renormalised over the classes, which leaves other words alone.
_OPEN_SHARE = 0.25
_LEAST_TO_CALIBRATE = 30


@dataclass(frozen=True)
class NamerSettings:
    epochs: int = 4
    batch_size: int = 3  # images
    learning_rate: float = 0.003
    seed: int = 0
    from_scratch: bool = False  # rather than from the adapter that the model has


@dataclass(frozen=True)
class _Region:
    annotation: Annotation
    box: Box
    names: tuple[Tokens, ...]  # any of them is right

    @property
    def is_detected(self) -> bool:
        """A label with a score is a detector's, and less to be trusted."""
        return "score" in self.annotation.extra

    def holds(self, other: "_Region") -> bool:
        (x, y, width, height), inner = self.box.xywh, other.box
        across, down = inner.x + inner.width / 2 - x, inner.y + inner.height / 2 - y
        return (
            0 < across < width and 0 < down < height and inner.width * inner.height < width * height
        )


@dataclass(frozen=True)
class _Photo:
    features: Path
    regions: list[_Region]


@contextmanager
def adapter_folder(out: Path, overwrite: bool) -> Iterator[None]:
    """Hold `out` while an adapter is trained into it. One that is there stays unless asked."""
    with open_alone(out / ".lock"):
        if (out / FILE).exists() and not overwrite:
            raise InvalidInput(
                "out", f"{out} already holds an adapter; use another folder, or --overwrite"
            )
        yield


def train_namer(
    model: BlipCaptioner,
    datasets: Sequence[Dataset],
    settings: NamerSettings,
    out: Path,
    features: Path,
    limit: int | None = None,
) -> dict[str, float]:
    """Write the adapter to `out`; returns its scores on the images that were held back."""
    torch.manual_seed(settings.seed)
    chance = random.Random(settings.seed)
    namer = model.new_namer() if settings.from_scratch or not model.namer else model.namer
    photos = [p for each in datasets for p in _photos(model, namer, each, features, limit)]
    if len(photos) < 2:
        raise InvalidInput("data", "needs at least two images with labelled regions")
    chance.shuffle(photos)
    held = math.ceil(_HELD_BACK * len(photos))
    _fit(model, namer, photos[held:], settings, chance)
    with torch.no_grad():
        evidence, right = _judged(model, namer, photos[:held], chance)
    _calibrate(namer, evidence, right, is_new=namer is not model.namer)
    names = {region.annotation.category for photo in photos for region in photo.regions}
    regions = sum(len(photo.regions) for photo in photos)
    counts = {"images": len(photos), "regions": regions, "classes": len(names)}
    namer.adapter.save(out, {"settings": asdict(settings), **counts})
    return {"regions": len(right), "named right (%)": 100 * float(right.mean())}


def _photos(
    model: BlipCaptioner, namer: Namer, dataset: Dataset, store: Path, limit: int | None
) -> Iterator[_Photo]:
    names = _class_names(namer, dataset.categories, dataset.synonyms)
    problems = []
    log_left_out(dataset.samples[:limit])
    for sample in tqdm(dataset.samples[:limit], "features", unit="image", smoothing=0):
        usable = [a for a in sample.annotations if not (a.is_crowd or a.is_ignored)]
        labelled = [a for a in usable if a.category in names]
        stored = attempt(_stored_features, model, sample, store) if labelled else None
        if isinstance(stored, InvalidInput):
            problems += [f"image {sample.id!r}: {stored}"] * len(labelled)
        elif stored:
            path, size = stored
            regions = []
            for annotation in labelled:
                try:
                    box = annotation.box().clipped(size)
                    regions.append(_Region(annotation, box, names[annotation.category]))
                except InvalidInput as error:
                    problems.append(f"region {annotation.id!r} of image {sample.id!r}: {error}")
            if regions:
                yield _Photo(path, regions)
    if problems:
        logger.warning("%d regions are left out, such as %s", len(problems), problems[0])


def _class_names(
    namer: Namer, categories: Sequence[str], synonyms: Mapping[str, Sequence[str]]
) -> dict[str | None, tuple[Tokens, ...]]:
    """A class is called by its synonyms if it has any, and else by its own name."""
    names: dict[str | None, tuple[Tokens, ...]] = {}
    for category in categories:
        spelled = (" ".join(_words(each)) for each in synonyms.get(category) or [category])
        tokens = (attempt(namer.tokens, each) for each in spelled)
        usable = [t for t in tokens if isinstance(t, tuple) and 0 < len(t) <= LONGEST_NAME]
        if usable:
            names[category] = tuple(usable)
        else:
            logger.warning("the class %r is left out: it is not a short name in words", category)
    return names


def _words(name: str) -> list[str]:
    """Class names come as "Traffic_light" and "t-shirt"; a name is made of letters alone."""
    return "".join(each if each.isalpha() else " " for each in name).split()


@torch.no_grad()
def _stored_features(model: BlipCaptioner, sample: Sample, store: Path) -> tuple[Path, Size]:
    data = sample.read()
    if sample.size not in (None, size := image_size(data)):
        raise InvalidInput("image", f"is {size[0]} x {size[1]}, not the size in its record")
    path = store / f"{model.identity.fingerprint}:{ImageKey.of(data).digest}".replace(":", "-")
    if not (path.exists() and from_bytes(path.read_bytes(), None)):
        [values] = model.encoder.encode([model.encoder.prepare(data)])
        write_atomically(path, to_bytes(Features(values, size)))
    return path, size


def _focuses(
    model: BlipCaptioner, photo: _Photo, regions: Sequence[_Region], chance: random.Random
) -> list[Focus]:
    if not (features := from_bytes(photo.features.read_bytes(), None)):
        raise InvalidInput("features", f"{photo.features} is damaged; run again to make it anew")
    image = ImageMemory(features, model.stack)
    return [Focus.on(_shown(r, photo, image.size, chance), image, model.grid) for r in regions]


def _shown(region: _Region, photo: _Photo, size: Size, chance: random.Random) -> Box | Point | Mask:
    """The region as one of the ways in which users point."""
    x, y, width, height = region.box.xywh
    outline = region.annotation.segmentation
    mask = attempt(segmentation_mask, outline, size) if outline else None
    # A point on a shirt means its wearer.
    is_part = region.is_detected and any(
        r.holds(region) for r in photo.regions if not r.is_detected
    )
    is_large = min(width / size[0], height / size[1]) >= _POINT_SIDE
    if is_large and not is_part and chance.random() < _POINTS:
        if isinstance(mask, Mask):
            down, across = (pixels := mask.to_array()).nonzero()
            at = chance.randrange(len(down))
            shares = (across[at] + 0.5) / pixels.shape[1], (down[at] + 0.5) / pixels.shape[0]
            return Point(shares[0] * size[0], shares[1] * size[1])
        return Point(
            x + width * chance.uniform(0.35, 0.65), y + height * chance.uniform(0.35, 0.65)
        )
    if isinstance(mask, Mask) and chance.random() < _MASKS:
        return mask
    left, top, right, bottom = (chance.uniform(-_JITTER, _JITTER) for _ in range(4))
    return Box(
        x + left * width, y + top * height, width * (1 - left + right), height * (1 - top + bottom)
    )


def _drawn(photo: _Photo, chance: random.Random) -> list[_Region]:
    """Classes take turns, so that a crowd or a shelf of books does not fill the step."""
    seen: dict[str | None, int] = {}
    turns = []
    for region in chance.sample(photo.regions, len(photo.regions)):
        turn = seen[region.annotation.category] = seen.get(region.annotation.category, 0) + 1
        turns.append((turn, region))
    ordered = sorted(turns, key=lambda pair: pair[0])[:_REGIONS_AN_IMAGE]
    return [region for turn, region in ordered if turn <= (2 if region.is_detected else 4)]


def _fit(
    model: BlipCaptioner,
    namer: Namer,
    photos: list[_Photo],
    settings: NamerSettings,
    chance: random.Random,
) -> None:
    starts = sorted({name[0] for photo in photos for r in photo.regions for name in r.names})
    steps = math.ceil(len(photos) / settings.batch_size)
    adapter, rate = namer.adapter, settings.learning_rate
    # These are few, and each must move far.
    fast = [adapter.gains, adapter.own]
    rest = [p for p in adapter.parameters() if all(p is not each for each in fast)]
    optimiser = torch.optim.AdamW([{"params": rest}, {"params": fast}], rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [rate, 4 * rate], total_steps=settings.epochs * steps + 20, pct_start=0.1
    )
    for epoch in range(1, settings.epochs + 1):
        chance.shuffle(photos)
        total = 0.0
        for step in tqdm(range(steps), f"epoch {epoch}", smoothing=0):
            focuses, names, weights = [], [], []
            for photo in photos[step * settings.batch_size :][: settings.batch_size]:
                regions = _drawn(photo, chance)
                focuses += _focuses(model, photo, regions, chance)
                names += [chance.sample(each.names, len(each.names)) for each in regions]
                weights += [_DETECTED_WEIGHT if each.is_detected else 1 for each in regions]
            optimiser.zero_grad()
            for part in _by_length(names):
                losses = _losses(
                    model, namer, [focuses[i] for i in part], [names[i] for i in part], starts
                )
                loss = losses @ losses.new_tensor([weights[i] for i in part]) / sum(weights)
                loss.backward()
                total += loss.item()
            torch.nn.utils.clip_grad_norm_(adapter.parameters(), 1)
            optimiser.step()
            schedule.step()
        logger.info("epoch %d: loss %.3f", epoch, total / steps)


def _by_length(names: Sequence[Sequence[Tokens]]) -> list[list[int]]:
    """Most names are one token, and padding them to the longest would waste a third of the time."""
    parts = ([at for at, each in enumerate(names) if (len(each[0]) > 1) == long] for long in (0, 1))
    return [part for part in parts if part]


def _losses(
    model: BlipCaptioner,
    namer: Namer,
    focuses: Sequence[Focus],
    names: Sequence[Sequence[Tokens]],
    starts: Sequence[int],
) -> Tensor:
    """Any right name may start. The first of each region's is then taught to its end."""
    end, device = model.vocabulary.ends[0], model.stack.words.device
    longest = max(len(each[0]) for each in names)
    taught = [[*each[0], end] + [-1] * (longest - len(each[0])) for each in names]
    tokens = torch.tensor(taught, device=device)
    states = namer.teach(focuses, tokens[:, :-1].clamp(min=0))
    first = model.head(states[:, 0])
    right = torch.stack(
        [
            row[sorted({name[0] for name in each})].logsumexp(0)
            for row, each in zip(first, names, strict=True)
        ]
    )
    opening = (1 - _OPEN_SHARE) * first[:, list(starts)].logsumexp(1) - right
    is_taught = tokens[:, 1:] >= 0
    rest = F.nll_loss(
        model.head(states[:, 1:][is_taught]), tokens[:, 1:][is_taught], reduction="none"
    )
    return opening.index_add(0, is_taught.nonzero()[:, 0], rest)


def _judged(
    model: BlipCaptioner, namer: Namer, photos: Sequence[_Photo], chance: random.Random
) -> tuple[Tensor, Tensor]:
    """Each region's evidence, and whether it was named right."""
    evidence, right = [], []
    for photo in tqdm(photos, "confidence", unit="image", smoothing=0):
        regions = [r for r in photo.regions if not r.is_detected] or photo.regions
        regions = chance.sample(regions, min(len(regions), _REGIONS_AN_IMAGE))
        for region, naming in zip(
            regions, namer(_focuses(model, photo, regions, chance)), strict=True
        ):
            evidence.append(naming.evidence)
            said = namer.tokens(naming.text)
            right.append(float(any(said[-len(name) :] == name for name in region.names)))
    return torch.tensor(evidence), torch.tensor(right)


def _calibrate(namer: Namer, evidence: Tensor, right: Tensor, is_new: bool) -> None:
    """Logistic regression, drawn towards the weights that it starts from."""
    layer = namer.adapter.calibration
    if is_new:  # the name's own probability, pooled with its synonyms'
        with torch.no_grad():
            layer.weight.zero_()[0, 1] = 1
            layer.bias.zero_()
    if len(right) < _LEAST_TO_CALIBRATE:
        logger.warning("only %d regions were held back: the confidence is not fitted", len(right))
        return
    start, right = layer.weight.detach().clone(), right.to(layer.weight)
    optimiser = torch.optim.LBFGS(layer.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = F.binary_cross_entropy(namer.adapter.confidence(evidence), right, reduction="sum")
        total = total + (layer.weight - start).square().sum()
        total.backward()
        return total

    optimiser.step(loss)
