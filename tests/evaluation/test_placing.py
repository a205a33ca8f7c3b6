"""The measures of describe, --ground and --distinct, on records whose outcome is known."""

from lookhere_eval.records import ImageRecords
from lookhere_eval.scoring.placing import PlacingScorer
from lookhere_eval.scoring.tally import Tally

LEFT, RIGHT, SMALL = [0, 0, 100, 100], [200, 0, 100, 100], [0, 200, 10, 10]
OBJECTS = [
    {"id": 1, "category": "person", "bbox": LEFT, "large": True},
    {"id": 2, "category": "person", "bbox": RIGHT, "large": True},
    {"id": 3, "category": "cup", "bbox": SMALL, "large": False},
]


def figures(feature, *records):
    image, tally = ImageRecords(), Tally()
    for record in ({"kind": "objects", "objects": OBJECTS}, *records):
        image.add(record)
    tally.start_image("1")
    manifest = {"categories": ["person", "cup", "dog"], "synonyms": {}, "partly_labelled": False}
    PlacingScorer(manifest)(image, tally)
    return {key: (f["n"], f["of"]) for key, f in tally.summary()["placing"][feature].items()}


def test_an_object_counts_for_one_thing_with_the_right_name():
    listed = ("man", LEFT), ("person", LEFT), ("dog", RIGHT), ("mug", SMALL), ("lamp", RIGHT)
    things = [{"name": name, "bbox": box} for name, box in listed]
    found = figures("describe", {"kind": "described", "things": things})
    assert found == {"large": (1, 2), "small": (1, 1), "right": (2, 4), "things": (5, 1)}


def grounded(own, text, unique=True, more=()):
    spans = [{"name": "man", "bbox": OBJECTS[own - 1]["bbox"], "end": len(text)}, *more]
    record = {"kind": "grounded", "id": own, "text": text, "name": "man", "spans": spans}
    return record | {"unique": unique}


def test_the_given_box_is_counted_apart_from_those_that_were_found():
    more = [{"name": name, "bbox": SMALL} for name in ("cup", "dog", "hat")]
    found = figures("ground", grounded(1, "a man", more=more))
    assert (found["all"], found["found"]) == ((2, 3), (1, 2))


def test_unique_is_judged_where_labels_can_tell():
    found = figures(
        "distinct",
        *(grounded(1, "the man on the left"), grounded(2, "the man on the left")),
        *(grounded(1, "a man"), grounded(1, "the man in red"), grounded(1, "a man", False)),
    )
    assert found == {"unique": (4, 5), "holds": (1, 3)}
