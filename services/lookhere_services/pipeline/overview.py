"""A described photo in a sentence or two, fit for alt text: its caption, then its main things."""

from collections.abc import Sequence
from dataclasses import replace

from lookhere.descriptions import Thing
from lookhere.regions import Size
from lookhere.results import Caption, Span
from lookhere_services.english import article_for, plural_of
from lookhere_services.pipeline.checking.phrases import quantifier_for
from lookhere_services.pipeline.grounding.mentions import are_akin, mentions_in
from lookhere_services.pipeline.second_look.nouns import Nouns

_MOST_ADDED = 3
_MAIN = 0.015  # of the photo's area, at least


def finished(
    opening: Caption, things: Sequence[Thing], nouns: Nouns, size: Size, with_spans: bool
) -> Caption:
    """As a sentence, and then one with the main things that it leaves out."""
    text = f"{opening.text}. The photo also shows " if opening.text else "The photo shows "
    groups = _left_out(opening.text, things, nouns, size)
    spans = list(opening.spans)
    for number, (name, group) in enumerate(groups):
        text += "" if not number else ", " if number < len(groups) - 1 else " and "
        start, quantifier = len(text), quantifier_for(name, nouns)
        if len(group) > 1:
            text += name if quantifier else plural_of(name)
        else:
            text += f"{quantifier or article_for(name)} {name}"
        spans += [Span(0, start, len(text), name, thing.box) for thing in group]
    text = text if groups else opening.text
    sentences = f"{text[0].upper()}{text[1:]}." if text else ""
    return replace(opening, text=sentences, spans=tuple(spans) if with_spans else ())


def _left_out(
    text: str, things: Sequence[Thing], nouns: Nouns, size: Size
) -> list[tuple[str, list[Thing]]]:
    """The main things that `text` does not mention, by name, the most prominent first."""
    said = {mention.noun for mention in mentions_in(text, nouns)} - {None}
    groups: dict[str, list[Thing]] = {}
    for thing in things:
        noun = nouns.find(thing.caption.name)
        if noun is not None and not any(are_akin(noun, other, nouns) for other in said):
            name = "person" if "person" in nouns[noun].flags else nouns[noun].name
            groups.setdefault(name, []).append(thing)
    main = []
    for name, group in groups.items():
        if sum(thing.box.width * thing.box.height for thing in group) >= _MAIN * size[0] * size[1]:
            main.append((name, group))
    return main[:_MOST_ADDED]
