"""The study's tokenisers and word lists. None of this needs NLTK's downloadable data."""

import functools
import string

from nltk.stem.porter import PorterStemmer
from nltk.tokenize.treebank import TreebankWordTokenizer


def word_set(listing: str) -> frozenset[str]:
    return frozenset(listing.split())


# NLTK's English list of 2019, less the entries with an apostrophe, which `words` never yields.
STOP_WORDS = word_set("""
    a about above after again against ain all am an and any are aren as at be because been
    before being below between both but by can couldn d did didn do does doesn doing don down
    during each few for from further had hadn has hasn have haven having he her here hers
    herself him himself his how i if in into is isn it its itself just ll m ma me mightn more
    most mustn my myself needn no nor not now o of off on once only or other our ours
    ourselves out over own re s same shan she should shouldn so some such t than that the
    their theirs them themselves then there these they this those through to too under until
    up ve very was wasn we were weren what when where which while who whom why will with won
    wouldn y you your yours yourself yourselves
""")

# What a good sentence may say twice: articles, prepositions, pronouns, conjunctions, auxiliaries.
FUNCTION_WORDS = word_set("""
    a an the
    about above across after against along among around as at atop before behind below beneath
    beside between by down during for from in inside into near of off on onto out outside over
    through to toward towards under underneath up upon with within without
    he her hers herself him himself his i it its itself me my our s she that their them themselves
    these they this those us we what which who whom whose you your
    and because but if nor or so than when where while
    am are be been being can could did do does had has have is may might must should was were will
    would
""")

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
DIGIT_NAMES = dict(zip(string.digits, _DIGITS, strict=True))
_PUNCTUATION_TO_SPACE = str.maketrans(dict.fromkeys(string.punctuation.replace("'", ""), " "))
_CAPTION_CLEANUP = str.maketrans({"&": " and ", **dict.fromkeys(".,'\"()", "")})
_TREEBANK = TreebankWordTokenizer()
_STEMMER = PorterStemmer()


def basic(text: str) -> list[str]:
    """Lower-case words; ASCII punctuation other than the apostrophe separates them."""
    return text.lower().translate(_PUNCTUATION_TO_SPACE).split()


def words(text: str) -> list[str]:
    """The tokens that every metric compares. Lone digits are spelled; other numbers are dropped."""
    return [word for chunk in basic(text.replace("'", " ")) for word in _chunk_words(chunk)]


def caption_words(text: str) -> list[str]:
    """The tokens of a training caption."""
    return words(text.translate(_CAPTION_CLEANUP))


@functools.lru_cache(maxsize=1 << 16)
def stem(word: str) -> str:
    return str(_STEMMER.stem(word))


# With punctuation gone, no Treebank rule spans a space, so its slow regexes run once per word.
@functools.lru_cache(maxsize=1 << 16)
def _chunk_words(chunk: str) -> tuple[str, ...]:
    spelled = (DIGIT_NAMES.get(token, token) for token in _TREEBANK.tokenize(chunk))
    return tuple(token for token in spelled if not token[0].isdigit())
