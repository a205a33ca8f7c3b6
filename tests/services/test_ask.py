"""`ask` through real services, with a scripted answerer and tiny models; then with real weights."""

import json

import numpy as np
import pytest

from lookhere import Box, Client, Decoding, Found, InvalidInput, Point, Query, Regions, Target
from lookhere.geometry import iou
from lookhere.searches import Search
from lookhere.text import words
from lookhere_services.detecting import Detections
from lookhere_services.models.owl.finder import DEFAULT_FINDER
from lookhere_services.pipeline.finding.searcher import Searcher
from lookhere_services.pipeline.second_look.viewer import Viewer
from lookhere_services.registry import DEFAULT_ANSWERER, DEFAULT_CAPTIONER, DEFAULT_NAMER
from tests.support.answerer import SCRIPTED
from tests.support.data import photograph, png
from tests.support.needs import need_weights
from tests.support.processes import hosted
from tests.support.segmenter import SEGMENTER
from tests.support.siglip import write_tiny_siglip

COLOUR = "What color is the dog?"
LEFT, RIGHT = Box(5, 10, 60, 90), Box(90, 10, 60, 90)


@pytest.fixture(scope="module")
def at(teachable, adapter, tiny_owl, tmp_path_factory):
    namer = write_tiny_siglip(tmp_path_factory.mktemp("namer"))
    roles = {"adapter": adapter, "namer": namer, "finder": tiny_owl, "segmenter": SEGMENTER}
    with hosted(teachable, SCRIPTED, **roles) as address:
        yield address


@pytest.fixture
def client(at):
    with Client(at, at) as connected:
        yield connected


@pytest.fixture
def in_view(monkeypatch):
    """The finder sees each of these nouns twice: on the left, and a little less on the right."""
    nouns = {"dog"}

    async def detect(self, photo, texts):
        corners = np.array([[5, 10, 65, 100], [90, 10, 150, 100]], np.float32)
        logits = [[3, 2.5] if text in nouns else [-12, -12] for text in texts]
        return Detections(corners, np.array(logits, np.float32))

    async def check(self, photo, claims, alone):
        return [0.9 if text in nouns else 0.001 for text, _ in claims]

    async def find(self, photo, texts, search):
        score = Search.min_score  # the faintest that `find` lists
        return [Found(t, LEFT, score) for t in texts if t in nouns and score >= search.min_score]

    monkeypatch.setattr(Searcher, "find", find)
    monkeypatch.setattr(Searcher, "detect", detect)
    monkeypatch.setattr(Searcher, "check", check)
    return nouns


def test_the_evidence_is_the_thing_that_the_answerer_looked_at(client, in_view):
    result = client.ask(png(), COLOUR)
    assert (result.answer, result.sure, result.name, result.box) == ("red", True, "dog", RIGHT)
    assert result.caption.startswith("a red dog")
    assert result.record()["segmentation"]["size"] == [120, 160]
    assert client.ask(png(), COLOUR, mask=False).mask is None
    in_view.clear()
    unseen = client.ask(png(), COLOUR)
    assert (unseen.caption, unseen.box, unseen.name) == ("a red dog", None, "")


def test_a_doubted_box_that_draws_the_attention_is_shown_with_no_setting(
    client, in_view, monkeypatch
):
    async def check(self, photo, claims, alone):
        return [0.001] * len(claims)

    monkeypatch.setattr(Searcher, "check", check)
    result = client.ask(png(), COLOUR)
    assert (result.caption, result.name, result.box) == ("a red dog", "dog", RIGHT)


@pytest.mark.parametrize("question", ["Is this a cat?", "How many cats are there?"])
def test_a_no_or_a_zero_shows_nothing(client, in_view, question):
    in_view.update(["cat", "cats"])
    record = client.ask(png(), question).record()
    assert [record[key] for key in ("box", "caption", "name", "segmentation")] == [None] * 4


def test_a_premise_is_refused_only_if_neither_model_sees_it(client, in_view):
    result = client.ask(png(), "What color is the hat?")
    assert (result.answer, result.missing, result.alternatives) == ("I see no hat", "hat", ())
    assert (result.confidence, result.box, result.caption) == (pytest.approx(0.95), None, "")
    assert client.ask(png(), "What color is the hat?", regions=LEFT).answer == "blue"
    in_view.add("hat")
    assert client.ask(png(), "What color is the hat?").answer == "blue"


def test_the_likeliest_answer_comes_first_however_few_are_asked_for(client):
    result = client.ask(png(), "Where is this?")
    assert (result.answer, result.sure) == ("park", False)
    assert [other.text for other in result.alternatives] == ["space", "street"]
    [alone] = client.answer(png(), Query("Where is this?", alternatives=0))
    assert (alone.text, alone.alternatives) == ("park", ())


def test_a_region_goes_in_as_it_does_everywhere(client, in_view):
    expected = client.ask(png(), Query(COLOUR, regions=LEFT))
    assert (expected.box, expected.name) == (LEFT, "dog")
    for regions in (LEFT, [LEFT], Regions.from_boxes([[5, 10, 65, 100]], "xyxy")):
        assert client.ask(png(), COLOUR, regions=regions) == expected
    with pytest.raises(InvalidInput, match=r"^regions\[0\].* outside"):
        client.ask(png(), COLOUR, regions=Point(900, 5))


def test_a_second_look_that_is_skipped_sees_nothing(client, monkeypatch):
    monkeypatch.delattr(Viewer, "see")
    assert client.ask(png(), COLOUR, like=Target(skip_second_look=True)).answer == "red"


def test_the_real_finder_takes_part_and_a_key_will_do(client):
    first = client.ask(png(4), COLOUR)
    key = client.caption(png(4)).receipt.image_key
    assert first.caption.startswith("a red dog")
    assert client.ask(key, COLOUR).box == first.box


def test_a_key_will_do_before_the_finder_has_seen_the_photo(client):
    client.answer(png(5), COLOUR)
    key = client.caption(png(5)).receipt.image_key
    [caption] = client.caption(key, Target(LEFT, name="dog", distinct=True))
    assert caption.unique is not None
    assert client.ask(key, COLOUR, mask=False) == client.ask(png(5), COLOUR, mask=False)


def test_a_name_that_the_finder_cannot_read_fails_alone(client):
    targets = [Target(LEFT, name="_", distinct=True), Target(RIGHT, name="dog")]
    bad, good = client.caption(png(), targets).results
    assert (bad.field, good.name) == ("targets[0].name", "dog")


@pytest.mark.parametrize(
    ("like", "field"),
    [
        (Target(decoding=Decoding(prefix="a blue")), "prefix"),
        (Target(labels=["dog"]), "labels"),
        (Target(decoding=Decoding(max_tokens=100)), "decoding.max_tokens"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(client, like, field):
    with pytest.raises(InvalidInput) as refusal:
        client.ask(png(), "Is this a cat?", like=like)
    assert refusal.value.field == field


def test_the_command_shows_doubt_and_refuses_what_it_cannot_read(cli, at, address, tmp_path):
    (photo := tmp_path / "photo.png").write_bytes(png())
    _, out, _ = cli("ask", photo, "Where is this?", "--captioner", at, "--vqa", at)
    assert out.startswith("answer:  not sure; perhaps park (12%), or space (7%)")
    _, out, _ = cli("ask", photo, "Is this a cat?", "--json", "--captioner", at, "--vqa", at)
    assert (json.loads(out)["box"], json.loads(out)["sure"]) == (None, True)
    code, out, err = cli("ask", photo, "これは何ですか", "--captioner", address, "--vqa", address)
    assert (code, out, "question: the model reads only English" in err) == (2, "", True)


@pytest.mark.slow
@pytest.mark.weights
def test_real_answers_and_captions_agree_on_a_sample_photo():
    models = DEFAULT_CAPTIONER, DEFAULT_ANSWERER, DEFAULT_NAMER, DEFAULT_FINDER
    captioner, vqa, namer, finder = map(need_weights, models)
    photo = photograph("astronaut.png")
    with (
        hosted(captioner, vqa, "auto", namer=namer, finder=finder) as address,
        Client(address, address) as client,
    ):
        suit = client.ask(photo, "What color is her suit?")
        dog = client.ask(photo, "What color is the dog?")
        car = client.ask(photo, "Is there a car?")
        flag = client.ask(photo, "Is there a flag?")
    assert (suit.answer, suit.sure) == ("orange", True)
    assert suit.caption.startswith("an orange suit")
    assert "man" not in words(suit.caption)
    assert (dog.answer, dog.caption, dog.box) == ("I see no dog", "", None)
    assert (car.answer, car.caption, car.box) == ("no", "", None)
    assert (flag.answer, flag.name) == ("yes", "flag")
    assert iou(flag.box, Box(0, 0, 95, 300)) > 0.4
