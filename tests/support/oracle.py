"""Models that see a made-up photo as it truly is, and labels for it with one fault of each kind."""

from dataclasses import replace

from lookhere import Box, ImageKey, ModelInfo, Receipt, Reply
from lookhere.client.remote import RemoteCaptioner
from lookhere.geometry import iou
from lookhere.results import Alternative, Caption, Found
from tests.support.data import png
from tests.support.labelled import write

CLASSES = ["dog", "cat", "bench"]
# In photos of 64 x 48. The last has nothing.
TRUTH = {
    "a.png": [("dog", [2, 2, 20, 20]), ("cat", [40, 2, 20, 20]), ("dog", [2, 26, 20, 20])],
    "b.png": [("cat", [10, 10, 30, 30])],
    "c.png": [("bench", [4, 4, 50, 40])],
    "d.png": [],
}
PLANTED = TRUTH | {
    "a.png": [
        ("dog", [2, 2, 20, 20]),
        ("dog", [40, 2, 20, 20]),
        ("dog", [2, 26, 20, 20]),
        ("dog", [2, 26, 20, 21]),
        ("bench", [40, 26, 20, 20]),
    ],
    "b.png": [("cat", [26, 12, 30, 30])],
    "c.png": [],
}
_MEANS = {"puppy": "dog"}


def write_planted(folder, kind="yolo"):
    return write(folder, kind, CLASSES, PLANTED)


def install(monkeypatch):
    """Any captioning service then has these models. Gives the list of what it is asked."""
    info, asked = RemoteCaptioner.info, []
    things = {png(number, (64, 48)): own for number, own in enumerate(TRUTH.values())}

    def receipt(image):
        return Receipt(ImageKey.of(image), (64, 48), namer_revision="1")

    def look(image, target):
        if not target.labels:
            return Caption("a photo", 0)
        fits = dict.fromkeys(target.labels, 0.001)
        for name, box in things.get(image, ()):
            for label in (each for each in fits if _MEANS.get(each, each) == name):
                fits[label] += iou(Box(*box), target.thing)
        ranked = sorted(fits, key=lambda label: -fits[label])
        scores = tuple(Alternative(label, fits[label] / sum(fits.values())) for label in ranked)
        label = ranked[0] if fits[ranked[0]] > 0.1 else ""
        return Caption(f"a {label or 'blur'}", 0, label=label, label_scores=scores)

    def caption(self, image, targets):
        asked.append(image)
        return Reply([look(image, target) for target in targets], receipt(image))

    def find(self, image, texts, **_):
        own = things[image]
        found = [Found(t, Box(*box), 0.9) for n, box in own for t in texts if _MEANS.get(t, t) == n]
        return Reply(found, receipt(image))

    def with_models(self):
        abilities = (*(found := info(self)).abilities, "score", "find")
        return replace(found, namer=ModelInfo("namer", "1", (1, 1)), abilities=abilities)

    monkeypatch.setattr(RemoteCaptioner, "info", with_models)
    monkeypatch.setattr(RemoteCaptioner, "finder_info", lambda _: ModelInfo("finder", "1", (1, 1)))
    monkeypatch.setattr(RemoteCaptioner, "caption", caption)
    monkeypatch.setattr(RemoteCaptioner, "find", find)
    return asked
