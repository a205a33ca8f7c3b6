"""Fit how each head of a decoder-only model looks at a box, and store that beside its code."""

import argparse
import json
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import torch
from tqdm import tqdm

from lookhere import Target
from lookhere.datasets import DataFiles, Sample, load_dataset
from lookhere.images import image_size
from lookhere_eval.jobs.sampling import LARGE, draw_boxes, reaches
from lookhere_services.allocator import keep_few_kernels, reuse_freed_memory
from lookhere_services.decoding.rows import Row
from lookhere_services.decoding.search import prefill
from lookhere_services.hardware import Hardware
from lookhere_services.model import Features
from lookhere_services.models.decoder_only.captioner import DecoderOnlyCaptioner
from lookhere_services.models.decoder_only.forcing import ForcedStepper
from lookhere_services.models.decoder_only.heads import HeadFit
from recipes.namer_data import CALLED

_IMAGES_A_STEP = 4
_BOXES_AN_IMAGE = 4
_LEARNING_RATE = 0.15
_OPEN_SHARE = 0.25  # of the loss; the rest is over the classes alone, as for BLIP's adapter

# A box's class, whether it is small, and its row.
_Example = tuple[str, bool, Row[Features]]


def is_varied(sample: Sample) -> bool:
    """Where most boxes are of one class, a model is right wherever it looks."""
    drawn = draw_boxes(sample, 0)
    large = {annotation.category for annotation, box in drawn if reaches(box, LARGE)}
    return len(large) >= 2 and len({annotation.category for annotation, _ in drawn}) >= 3


@torch.no_grad()
def _examples(model: DecoderOnlyCaptioner, sample: Sample) -> list[_Example]:
    data, network = sample.read(), model.encoder
    [values] = network.encode([network.prepare(data)])
    image, steering = Features(values, image_size(data)), model.identity.info.steering
    return [
        (
            str(annotation.category),
            not reaches(box, LARGE),
            model.checked(image, Target(box, steering=steering)).row,
        )
        for annotation, box in draw_boxes(sample, 0)
    ]


def _shown(photos: Sequence[list[_Example]], chance: random.Random) -> Iterator[list[_Example]]:
    """Without end: some of a photo's boxes, one of each class, and large ones first."""
    while True:
        for photo in chance.sample(photos, len(photos)):
            by_class: dict[str, _Example] = {}
            for each in sorted(chance.sample(photo, len(photo)), key=lambda each: each[1]):
                by_class.setdefault(each[0], each)
            yield list(by_class.values())[:_BOXES_AN_IMAGE]


def fit(name: str, hardware: Hardware, samples: Sequence[Sample], steps: int) -> Path:
    model = DecoderOnlyCaptioner(name, hardware, differentiable=True)
    network, words = model.encoder, model.encoder.chat.vocabulary
    photos = [_examples(model, sample) for sample in tqdm(samples, "features")]
    starts = {
        category: sorted({words.spoken("name", n)[0] for n in CALLED.get(category, [category])})
        for category in {each[0] for photo in photos for each in photo}
    }
    any_start = sorted({token for tokens in starts.values() for token in tokens})
    values = torch.zeros(network.layers, 3, network.heads, device=hardware.device)
    heads = HeadFit(photos[0][0][2].prompt, values.requires_grad_())
    optimiser = torch.optim.AdamW([values], weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, _LEARNING_RATE, total_steps=steps + 1, pct_start=0.1
    )
    shown = _shown(photos, random.Random(0))
    for _ in (progress := tqdm(range(steps), "fitting")):
        batch = [each for boxes in islice(shown, _IMAGES_A_STEP) for each in boxes]
        rows = [row for _, _, row in batch]
        chances = prefill(ForcedStepper(network, rows, fit=heads), rows)[2].log_probabilities
        right = [chances[at, starts[each[0]]].logsumexp(0) for at, each in enumerate(batch)]
        loss = ((1 - _OPEN_SHARE) * chances[:, any_start].logsumexp(1) - torch.stack(right)).mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_([values], 1)
        optimiser.step()
        schedule.step()
        progress.set_postfix(loss=loss.item())
    return heads.store(network)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data set with labelled boxes")
    parser.add_argument("--without", type=Path, nargs="*", default=[], help="COCO files to test on")
    parser.add_argument("--images", type=int, default=420)
    parser.add_argument("--steps", type=int, default=210)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-500M-Instruct")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    hardware = Hardware.choose(arguments.device)
    keep_few_kernels(hardware.device.type)
    reuse_freed_memory()
    tested = {
        e["id"] for path in arguments.without for e in json.loads(path.read_bytes())["images"]
    }
    samples = load_dataset(DataFiles(arguments.data)).samples
    chosen = [each for each in samples if each.id not in tested and is_varied(each)]
    print(fit(arguments.model, hardware, chosen[: arguments.images], arguments.steps))


if __name__ == "__main__":
    main()
