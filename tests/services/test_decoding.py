"""The decoding loop's parts, on scripted models."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from lookhere import InvalidInput, Policy, Steering
from lookhere_services.decoding import scoring
from lookhere_services.decoding.captions import Decoder
from lookhere_services.decoding.rows import Row, Step, StopRule
from lookhere_services.decoding.search import decode
from lookhere_services.decoding.vocabulary import Vocabulary

LISTING = "[END] a on cat chair chairs floor rug kitten an holding red next to of [PAD]"
WORDS = LISTING.split()
_tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "[PAD]"))
_tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
_meanings = [WORDS.index("cat" if word == "kitten" else word) for word in WORDS]
VOCABULARY = Vocabulary(_tokenizer, torch.eye(len(WORDS))[_meanings], [0])
OPENING = [{"a": 1}, {"cat": 0.8, "chair": 0.196, "rug": 0.004}]
ON_WHAT = [*OPENING, {"on": 1}, {"a": 1}, {"floor": 0.7, "chair": 0.3}]


def logs(chances):
    return torch.tensor([float(chances.get(word, 0)) for word in WORDS]).log()


class Script:
    """A model whose chances depend only on the step."""

    def __init__(self, steps):
        self.steps = iter(steps)

    def step(self, tokens, aim):
        return Step(logs(next(self.steps, {"[END]": 1})).expand(len(tokens), -1), None)

    prefill = step

    def keep(self, rows):
        pass


class Chain(Script):
    """A model whose chances depend only on the last token. It notes what it reads, and where."""

    def __init__(self, table):
        self.table, self.readings = table, []

    def step(self, tokens, aim):
        last = [WORDS[token] for token in tokens[:, -1]]
        self.readings.append(list(zip(last, *(each[:, -1].tolist() for each in aim), strict=True)))
        return Step(torch.stack([logs(self.table.get(w, {"[END]": 1})) for w in last]), None)

    prefill = step


def tokens(text):
    return tuple(map(WORDS.index, text.split()))


def row(carry=1, policy="tapered-4", prefix="", **options):
    options = {"repeat_penalty": 20, "maps": (np.ones(1),)} | options
    return Row(None, tokens("[PAD]"), tokens(prefix), Policy.parse(policy), carry=carry, **options)


def captions(model, *rows):
    stepper = Script(model) if isinstance(model, list) else model
    found = Decoder(lambda _: stepper, VOCABULARY, (1, 1), 0.38).captions(rows)
    return [ranked[0].text for ranked in found]


def test_beam_search_finds_what_greedy_decoding_misses_and_no_control_token_is_said():
    table = {
        "[PAD]": {"cat": 0.3, "rug": 0.2, "[PAD]": 0.5},
        "cat": {"[END]": 0.4, "cat": 0.3, "rug": 0.3},
        "rug": {"[END]": 0.99, "cat": 0.01},
    }
    assert captions(Chain(table), row(0)) == ["cat"]
    [[best, _]] = decode(Chain(table), [row(0, width=2)], VOCABULARY)
    assert best.said == tokens("rug")
    assert best.log_probability == pytest.approx(math.log(0.2 * 0.99))


def test_the_repeat_penalty_covers_a_family_and_leaves_the_log_probability():
    table = {"[PAD]": {"chair": 1}, "chair": {"chairs": 0.9, "[END]": 0.1}}
    assert captions(Chain(table), row(0, repeat_penalty=0)) == ["chair chairs"]
    [[best]] = decode(Chain(table), [row(0)], VOCABULARY)
    assert (best.said, best.log_probability) == (tokens("chair"), pytest.approx(math.log(0.1)))


def test_branches_are_greedy_from_each_likely_first_token():
    table = {"[PAD]": {"red": 0.6, "cat": 0.399, "rug": 0.001}, "red": {"rug": 0.6, "cat": 0.4}}
    [found] = decode(Chain(table), [row(0, width=3, branching=math.log(0.01))], VOCABULARY)
    assert [each.said for each in found] == [tokens("red rug"), tokens("cat")]


def test_each_beam_turns_to_the_next_map_when_it_has_said_its_own_words():
    model = Chain({"[PAD]": {"cat": 0.6, "red": 0.4}, "red": {"cat": 1}, "cat": {"on": 1}})
    maps = (np.ones(1), np.ones(1))
    decode(model, [row(0, "limited-1", width=2, maps=maps, turns=(tokens("cat"),))], VOCABULARY)
    assert model.readings[1:3] == [[("cat", 1, 1), ("red", 0, 0)], [("on", 1, 0), ("cat", 1, 1)]]


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("a cat on a rug", "a cat on a rug"),
        ("a cat on a rug next to a red cat", "a cat on a rug"),
        ("a chair holding a chairs", "a chair"),
        ("a cat on a rug rug", "a cat on a rug"),
        ("a cat on a rug?", "a cat on a rug"),
        ("a cat on a chair next to a rug of a cat", "a cat on a chair"),
        ("a cat on an an an", "a cat"),
        ("a cat on a an rug", "a cat"),
        ("a cat on a rug on a floor?", "a cat on a rug"),
        ("a cat on a rug next to", "a cat on a rug"),
    ],
)
def test_a_caption_ends_at_its_last_whole_phrase_before_a_repeat_or_an_unlikely_word(said, kept):
    steps = [{word.strip("?"): 0.05 if "?" in word else 0.9} for word in said.split()[2:]]
    prefix = " ".join(said.split()[:2])
    assert captions(
        steps, row(0, prefix=prefix, repeat_penalty=0, stop=StopRule(math.log(0.01), math.log(0.1)))
    ) == [kept]


@given(
    st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=4), min_size=1, max_size=8),
    st.sampled_from([4, 4096]),
)
def test_scores_are_products_and_shared_starts_are_read_once(monkeypatch, texts, room):
    monkeypatch.setattr(scoring, "_MAX_CACHED_TOKENS", room)
    chances = np.random.default_rng(0).dirichlet(np.ones(len(WORDS)), len(WORDS))
    model = Chain(
        {w: dict(zip(WORDS, line, strict=True)) for w, line in zip(WORDS, chances, strict=True)}
    )
    [found] = scoring.score(lambda _: model, [(row(), list(map(tuple, texts)))])
    expected = [np.log(chances[[-1, *text[:-1]], text]).sum() for text in texts]
    assert found == pytest.approx(expected, abs=1e-4)
    starts = {tuple(text[:length]) for text in texts for length in range(len(text))}
    assert room == 4 or sum(map(len, model.readings)) == len(starts)


@pytest.mark.parametrize(("survivors", "readings"), [(1, [3, 3]), (4, [3, 2, 8, 1, 4])])
def test_texts_that_may_be_given_up_share_a_batch_unless_too_many_last(
    monkeypatch, survivors, readings
):
    monkeypatch.setattr(
        scoring, "_MAX_CACHED_TOKENS", 3 * 8
    )  # the prompt and two words, eight times
    nouns = ["cat", "chair", "floor", "rug"]
    model = Chain({"[PAD]": dict.fromkeys(nouns[:survivors], 0.25)})
    texts = [tokens(f"{noun} [END]") for noun in nouns]
    found = scoring.score(lambda _: model, [(row(), texts)] * 3, least=math.log(0.1))
    expected = [math.log(0.25)] * survivors + [-math.inf] * (4 - survivors)
    assert found == [pytest.approx(expected)] * 3
    assert list(map(len, model.readings)) == readings


def test_a_byte_level_vocabulary_has_words_families_and_control_tokens():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet, special = pre_tokenizers.ByteLevel.alphabet(), ["<pad>", "</s>", "<loc_12>"]
    trainer = trainers.BpeTrainer(special_tokens=special, initial_alphabet=alphabet)
    tokenizer.train_from_iterator([" the dog and the dogs, a cat"], trainer)
    vocabulary = Vocabulary(tokenizer, torch.zeros(tokenizer.get_vocab_size(), 2), [1])
    said = vocabulary.spoken("prefix", "the dog, and a café")
    assert vocabulary.text(said) == "the dog, and a café"
    assert [word for word, _ in vocabulary.words(said)] == ["the", "dog", ",", "and", "a", "café"]
    [the], [dog], [dogs] = (vocabulary.spoken("prefix", word) for word in ("the", "dog", "dogs"))
    assert vocabulary.families[the] == 0 < vocabulary.families[dog] == vocabulary.families[dogs]
    assert set(vocabulary.relatives[vocabulary.families[dog]].tolist()) == {dog, dogs}
    assert set(vocabulary.list_marks.tolist()) & set(said) == set(said[2:4])
    assert vocabulary.banned.nonzero().flatten().tolist() == [0, 2]


@pytest.mark.parametrize("beams", [1, 3])
def test_the_runner_up_is_named_later_and_only_in_its_own_row(beams):
    assert captions(ON_WHAT, row(0, width=beams), row(1, width=beams)) == [
        "a cat on a floor",
        "a cat on a chair",
    ]


def test_the_bonus_is_the_margin_over_a_threshold_and_is_not_in_the_log_probability():
    [[best]] = decode(Script(ON_WHAT), [row(0.5)], VOCABULARY)
    assert best.log_probability == pytest.approx(math.log(0.8 * 0.3))
    assert best.score - best.log_probability == pytest.approx(0.5 * math.log(0.196 / 0.005))


@pytest.mark.parametrize("policy", ["self-attending", "limited-1", "additive-0.1"])
def test_a_word_counts_only_as_much_as_its_step_was_forced(policy):
    assert captions(ON_WHAT, row(policy=policy)) == ["a cat on a floor"]


def test_an_unlikely_word_is_not_carried():
    steps = [*ON_WHAT[:-1], {"floor": 0.51, "rug": 0.49}]
    assert captions(steps, row(10)) == ["a cat on a floor"]


def test_a_carried_word_does_not_run_into_another_content_word():
    assert captions([*OPENING, {"on": 0.6, "chair": 0.4}], row()) == ["a cat on"]


def test_a_carried_word_does_not_push_an_article_out():
    steps = [*ON_WHAT[:3], {"a": 0.6, "chair": 0.4}, ON_WHAT[-1]]
    assert captions(steps, row()) == ["a cat on a chair"]


def test_a_synonym_of_what_was_said_is_not_carried():
    opening = [{"a": 1}, {"cat": 0.8, "kitten": 0.2}]
    steps = [*opening, {"on": 1}, {"a": 1}, {"floor": 0.7, "kitten": 0.3}]
    assert captions(steps, row()) == ["a cat on a floor"]


def test_a_caption_may_end_with_a_carried_word_unsaid():
    assert captions([*OPENING, {"[END]": 0.51, "on": 0.49}], row(10)) == ["a cat"]


def test_words_that_were_likely_before_a_prefix_ended_are_not_carried():
    steps = [{"floor": 1}, *ON_WHAT[2:-1], {"rug": 0.7, "chair": 0.3}]
    assert captions(steps, row(prefix="a cat")) == ["a cat floor on a rug"]


@pytest.mark.parametrize("carry", [-1, 11, math.nan])
def test_a_bad_weight_is_refused(carry):
    with pytest.raises(InvalidInput, match=r"steering\.carry"):
        Steering(carry=carry)


def test_a_tokenizer_that_prepends_a_space_says_no_stray_one():
    """Llama 2's layout."""
    pieces = ["▁", "a", "d", "o", "▁a", "▁d", "▁do"]
    merges = [("▁", "a"), ("▁", "d"), ("▁d", "o")]
    tokenizer = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, merges))
    marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer, tokenizer.decoder = normalizers.Sequence(marks), decoders.Metaspace()
    vocabulary = Vocabulary(tokenizer, torch.eye(len(pieces)), [3])
    assert [pieces[token] for token in vocabulary.spoken("prefix", "a do")] == ["▁a", "▁do"]
