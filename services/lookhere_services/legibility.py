"""Telling whether a model that knows only English can read a question."""

import re
import unicodedata
from collections.abc import Callable

from lookhere.errors import InvalidInput
from lookhere.text import FUNCTION_WORDS, word_set

_ENGLISH = FUNCTION_WORDS | word_set("how why many much there any some")
# Short words of other languages' questions. An English vocabulary holds many of them, from names.
_FOREIGN = word_set("""
    que cual cuales cuantos cuantas donde quien como es esta hay el los las de del en un una
    quel quelle quels combien ou qui quoi est sont ce le les la du des une sur dans il
    welche welcher welches wie viele wo wer ist sind das der ein eine auf dem gibt
    che cosa quale quanti di qual quantos onde uma wat welke hoeveel waar het een van er
    vad hva hvad ar det co jaki jest ile ne nedir bu apa ini itu
""")


def check_english(question: str, knows: Callable[[str], bool]) -> None:
    """Refuse a question that would only get a guess. `knows` is true of the model's own words."""
    unaccented = "".join(
        character
        for character in unicodedata.normalize("NFKD", question.lower())
        if not unicodedata.combining(character)
    )
    words = re.findall(r"[^\W\d_]+", unaccented)
    english = sum(word in _ENGLISH for word in words)
    if not words:
        problem = "has no words"
    elif foreign := [word for word in words if not all(map(_is_latin, word))]:
        problem = f"holds {unicodedata.normalize('NFC', foreign[0])[:20]!r}, in another script"
    elif sum(word in _FOREIGN for word in words) > english:
        problem = "does not look like English"
    elif not english and 2 * sum(map(knows, words)) <= len(words):
        problem = "has too few words that the model knows"
    else:
        return
    raise InvalidInput("text", f"the model reads only English, and this question {problem}")


def _is_latin(letter: str) -> bool:
    return unicodedata.name(letter, "").startswith("LATIN")
