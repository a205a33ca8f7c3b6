"""Write the shipped adapter's training set: COCO's boxes, and a detector's for other things.

An adapter that has seen only 80 names calls a hat a man. So OWL-ViT labels the same photographs
with the nouns in things.txt, which come from COCO's captions and were pruned by a model.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torchvision.ops import box_convert, box_iou, nms
from tqdm import tqdm

from lookhere import load_image

DETECTOR = "google/owlvit-base-patch32"
THINGS = Path(__file__).with_name("things.txt").read_text().splitlines()
# What people call a class, where that is not its name in COCO.
CALLED = {
    "person": ["man", "woman", "boy", "girl", "child", "person"],
    "sports ball": ["ball", "tennis ball", "soccer ball"],
    "dining table": ["table"],
    "potted plant": ["plant"],
    "tv": ["television", "monitor"],
    "remote": ["remote", "controller"],
    "cell phone": ["phone", "cell phone"],
    "skis": ["ski"],
    "baseball bat": ["bat"],
    "baseball glove": ["glove"],
    "tennis racket": ["racket"],
    "handbag": ["handbag", "purse"],
    "cup": ["cup", "mug"],
    "couch": ["couch", "sofa"],
    "oven": ["oven", "stove"],
    "airplane": ["airplane", "plane"],
    "bicycle": ["bicycle", "bike"],
    "hair drier": ["hair dryer"],
}
_LEAST_SCORE = 0.14
_LEAST_AREA = 500  # pixels
_SAME_BOX = 0.5  # intersection over union
_MOST_AN_IMAGE = 12


class Detector:
    """`rivals` are names that it may also choose, so as not to force ours on their objects."""

    def __init__(self, rivals: list[str]) -> None:
        self.model: Any = transformers.OwlViTForObjectDetection.from_pretrained(DETECTOR).eval()
        self._pixels = transformers.OwlViTImageProcessorPil.from_pretrained(DETECTOR)
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(DETECTOR)
        texts = [f"a photo of a {name}" for name in (*THINGS, *rivals)]
        text = self.model.owlvit.text_model(**tokenizer(texts, padding=True, return_tensors="pt"))
        self._queries = self.model.owlvit.text_projection(text.pooler_output)[None]

    def look(self, path: Path) -> tuple[Tensor, Tensor]:
        """Each patch's features, and its box as shares of the sides (centre and size)."""
        pixels = self._pixels(load_image(path.read_bytes()), return_tensors="pt").pixel_values
        grid = self.model.image_embedder(pixels)[0]
        return grid.flatten(1, 2)[0], self.model.box_predictor(grid.flatten(1, 2), grid)[0]

    def things(self, path: Path, size: Tensor, known: Tensor) -> list[dict[str, Any]]:
        """COCO records of the things that are not on one of the `known` boxes (corners)."""
        features, boxes = self.look(path)
        logits = self.model.class_predictor(features[None], self._queries)[0][0]
        scores, classes = logits.sigmoid().max(1)
        corners = box_convert(boxes, "cxcywh", "xyxy").clamp(0, 1) * size.repeat(2)
        kept = nms(corners, scores, _SAME_BOX)
        sized = box_convert(corners, "xyxy", "xywh")
        return [
            {"name": THINGS[classes[at]], "bbox": sized[at].tolist(), "score": float(scores[at])}
            for at in kept.tolist()
            if scores[at] >= _LEAST_SCORE
            and classes[at] < len(THINGS)
            and sized[at, 2:].prod() >= _LEAST_AREA
            and not (box_iou(corners[at, None], known) >= _SAME_BOX).any()
        ][:_MOST_AN_IMAGE]


@torch.inference_mode()
def write(data: Path, skip: int, without: Path, out: Path) -> None:
    coco = json.loads((data / "instances.json").read_bytes())
    excluded = {each["id"] for each in json.loads(without.read_bytes())["images"]}
    images = [each for each in coco["images"][skip:] if each["id"] not in excluded]
    detector = Detector([each["name"] for each in coco["categories"]])
    ids = {name: 1000 + number for number, name in enumerate(THINGS)}
    annotations: list[dict[str, Any]] = []
    for image in tqdm(images, unit="image"):
        own = [each for each in coco["annotations"] if each["image_id"] == image["id"]]
        known = box_convert(torch.tensor([each["bbox"] for each in own]), "xywh", "xyxy")
        size = torch.tensor([image["width"], image["height"]])
        found = detector.things(data / "images" / image["file_name"], size, known)
        annotations += own
        annotations += [
            {"id": -number, "image_id": image["id"], "category_id": ids[each.pop("name")], **each}
            for number, each in enumerate(found, len(annotations))
        ]
    categories = [{**c, "synonyms": CALLED.get(c["name"], [])} for c in coco["categories"]]
    categories += [{"id": number, "name": name} for name, number in ids.items()]
    out.mkdir(parents=True)
    (out / "images").symlink_to((data / "images").resolve())
    content = {"images": images, "annotations": annotations, "categories": categories}
    (out / "instances.json").write_text(json.dumps(content))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with instances.json and images/")
    parser.add_argument("--skip", type=int, default=0, help="leave out the first images")
    parser.add_argument("--without", type=Path, required=True, help="and those in this COCO file")
    parser.add_argument("--out", type=Path, required=True)
    write(**vars(parser.parse_args()))
