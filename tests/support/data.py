"""Small made-up images and data sets."""

import io
import json
from importlib.resources import files

import numpy as np
from PIL import Image

from tests.support.needs import ROOT

_LISTING = """
    and the on in with is what color where this dog dogs cat cats table ball red blue green man
    woman bike sitting running park street two hot yes no giraffe bench kite
"""
WORDS = _LISTING.split()
SIZE = (160, 120)
WORKED = json.loads((ROOT / "tests" / "fixtures" / "worked-examples.json").read_text())


def saved(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def blocks(seed=0, size=SIZE):
    """Random blocks of colour, as a Pillow image."""
    colours = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.NEAREST)


def png(seed=0, size=SIZE):
    return saved(blocks(seed, size))


def turned(image, orientation, format="JPEG", **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(image, format, exif=exif.tobytes(), **options)


def photograph(name):
    return (files("skimage") / "data" / name).read_bytes()


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_dataset(folder, images):
    """Each image has two large boxes, a small one, two captions and two questions."""
    (folder / "images").mkdir(parents=True)
    listing, boxes, captions, questions = [], [], [], []
    for number in range(1, images + 1):
        (folder / "images" / f"{number}.png").write_bytes(png(number))
        listing.append({"id": number, "file_name": f"{number}.png", "width": 160, "height": 120})
        for kind, box in enumerate(([0, 0, 80, 100], [70, 20, 85, 90], [30, 30, 20, 15]), 1):
            boxes.append(
                {"id": 10 * number + kind, "image_id": number, "category_id": kind, "bbox": box}
            )
        animal, colour = ("dog", "cat", "giraffe")[number % 3], ("red", "blue")[number % 2]
        for text in (f"A {colour} {animal} on the table.", f"The {animal} is in a park"):
            captions.append({"id": len(captions), "image_id": number, "caption": text})
        for text, answer in (("What color is the dog?", colour), ("Is this a cat?", "no")):
            ids = {"question_id": 100 + len(questions), "image_id": number}
            questions.append({**ids, "question": text, "multiple_choice_answer": answer})
    names = [{"id": i, "name": name} for i, name in enumerate(("dog", "cat", "sports ball"), 1)]
    instances = {"images": listing, "annotations": boxes, "categories": names}
    write_json(folder / "instances.json", instances)
    write_json(folder / "captions.json", {"images": listing, "annotations": captions})
    write_json(folder / "questions.json", {"questions": questions})
    write_json(folder / "annotations.json", {"annotations": questions})
    return folder
