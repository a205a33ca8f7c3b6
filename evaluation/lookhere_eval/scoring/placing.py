"""Whether listed things, and the phrases of grounded captions, lie on labelled objects."""

from collections.abc import Sequence

from lookhere.geometry import iou
from lookhere.regions import Box
from lookhere_eval.journal import Manifest, Record
from lookhere_eval.records import ImageRecords
from lookhere_eval.scoring.subjects import Subjects
from lookhere_eval.scoring.tally import Tally

_SAME_BOX = 0.5  # IoU
# For the end of a phrase that picks out an outermost thing: its axis, and which way is outwards.
_OUTERMOST = {
    "on the left": (0, -1),
    "on the right": (0, 1),
    "at the top": (1, -1),
    "at the bottom": (1, 1),
}


class PlacingScorer:
    """Figures are filed under ("placing", feature, measure)."""

    def __init__(self, manifest: Manifest) -> None:
        self._categories = manifest["categories"]
        self._subjects = Subjects(self._categories, manifest["synonyms"])
        # Where only some classes are labelled in each image, a right box may have no object.
        self._is_complete = not manifest["partly_labelled"]

    def __call__(self, image: ImageRecords, tally: Tally) -> None:
        objects = [each for record in image.by_kind["objects"] for each in record["objects"]]
        for record in image.by_kind["described"]:
            self._described(record["things"], objects, tally)
        for record in image.by_kind["grounded"]:
            if self._is_complete:
                self._grounded(record, objects, tally)
            if "unique" in record:
                self._told_apart(record, objects, tally)

    def _names(self, name: str, category: str) -> bool:
        return self._subjects.judge(f"a {name}", category)[0]

    def _is_of_a_class(self, name: str) -> bool:
        return any(self._names(name, category) for category in self._categories)

    def _object_at(self, named: Record, objects: Sequence[Record]) -> Record | None:
        """The object of that name that its box lies on."""
        box = Box(*named["bbox"])
        alike = [each for each in objects if self._names(named["name"], each["category"])]
        best = max(alike, key=lambda each: iou(box, Box(*each["bbox"])), default=None)
        return best if best and iou(box, Box(*best["bbox"])) >= _SAME_BOX else None

    def _described(self, things: Sequence[Record], objects: Sequence[Record], tally: Tally) -> None:
        """An object counts for one thing only, so a thing that is listed twice is once wrong."""
        missed = list(objects)
        for thing in things:
            if found := self._object_at(thing, missed):
                missed.remove(found)
            if self._is_complete and self._is_of_a_class(thing["name"]):
                tally.rate(("placing", "describe", "right"), found is not None)
        for each in objects:
            size = "large" if each["large"] else "small"
            tally.rate(("placing", "describe", size), each not in missed)
        tally.mean(("placing", "describe", "things"), len(things))

    def _grounded(self, record: Record, objects: Sequence[Record], tally: Tally) -> None:
        spans = record.get("spans", [])
        for at, span in enumerate(spans):
            if self._is_of_a_class(span["name"]):
                is_right = self._object_at(span, objects) is not None
                tally.rate(("placing", "ground", "all"), is_right)
                if at or record["id"] is None:  # the first of a box's caption has that box
                    tally.rate(("placing", "ground", "found"), is_right)
        tally.mean(("placing", "ground", "boxes"), len(spans))

    def _told_apart(self, record: Record, objects: Sequence[Record], tally: Tally) -> None:
        tally.rate(("placing", "distinct", "unique"), record["unique"])
        if not (record["unique"] and self._is_complete):
            return
        [own] = [each for each in objects if each["id"] == record["id"]]
        alike = [each for each in objects if each["category"] == own["category"]]
        if (meant := _meant(record["text"][: record["spans"][0]["end"]], alike)) is not None:
            is_named = self._names(record["name"], own["category"])
            tally.rate(("placing", "distinct", "holds"), is_named and meant == [own])


def _meant(phrase: str, alike: Sequence[Record]) -> list[Record] | None:
    """The objects that a phrase fits; None if labels cannot tell, as for a colour."""
    if not phrase.startswith("the "):
        return list(alike)
    if phrase.startswith("the largest ") or phrase.endswith("in the foreground"):
        return [max(alike, key=lambda each: each["bbox"][2] * each["bbox"][3])]
    for ending, (axis, outwards) in _OUTERMOST.items():
        if phrase.endswith(ending):
            reach = [outwards * (each["bbox"][axis] + each["bbox"][axis + 2] / 2) for each in alike]
            return [alike[reach.index(max(reach))]]
    return None
