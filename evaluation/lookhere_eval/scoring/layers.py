"""A sweep of layers: how well a box steers the caption when only some layers are forced."""

from lookhere.indices import format_indices
from lookhere.text import words
from lookhere_eval.journal import Manifest
from lookhere_eval.records import SWEPT, UNFORCED, ImageRecords
from lookhere_eval.scoring.steering import NamedAnywhere
from lookhere_eval.scoring.study import accepted_entries, holds_entry
from lookhere_eval.scoring.tally import Key, Tally

ALONE, ONWARD = "alone", "onward"


def swept_layers(count: int) -> dict[Key, str]:
    """What is forced at each point of the sweep, as `Steering.layers`."""
    points: dict[Key, str] = {}
    for layer in range(count):
        points[ALONE, str(layer)] = str(layer)
        points[ONWARD, str(layer)] = format_indices(range(layer, count))
    return points


class LayerScorer:
    """Figures are filed under ("layers", measure, "alone" or "onward", layer), and
    ("layers", measure, "unforced").
    """

    def __init__(self, manifest: Manifest) -> None:
        self._points = swept_layers(manifest["settings"]["layer_count"])
        self._names = NamedAnywhere(manifest)

    def __call__(self, image: ImageRecords, tally: Tally) -> None:
        swept = {}
        for record in image.by_kind["caption"]:
            if record["condition"] == SWEPT:
                swept[record["id"], record["layers"]] = record["text"]
        for box in image.by_kind["box"]:
            texts = {key: swept.get((box["id"], layers)) for key, layers in self._points.items()}
            texts[UNFORCED,] = image.text(UNFORCED)
            captions = {key: text for key, text in texts.items() if text is not None}
            if len(captions) < len(texts):  # every point of the plot is of the same boxes
                continue
            exact_name = accepted_entries(box["category"], {}, 1)
            for key, text in captions.items():
                tally.rate(("layers", "names", *key), self._names(text, box["category"]))
                tally.rate(("layers", "k1", *key), holds_entry(set(words(text)), exact_name))
