"""Store the embeddings of the second look's nouns. Run it after editing nouns.txt.

Run it again with --finder, for the finder's embeddings of their names.

Only texts that are not yet stored are embedded, so an interrupted run loses little.
"""

import argparse

from tqdm import tqdm

from lookhere_services.hardware import Hardware
from lookhere_services.models.owl.finder import DEFAULT_FINDER, OwlFinder
from lookhere_services.models.siglip.matcher import DEFAULT_MATCHER, SiglipMatcher
from lookhere_services.pipeline.second_look import lexicon
from lookhere_services.pipeline.second_look.nouns import Nouns

_TEXTS_A_SAVE = 256


def write(model: str | None, precision: str, finder: bool) -> None:
    hardware = Hardware.for_serving("auto", precision)
    if finder:
        prompts = [noun.prompts[0] for noun in Nouns.load()]
        _store(OwlFinder(model or DEFAULT_FINDER, hardware), prompts)
    else:
        prompts = [*Nouns.load().prompts, *lexicon.ATTRIBUTE_PROMPTS]
        _store(SiglipMatcher(model or DEFAULT_MATCHER, hardware), prompts)


def _store(model: SiglipMatcher | OwlFinder, prompts: list[str]) -> None:
    known = lexicon.load_embeddings(model.digest)
    missing = [prompt for prompt in prompts if prompt not in known]
    for start in tqdm(range(0, len(missing), _TEXTS_A_SAVE), unit="batch"):
        part = missing[start : start + _TEXTS_A_SAVE]
        known |= zip(part, model.embed(part), strict=True)
        lexicon.save_embeddings(model.digest, list(known), known)
    print(lexicon.save_embeddings(model.digest, prompts, known))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--finder", action="store_true")
    parser.add_argument("--precision", default="auto")
    write(**vars(parser.parse_args()))
