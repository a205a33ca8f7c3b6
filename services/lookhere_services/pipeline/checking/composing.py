"""Putting a caption together: the thing, then what is plain about it, then where it is."""

from collections.abc import Sequence
from dataclasses import replace

from lookhere.regions import AttentionMap
from lookhere.results import Caption, WordAttention
from lookhere_services.pipeline.checking.phrases import Claim
from lookhere_services.pipeline.second_look.nouns import Nouns


def choices(details: Sequence[Claim], settings: Sequence[Claim]) -> list[tuple[Claim, ...]]:
    """What may follow the name, the best first: at most one detail and one setting."""
    found: list[tuple[Claim, ...]] = []
    for detail in details:
        found += [(detail, s) for s in settings if s.noun != detail.noun] or [(detail,)]
    return [*found, *((claim,) for claim in (*details, *settings)), ()]


def composed(
    opening: str,
    ranked: Sequence[tuple[Claim, ...]],
    nouns: Nouns,
    most_words: int,
    candidates: int,
    attention: AttentionMap | None,
) -> Caption:
    """The best choice that is short enough. `attention` is the opening's, if it is asked for."""
    captions: dict[str, Caption] = {}
    for claims in ranked:
        text = _joined(opening, claims, nouns)
        if text not in captions and (not claims or len(text.split()) <= most_words):
            captions[text] = Caption(text, sum(claim.log_probability for claim in claims))
            if attention:
                captions[text] = _with_attention(captions[text], opening, claims, nouns, attention)
    best, *others = list(captions.values())[:candidates]
    return replace(best, alternatives=tuple(others))


def _joined(opening: str, claims: Sequence[Claim], nouns: Nouns) -> str:
    text = opening
    for number, claim in enumerate(claims):
        # Without the comma, "a man with a dog on a bench" would put the dog there.
        needs_comma = number > 0 and (
            claims[0].preposition == "with" or claims[0].verb == "holding"
        )
        text += f"{',' if needs_comma else ''} {claim.text(nouns)}"
    return text


def _with_attention(
    caption: Caption, opening: str, claims: Sequence[Claim], nouns: Nouns, attention: AttentionMap
) -> Caption:
    """A word that the captioner did not say itself, such as a new article, takes its noun's."""
    words = [WordAttention(word, attention) for word in opening.split()]
    for claim in claims:
        own = {word.text.lower(): word.attention for word in claim.source}
        for word in claim.text(nouns).split():
            words.append(
                WordAttention(word, own.get(word) or claim.source[-1].attention or attention)
            )
    return replace(caption, words=tuple(words), end_attention=words[-1].attention)
