"""What a text asks for: a thing, the nouns that count as one, and perhaps its colour."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from lookhere_services.english import COLOURS
from lookhere_services.pipeline.second_look.labelling import label_prompts
from lookhere_services.pipeline.second_look.nouns import Nouns, plain, prompt_for

_ARTICLE = re.compile(r"^(an?|the) (?=\w)")
# The longest first, or "black and white" would be read as "black".
_COLOUR = re.compile(rf"({'|'.join(sorted(COLOURS, key=len, reverse=True))}|grey) (.+)")
# "Red and blue kite" names no one colour, and "orange on a plate" none at all.
_NO_THING = re.compile(r"(and|or|on|in|with|of|at|by|near|next|under|behind|beside)\b")


@dataclass(frozen=True)
class Wanted:
    """Both models barely score "a blue car" lower for being red. So the thing is found without
    its colour, which is then compared with all other colours."""

    prompt: str  # of the thing
    family: tuple[int, ...]  # if that is a noun of the table: it and all narrower ones
    colour: int | None = None  # its place in `COLOURS`
    in_colours: tuple[str, ...] = ()  # if it has one, the thing's prompt in each of them

    @property
    def prompts(self) -> tuple[str, ...]:
        return (self.prompt, *self.in_colours)


class Reader:
    def __init__(self, nouns: Nouns) -> None:
        self.nouns = nouns
        self._families: dict[int | None, list[int]] = {}
        for noun, lineage in enumerate(nouns.lineages):
            for broader in lineage:
                self._families.setdefault(broader, []).append(noun)

    def prompts(self, texts: Sequence[str]) -> list[str]:
        """Each whole text, as a text tower is to read it."""
        return label_prompts([_ARTICLE.sub("", plain(text)) for text in texts], self.nouns)

    def wanted(self, texts: Sequence[str]) -> list[Wanted]:
        return [self._wanted(_ARTICLE.sub("", plain(text))) for text in texts]

    def _wanted(self, text: str) -> Wanted:
        coloured = _COLOUR.fullmatch(text)
        # A red panda is a kind of its own.
        if not coloured or _NO_THING.match(coloured[2]) or self.nouns.find(text) is not None:
            return self._thing(text)
        thing, colour = self._thing(coloured[2]), coloured[1].replace("grey", "gray")
        in_colours = tuple(prompt_for(f"{each} {coloured[2]}") for each in COLOURS)
        return Wanted(thing.prompt, thing.family, COLOURS.index(colour), in_colours)

    def _thing(self, text: str) -> Wanted:
        [prompt] = label_prompts([text], self.nouns)
        return Wanted(prompt, tuple(self._families.get(self.nouns.find(text), ())))
