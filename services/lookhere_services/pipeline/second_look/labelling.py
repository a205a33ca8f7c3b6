"""Choosing among a caller's labels, or none of them. The table's other nouns are the rivals."""

import re
from collections.abc import Sequence

import numpy as np

from lookhere.errors import InvalidInput
from lookhere_services.matching import Embeddings
from lookhere_services.pipeline.second_look.choosing import Candidates
from lookhere_services.pipeline.second_look.lexicon import ATTRIBUTES, Lexicon
from lookhere_services.pipeline.second_look.nouns import Nouns, is_visible, plain, prompt_for
from lookhere_services.pipeline.second_look.sighting import (
    VIEWS,
    Chances,
    Votes,
    log_first,
    log_second,
)
from lookhere_services.pipeline.second_look.weights import Signals, Weights, chance, logit, shares

_SAME_MEANING = 0.5  # the cosine of a label and a noun that it translates, at least
_BROADER_SHARE = 0.3  # of "table" counts for "dining table"


def label_prompts(labels: Sequence[str], nouns: Nouns) -> list[str]:
    """A label that is in the table needs no text tower. Raises `InvalidInput`."""
    prompts = []
    for index, label in enumerate(labels):
        text = plain(label)
        if not is_visible(label):
            raise InvalidInput(f"labels[{index}]", "has no visible character")
        if text in ATTRIBUTES and nouns.find(text) is None:
            prompts.append(prompt_for(f"{text} object"))
        elif (noun := nouns.find(text)) is not None:
            texts = [plain(known) for known in nouns[noun].texts]
            prompts.append(nouns[noun].prompts[texts.index(text) if text in texts else 0])
        else:
            prompts.append(prompt_for(text))  # the English frame helps in any language
    return prompts


class Labels:
    """Each label is tied to the noun that it means, if any, and gets that noun's votes."""

    def __init__(self, labels: Sequence[str], embeddings: Embeddings, lexicon: Lexicon) -> None:
        self._embeddings, self._lexicon, nouns = embeddings, lexicon, lexicon.nouns
        self._directions = lexicon.direction_of(embeddings)
        self._places = {plain(label): at for at, label in enumerate(labels)}
        self._is_new = np.array([nouns.find(label) is None for label in labels])
        meanings = list(map(self._meaning, labels, self._directions))
        # Words such as "open" and "closed" have no rivals among nouns, so one of them must win.
        self.are_things = 2 * meanings.count(None) < len(labels)
        if not self.are_things:  # votes for the few that are nouns would be unfair to the rest
            meanings, self._is_new = [None] * len(labels), np.ones(len(labels), bool)
        # Labels with one meaning, as "red car" and "blue car" have, form a group.
        # The last group is that of the labels that mean no noun. It gets no votes.
        groups = {noun: at for at, noun in enumerate(sorted(set(meanings) - {None}, key=str))}
        self._groups = np.array([groups.get(noun, len(groups)) for noun in meanings])
        links = []  # a group, a noun that counts for it, and how much
        for noun, lineage in enumerate(nouns.lineages):
            links += [(groups[up], noun, 1.0) for up in lineage if up in groups][:1]
        counted = {noun for _, noun, _ in links}
        for meaning, group in groups.items():
            last = None if meaning is None else nouns.find(nouns[meaning].name.split()[-1])
            if last is not None and last not in counted and last in nouns.lineages[meaning or 0]:
                links.append((group, last, _BROADER_SHARE))
        table = np.array(links).reshape(-1, 3)
        self._links = table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2]

    def choose(self, candidates: Candidates, weights: Weights) -> tuple[Chances, float]:
        """Each label's share, and the chance that the thing is of a listed class at all."""
        votes = candidates.votes
        signals = self.with_name(self.signals(votes), candidates.shares_by_noun(weights.name))
        split = shares(signals, weights.label)
        return split, chance(self.listed_signals(votes, signals, split), weights.listed)

    def signals(self, votes: Votes) -> Signals:
        """For the choice among the labels."""
        sighting, lexicon = votes.sighting, self._lexicon
        logits = lexicon.scale * (sighting.seen @ self._embeddings.T).astype(np.float64)
        rivals = np.logaddexp.reduce(lexicon.logits(sighting.seen), axis=1, keepdims=True)
        odds = dict(zip(VIEWS, np.exp(logits - rivals), strict=True))
        within = odds["inside"] / np.bincount(self._groups, odds["inside"])[self._groups]
        signals: Signals = {}
        for view in VIEWS:
            new = odds[view] * self._is_new  # these join the softmax over the nouns
            chances = (self._counted(votes.second[view]) * within + new) / (1 + new.sum())
            signals[view] = log_second(chances)
        near = votes.near(votes.second["inside"], self._directions) * within
        signals["near"] = np.maximum(log_second(near), signals["inside"])
        if sighting.first:
            first = self._counted(votes.first) * within
            for text, guessed in sighting.guesses.items():
                if text in self._places and self._is_new[self._places[text]]:
                    first[self._places[text]] += guessed
            near = votes.near(votes.first, self._directions) * within
            signals["first"] = log_first(np.maximum(first, near))
        return signals

    def with_name(self, signals: Signals, named: Chances) -> Signals:
        """`named` is how the choice of the thing's name fell, by noun."""
        return signals | {"named": log_first(self._counted(named))}

    def listed_signals(self, votes: Votes, signals: Signals, split: Chances) -> Signals:
        """For whether any label fits. `split` is each label's share."""
        at, sighting = int(split.argmax()), votes.sighting
        listed: Signals = {"constant": 1, "size": sighting.size, "point": sighting.is_point}
        for key, values in signals.items():
            chances = np.exp(np.asarray(values))
            listed[key] = float(np.log(chances[self._groups == self._groups[at]].sum()))
        for key in ("inside", "first", "named"):
            if key in signals:
                listed[f"{key}_of_all"] = logit(np.exp(np.asarray(signals[key])).sum())
        return listed

    def _counted(self, chances: Chances) -> Chances:
        """From votes by noun to those of each label's group."""
        groups, nouns, weights = self._links
        totals = np.bincount(groups, chances[nouns] * weights, self._groups.max() + 1)
        return np.asarray(totals[self._groups], np.float64)

    def _meaning(self, label: str, direction: Embeddings) -> int | None:
        """By the label itself, else by its last words, else by the text tower."""
        nouns, text = self._lexicon.nouns, plain(label)
        if text in ATTRIBUTES:
            return nouns.find(text)
        words = re.sub(r"\(.*\)", "", text).split()  # as in "bat (animal)"
        for start in range(len(words)):
            if (noun := nouns.find(" ".join(words[start:]))) is not None:
                return noun
        if text.endswith(("ing", "ed")):  # "running" would be taken for "runner"
            return None
        cosines = self._lexicon.directions @ direction
        return int(cosines.argmax()) if cosines.max() >= _SAME_MEANING else None
