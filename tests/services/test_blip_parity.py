"""Our forward pass against transformers, and what pretrained weights must do."""

import io
import re

import pytest
import torch
import transformers
from PIL import Image

from benchmarks.random_blip import ARCHITECTURES
from lookhere import Box, Client, Decoding, Point, Query, Target, load_image
from lookhere_eval.scoring.mentions import repeats
from lookhere_services import load_answerer, load_captioner
from lookhere_services.registry import DEFAULT_ANSWERER, DEFAULT_CAPTIONER
from tests.support.compare import assert_same_answers, assert_same_captions
from tests.support.data import photograph, png, saved
from tests.support.needs import need_weights

PLAIN = Decoding(max_tokens=20, repeat_penalty=0, list_penalty=0)
QUESTIONS = ["What is this?", "What color is the largest thing on the left side of this picture?"]
FLAG, HELMET = Box(0, 0, 95, 300), Box(278, 343, 232, 169)


def photographs():
    """Two whole photographs, and a corner of two others."""
    names = ("astronaut.png", "coffee.png", "motorcycle_left.png", "chelsea.png")
    wholes = [load_image(photograph(name)) for name in names]
    corners = [each.crop((0, 0, 0.6 * each.width, 0.6 * each.height)) for each in wholes[2:]]
    return [saved(each) for each in wholes[:2] + corners]


class Oracle:
    def __init__(self, role, folder):
        self.model = ARCHITECTURES[role].from_pretrained(folder, dtype=torch.float32).eval()
        self.processor = transformers.BlipImageProcessorPil.from_pretrained(folder)
        self.tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_file=f"{folder}/tokenizer.json"
        )
        # The end aside, no control token is ever said; BLIP has two more than its tokenizer.
        listed = self.tokenizer.get_vocab().items()
        self.control = [i for piece, i in listed if re.fullmatch(r"\[(?!SEP).+\]", piece)]
        self.control += range(len(self.tokenizer), self.model.config.text_config.vocab_size)

    def text(self, ids):
        """A random model may open with the inside of a word."""
        return self.tokenizer.decode(ids, skip_special_tokens=True).removeprefix("##")

    @torch.inference_mode()
    def generate(self, image, text, **options):
        pixels = self.processor(Image.open(io.BytesIO(image)), return_tensors="pt").pixel_values
        ids = torch.tensor([self.tokenizer(text).input_ids])
        return self.model.generate(pixel_values=pixels, input_ids=ids, max_new_tokens=20, **options)


def spaced(text):
    """We join apostrophes, which the tokenizer leaves between spaces."""
    return re.sub(r" ?' ?", "'", text)


def assert_captions_equal_the_oracles(engine, folder, images):
    oracle = Oracle("captioner", folder)
    for image in images:
        [ours] = engine.caption(image, [Target(decoding=PLAIN)])
        theirs = oracle.generate(
            image,
            "a picture of",
            output_logits=True,
            return_dict_in_generate=True,
            suppress_tokens=oracle.control,
            min_new_tokens=1,
        )
        ids = theirs.sequences[0, 4:].tolist()
        assert spaced(ours.text) == spaced(oracle.text(ids))
        steps = zip(theirs.logits, ids, strict=True)
        expected = sum(logits[0].log_softmax(0)[token].item() for logits, token in steps)
        assert ours.log_probability == pytest.approx(expected, abs=2e-3)


def assert_answers_equal_the_oracles(engine, folder, images):
    oracle = Oracle("vqa", folder)
    for image in images:
        # Ours are asked together. transformers would attend to padding, so it gets one at a time.
        answers = engine.answer(image, [Query(question, alternatives=7) for question in QUESTIONS])
        for question, ours in zip(QUESTIONS, answers, strict=True):
            ids = oracle.generate(
                image, question, suppress_tokens=oracle.control, min_new_tokens=1
            )[0, 1:]
            # transformers is greedy, and another first token may lead to a likelier answer.
            assert spaced(oracle.text(ids)) in [spaced(a.text) for a in (ours, *ours.alternatives)]


def test_tiny_models_equal_transformers(captioner, answerer, tiny):
    images = [png(seed) for seed in range(4)]
    assert_captions_equal_the_oracles(captioner, tiny["captioner"], images)
    assert_answers_equal_the_oracles(answerer, tiny["vqa"], images)


@pytest.fixture(scope="module")
def blip():
    return load_captioner(need_weights(DEFAULT_CAPTIONER), "cpu", "fp32", namer="none")


@pytest.fixture(scope="module")
def blip_vqa():
    return load_answerer(need_weights(DEFAULT_ANSWERER), "cpu", "fp32")


@pytest.mark.weights
class TestPretrained:
    @pytest.mark.slow
    def test_captions_equal_transformers(self, blip):
        assert_captions_equal_the_oracles(blip, need_weights(DEFAULT_CAPTIONER), photographs())

    @pytest.mark.slow
    def test_answers_equal_transformers(self, blip_vqa):
        assert_answers_equal_the_oracles(blip_vqa, need_weights(DEFAULT_ANSWERER), photographs())

    def test_it_names_what_it_is_pointed_at(self, blip):
        giraffe = Target(decoding=Decoding(prefix="a giraffe"))
        reply = blip.caption(photograph("astronaut.png"), [Target(), FLAG, HELMET, giraffe])
        unforced, flag, helmet, prefixed = (each.text for each in reply)
        assert "suit" in unforced
        assert "flag" in flag
        assert "helmet" in helmet
        assert prefixed.startswith("a giraffe ")
        assert not [
            text for text in (unforced, flag, helmet) if "araf" in text or "picture of" in text
        ]

    def test_the_shipped_adapter_names_parts_and_things_outside_coco(self, blip):
        labels = ["dog", "helmet", "flag", "space shuttle"]
        targets = [Target(region, labels=labels) for region in (FLAG, HELMET, Point(400, 440))]
        reply = blip.caption(
            photograph("astronaut.png"), [*targets, Target([HELMET, FLAG], in_order=True)]
        )
        *named, tour = reply
        assert blip.info().default_policy == "named"
        assert [(each.name, each.label) for each in named[:2]] == [("flag",) * 2, ("helmet",) * 2]
        assert not [each.text for each in named if repeats(each.text)]
        assert [span.name for span in tour.spans] == ["helmet", "flag"]

    def test_neighbours_are_whole_words(self, blip):
        near = blip.nearest_words(["dog", "frisbee"], 4)
        assert "dogs" in near["dog"]
        assert len(near["frisbee"]) == 4
        assert all(word.isalpha() for word in near["frisbee"])

    def test_the_question_level_finds_the_object(self, blip_vqa):
        [answer] = blip_vqa.answer(photograph("astronaut.png"), "What country's flag is this?")
        assert answer.text in ("united states", "usa", "america", "american", "us")
        assert answer.attention["question"].weights[:15, :5].sum() > 2 * 75 / 576

    @pytest.mark.slow
    def test_zero_batched_cached_and_remote_all_equal_local(self, blip, blip_vqa, host, redis):
        image = photograph("astronaut.png")
        targets = [Target(), Target(FLAG, policy="additive-1e-9"), Target(FLAG), Target(HELMET)]
        local = blip.caption(image, targets)
        assert_same_captions([local[1]], [local[0]])
        answers = [blip_vqa.answer(image, question)[0] for question in QUESTIONS]
        models = {"captioner": DEFAULT_CAPTIONER, "vqa": DEFAULT_ANSWERER}
        at = host(**models, redis_url=redis.url, cache_megabytes=0)
        with Client(at, at) as client:
            assert_same_answers(client.answer(image, QUESTIONS), answers)
            assert_same_captions(client.caption(image, targets), local)
            alone = [client.caption(image, [target]) for target in targets]
        assert {reply.receipt.features for reply in alone} == {"redis"}
        assert_same_captions([reply[0] for reply in alone], local)
