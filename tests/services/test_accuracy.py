"""A floor under the headline: real weights must go on naming real boxes as well as they do."""

import pytest

from lookhere import Decoding, Target
from lookhere.datasets import DataFiles, load_dataset
from lookhere_eval.jobs.sampling import LARGE, draw_boxes, reaches
from lookhere_eval.scoring.subjects import Subjects
from lookhere_services import load_captioner
from lookhere_services.registry import DEFAULT_CAPTIONER
from tests.support.needs import need_coco, need_weights

IMAGES = 20
ONLY_THE_NAME = Decoding(max_tokens=1, prefix="a")
# Percent. Each is three boxes under what is measured, which leaves room for another CPU's rounding.
FLOORS = {
    ("both models", "large"): 77,
    ("both models", "small"): 71,
    ("captioner alone", "large"): 73,
    ("captioner alone", "small"): 65,
}


@pytest.mark.slow
@pytest.mark.weights
def test_naming_has_not_got_worse():
    dataset = load_dataset(DataFiles(need_coco()))
    need_weights(DEFAULT_CAPTIONER)
    captioner, judge = load_captioner(device="cpu"), Subjects(dataset.categories)
    hits = {key: [] for key in FLOORS}
    for sample in dataset.samples[:IMAGES]:
        asked = []
        for annotation, box in draw_boxes(sample, seed=0):
            size = "large" if reaches(box, LARGE) else "small"
            for namers, skips in (("both models", False), ("captioner alone", True)):
                target = Target(box, decoding=ONLY_THE_NAME, skip_second_look=skips)
                asked.append(((namers, size), annotation.category, target))
        captions = captioner.caption(sample.read(), [each[2] for each in asked]) if asked else []
        for (key, category, _), caption in zip(asked, captions, strict=True):
            _, is_right = judge.judge(f"a {caption.name}", category)
            hits[key].append(is_right)
    measured = {key: 100 * sum(found) / len(found) for key, found in hits.items()}
    print(measured)
    assert all(measured[key] >= floor for key, floor in FLOORS.items()), measured
