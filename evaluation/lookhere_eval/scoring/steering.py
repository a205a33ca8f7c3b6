"""What the default experiment adds: naming against controls, and the price of control."""

from collections.abc import Mapping
from functools import lru_cache

from lookhere.scores.fluency import Corpus, References, bleu
from lookhere.scores.vqa_accuracy import accuracy
from lookhere.text import words
from lookhere_eval.journal import Manifest, Record
from lookhere_eval.records import (
    CROP,
    CROP_MARGIN,
    STEERED,
    UNFORCED,
    UNIFORM,
    WITHOUT_NAMER,
    ImageRecords,
)
from lookhere_eval.scoring.mentions import Mentions, repeats
from lookhere_eval.scoring.study import accepted_entries, holds_entry, overlaps
from lookhere_eval.scoring.subjects import Subjects
from lookhere_eval.scoring.tally import Key, Statistic, Tally

# Controls that are another item's or policy's steered caption, and so no condition of a record.
OTHER, BASELINE, UNZOOMED = "other-map", "baseline", "unzoomed"
NO_NAMER = WITHOUT_NAMER[STEERED]

_BLEU = Statistic("score", lambda sums: 100 * bleu(sums))
_CIDER = Statistic("score", lambda sums: 100 * sums[..., 0] / sums[..., -1])


class NamedAnywhere:
    """The looser measure. A caption whose subject is the thing always meets it."""

    def __init__(self, manifest: Manifest) -> None:
        self._mentions = Mentions(manifest["categories"], manifest["synonyms"])
        self._subjects = Subjects(manifest["categories"], manifest["synonyms"])

    def __call__(self, text: str, category: str) -> bool:
        return self._mentions.names(text, category) or self._subjects.judge(text, category)[0]


class SteeringScorer:
    """Figures are filed under ("steering", group, measure, condition).

    ("paired", ...) holds steered minus a control, over the items that have both.
    """

    def __init__(self, manifest: Manifest, corpus: Corpus) -> None:
        self._settings = manifest["settings"]
        self._mentions = Mentions(manifest["categories"], manifest["synonyms"])
        self._names = NamedAnywhere(manifest)
        self._is_partly_labelled = manifest["partly_labelled"]
        self._corpus = corpus

    def __call__(self, image: ImageRecords, tally: Tally) -> None:
        if image.caption(UNFORCED) is None:
            return
        facts = image.image | ({"categories": None} if self._is_partly_labelled else {})
        price = _Price(facts, self._mentions, self._corpus, tally)
        for box in image.by_kind["box"]:
            captions = captions_of(image, self._settings, box)
            if STEERED in captions:
                self._box(box, captions, price, tally)
            if box["large"] and not self._settings["brief"]:
                self._sweep(image, box, price, tally)
        for question in image.by_kind["question"]:
            self._question(image, question, price, tally)

    def _box(self, box: Record, captions: dict[str, Record], price: "_Price", tally: Tally) -> None:
        group, category = "large" if box["large"] else "small", box["category"]
        exact_name = accepted_entries(category, {}, 1)
        named = {c: self._names(each["text"], category) for c, each in captions.items()}
        exact = {
            c: holds_entry(set(words(each["text"])), exact_name) for c, each in captions.items()
        }
        compare(tally, (group, "names"), named)
        if not named[UNFORCED]:
            compare(tally, (group, "names_new"), named)
        if not exact[UNFORCED]:
            compare(tally, (group, "exact_new"), exact)
        price.compare(group, captions)
        price.compare("boxes", captions)
        price.count_objects(captions[STEERED]["text"])

    def _sweep(self, image: ImageRecords, box: Record, price: "_Price", tally: Tally) -> None:
        for policy in self._settings["box_policies"]:
            if caption := image.caption(STEERED, policy, box["id"]):
                named = self._names(caption["text"], box["category"])
                tally.rate(("strength", "names", policy), named)
                price.add(("strength",), policy, caption)

    def _question(
        self, image: ImageRecords, question: Record, price: "_Price", tally: Tally
    ) -> None:
        for source, share in question.get("on_object", {}).items():
            tally.rate(("attention_on_object", source), share)
        if question["answer"] is None:
            return
        kind = question["answer_type"]
        score = accuracy(question["prediction"], question["answer"], question["answers"])
        tally.rate(("vqa", "accuracy", "all"), score)
        tally.rate(("vqa", "accuracy", kind), score)
        captions = captions_of(image, self._settings, question, self._settings["levels"][-1])
        if STEERED not in captions:
            return
        holds = {
            condition: overlaps(each["text"], question["text"], question["answer"])["answer"]
            for condition, each in captions.items()
        }
        compare(tally, (f"questions:{kind}", "answer"), holds)
        if kind == "other":
            price.compare("questions:other", captions)
            price.count_objects(captions[STEERED]["text"])
        if kind == "other" and question["question_type"]:
            for condition in (UNFORCED, STEERED):
                key = ("question_types", question["question_type"], condition)
                tally.count(key, holds[condition], 1)


class _Price:
    """Repeats, made-up objects and likeness to the human captions, within one image."""

    def __init__(self, image: Record, mentions: Mentions, corpus: Corpus, tally: Tally) -> None:
        texts = image["references"]
        self._tally = tally
        self._mentions = mentions
        self._has_cider = corpus.defines_cider
        self._references = References(texts, corpus) if texts else None
        # As in CHAIR, an object is there if it has a box or a person mentioned it.
        self._present = None
        if image["categories"] is not None:
            self._present = set(image["categories"]).union(*map(mentions.objects, texts))
        self._measured = lru_cache(maxsize=None)(self._measure)

    def compare(self, group: str, captions: Mapping[str, Record]) -> None:
        for condition, caption in captions.items():
            self.add(("steering", group), condition, caption)
        for measure in ("repeats", "chair_captions"):
            measured = {c: self._measured(each["text"]) for c, each in captions.items()}
            if measure in measured[STEERED][0]:
                hits = {condition: each[0][measure][0] for condition, each in measured.items()}
                _pair(self._tally, (group, measure), hits)

    def add(self, prefix: Key, column: str, caption: Record) -> None:
        rates, scores = self._measured(caption["text"])
        for measure, (hits, of) in {**rates, "cut_off": (caption["cut_off"], 1)}.items():
            self._tally.rate((*prefix, measure, column), hits, of)
        for measure, (statistic, sums) in scores.items():
            self._tally.add((*prefix, measure, column), statistic, [*sums, 1])

    def count_objects(self, text: str) -> None:
        if self._present is not None:
            absent = self._mentions.absent(text, self._present)
            for name in self._mentions.objects(text):
                self._tally.count(("absent_objects", name), name in absent, 1)

    def _measure(
        self, text: str
    ) -> tuple[dict[str, tuple[int, int]], dict[str, tuple[Statistic, list[float]]]]:
        rates = {"repeats": (int(repeats(text)), 1)}
        if self._present is not None:
            absent = len(self._mentions.absent(text, self._present))
            rates["chair_objects"] = absent, len(self._mentions.objects(text))
            rates["chair_captions"] = int(absent > 0), 1
        scores: dict[str, tuple[Statistic, list[float]]] = {}
        if self._references:
            scores["bleu4"] = _BLEU, list(self._references.bleu_counts(text))
            if self._has_cider:
                scores["cider"] = _CIDER, [self._references.cider(text)]
        return rates, scores


def captions_of(
    image: ImageRecords,
    settings: Manifest,
    item: Record,
    level: str | None = None,
    kind: str = STEERED,
) -> dict[str, Record]:
    """A box's or question's caption, under STEERED, and those of its controls that were made."""
    policy, other = settings["policy"], item.get("other_id")
    baseline = settings["baseline"]
    found = {
        UNFORCED: image.caption(UNFORCED),
        UNIFORM: image.caption(UNIFORM, policy),
        OTHER: None if other is None else image.caption(kind, policy, other, level),
        CROP: image.caption(CROP, None, item["id"], level),
        CROP_MARGIN: image.caption(CROP_MARGIN, None, item["id"], level),
        BASELINE: image.caption(kind, baseline, item["id"], level) if baseline else None,
        NO_NAMER: image.caption(WITHOUT_NAMER.get(kind, ""), policy, item["id"], level),
        STEERED: image.caption(kind, policy, item["id"], level),
    }
    return {condition: record for condition, record in found.items() if record}


def compare(tally: Tally, key: Key, hits: Mapping[str, int]) -> None:
    for condition, hit in hits.items():
        tally.rate(("steering", *key, condition), hit)
    _pair(tally, key, hits)


def _pair(tally: Tally, key: Key, hits: Mapping[str, int]) -> None:
    for condition, hit in hits.items():
        if condition != STEERED:
            tally.rate(("paired", *key, condition), hits[STEERED] - hit)
