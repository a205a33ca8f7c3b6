"""Decoder-only models: each architecture on tiny random weights, and SmolVLM on its own."""

import json
import shutil
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from lookhere import Box, Client, Decoding, InvalidInput, LimitExceeded, Query, Steering, Target
from lookhere.conformance import check_answerer, check_captioner
from lookhere.datasets import DataFiles, load_dataset
from lookhere_services import load_answerer, load_captioner
from lookhere_services.model import ON_PAUSE, Features
from lookhere_services.models.decoder_only import forcing, heads
from lookhere_services.models.decoder_only.answerer import BRIEFLY
from lookhere_services.pipeline.completing import completed
from recipes import head_fit
from tests.support import decoder_only
from tests.support.compare import assert_same_answers, assert_same_captions
from tests.support.data import SIZE, photograph, png
from tests.support.needs import need_weights

SMOLVLM = "HuggingFaceTB/SmolVLM-500M-Instruct"
LEFT, RIGHT = Box(0, 0, 80, 120), Box(80, 0, 80, 120)
SHORT = Decoding(max_tokens=6)
LLAVA, QWEN = (pytest.param(name, marks=pytest.mark.slow) for name in ("llava", "qwen"))
every_architecture = pytest.mark.parametrize("architecture", ["idefics", LLAVA, QWEN])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return cache(lambda name: decoder_only.write_tiny(tmp_path_factory.mktemp(name), name))


@pytest.fixture(scope="module")
def loaded(folder):
    return cache(lambda name="idefics": load_captioner(folder(name), "cpu", "fp32"))


def told(instruction, regions=(), max_tokens=6, **options):
    decoding = Decoding(instruction=instruction, max_tokens=max_tokens)
    return Target(regions, decoding=decoding, **options)


def generated(folder, network, image, text, tokens):
    """The text and log-probability from transformers alone, shown the same square of pixels."""
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}
    inputs = processor(
        text=[processor.apply_chat_template([turn], add_generation_prompt=True)],
        images=[Image.fromarray(network.prepare(image).numpy())],
        return_tensors="pt",
        **network._architecture.image_options,
    )
    words = network.chat.vocabulary
    output = model.generate(
        **inputs,
        do_sample=False,
        max_new_tokens=tokens,
        min_new_tokens=1,
        eos_token_id=list(words.ends),
        suppress_tokens=words.banned.nonzero()[:, 0].tolist(),
        output_logits=True,
        return_dict_in_generate=True,
    )
    said = output.sequences[0, inputs["input_ids"].shape[1] :]
    chances = torch.cat(output.logits).log_softmax(-1).gather(1, said[:, None])
    return processor.decode(said, skip_special_tokens=True).strip(), chances.sum().item()


@every_architecture
def test_unforced_output_is_that_of_generate(architecture, folder, loaded):
    captioner, asked = loaded(architecture), "what color is the dog"
    reference = folder(architecture), captioner.model.encoder, png()
    text, chance = generated(*reference, asked, 12)
    [caption] = captioner.caption(png(), [told(asked, max_tokens=12)])
    assert (caption.text, caption.log_probability) == (text, pytest.approx(chance, abs=1e-3))
    text, chance = generated(*reference, asked + BRIEFLY, 32)
    [answer] = load_answerer(folder(architecture), "cpu", "fp32").answer(png(), Query(asked, 7))
    # `generate` is greedy, and another first token may lead to a likelier answer.
    chances = {each.text: each.confidence for each in (answer, *answer.alternatives)}
    assert np.log(chances[text.removesuffix(".")]) == pytest.approx(chance, abs=1e-2)
    assert answer.confidence == max(chances.values())


@pytest.mark.slow
@every_architecture
def test_it_keeps_a_backends_rules_in_both_roles(architecture, folder, loaded, monkeypatch):
    captioner = loaded(architecture)
    # A random model never stops by itself.
    info = replace(
        captioner.model.identity.info, decoding=replace(captioner.info().decoding, max_tokens=6)
    )
    monkeypatch.setattr(captioner.model, "identity", replace(captioner.model.identity, info=info))
    outcomes = check_captioner(captioner)
    assert not any(outcomes.values()), outcomes
    outcomes = check_answerer(load_answerer(folder(architecture), "cpu", "fp32"))
    assert not any(outcomes.values()), outcomes


@every_architecture
def test_each_word_looks_where_it_is_told(architecture, loaded):
    targets = [
        Target(LEFT, decoding=SHORT, return_attention=True),
        told("what", avoid=LEFT, policy="additive-1", return_attention=True),
    ]
    for caption, side in zip(loaded(architecture).caption(png(), targets), (0, 1), strict=True):
        shares = [np.hsplit(each.attention.weights, 2)[side].sum() for each in caption.words]
        assert shares == pytest.approx([1] * max(len(shares), 1))


def test_batched_equals_alone_whatever_the_options_and_the_room(loaded, monkeypatch):
    options = Decoding(max_tokens=6, beams=3, candidates=2, prefix="a dog", repeat_penalty=5)
    targets = [
        Target(LEFT, decoding=SHORT, policy="limited-1", return_attention=True),
        Target(LEFT, decoding=SHORT),  # it opens as the one above does
        Target(RIGHT, decoding=options, steering=Steering(carry=2, damping=0.3)),
        told("what is on the table in the park", RIGHT, return_attention=True),
        told("where", avoid=LEFT),
        Target(decoding=SHORT),
    ]
    alone = [loaded().caption(png(), [each])[0] for each in targets]
    assert len({each.log_probability for each in alone}) == len(targets)
    assert alone[2].text.startswith("a dog")
    assert_same_captions(loaded().caption(png(), targets), alone)
    monkeypatch.setattr(forcing, "_ROOM_BYTES", 1)
    assert_same_captions(loaded().caption(png(), targets), alone)


@pytest.mark.parametrize("architecture", ["idefics", QWEN])
def test_a_score_is_the_chance_of_going_on_with_that_text(architecture, loaded):
    captioner, target = loaded(architecture), told("what", LEFT)
    [(start, whole)] = captioner.score(png(), [target], ["a", "a dog"])
    begun = replace(target, decoding=replace(target.decoding, prefix="a"))
    [(rest,)] = captioner.score(png(), [begun], ["dog"])
    assert whole.log_probability == pytest.approx(start.log_probability + rest.log_probability)
    [(other,)] = captioner.score(png(), [told("what", RIGHT)], ["a"])
    assert other.log_probability != pytest.approx(start.log_probability)
    assert other.baseline == pytest.approx(start.baseline, abs=1e-4)
    [caption] = captioner.caption(png(), [Target(LEFT, decoding=SHORT, labels=["dog", "cat"])])
    assert caption.label in ("dog", "cat")


@every_architecture
def test_no_text_of_a_user_becomes_a_control_token(architecture, folder, loaded):
    model = loaded(architecture).model
    controls = transformers.AutoTokenizer.from_pretrained(folder(architecture)).get_added_vocab()
    text, chat = " ".join(controls), model.encoder.chat
    for tokens in (chat.typed("", text), chat.reply("", " ".join(list(controls)[:3]))):
        assert not set(tokens) & set(controls.values())
    assert chat.vocabulary.text(chat.typed("", text)) == text
    decoding = Decoding(instruction=text + " {{ 1 + 1 }}", prefix="</s>", max_tokens=2)
    assert loaded(architecture).caption(png(), [Target(decoding=decoding)])[0].text[:4] == "</s>"


def test_a_forced_sentence_ends_before_it_repeats_itself(loaded, monkeypatch):
    network = loaded().model.encoder
    words = network.chat.vocabulary

    def said(target, text="a dog on a bench, a dog on a bench. a cat"):
        script = iter([*words.spoken("", text), words.ends[0]])
        chosen = torch.eye(len(words.pieces)).sub(1).mul(30)
        monkeypatch.setattr(network, "read", lambda *_: chosen[[next(script)]])
        return loaded().caption(png(), [target])[0].text

    assert said(Target([LEFT, RIGHT])) == "a dog on a bench"
    assert said(Target(LEFT), "dog on a bench, a dog on a bench") == "a dog on a bench"
    assert said(Target()) == "a dog on a bench, a dog on a bench"
    assert said(Target(LEFT, steering=Steering(region_map="area"))) == said(Target())
    assert said(told("what", LEFT, 40)) == "a dog on a bench, a dog on a bench. a cat"


def test_only_one_forced_thing_is_said_to_be_single(loaded):
    model, image = loaded().model, loaded().model.encoder
    features = Features(image.encode([image.prepare(png())])[0], SIZE)

    def lead_in(*regions, decoding=SHORT, **options):
        target = completed(Target(regions, decoding=decoding, **options), loaded().info())
        row = model.checker(features)(target).row
        return image.chat.vocabulary.spoken("", "single")[-1] == row.prompt[-1]

    assert lead_in(LEFT)
    assert not lead_in()
    assert not lead_in(LEFT, RIGHT)
    assert not lead_in(LEFT, policy="additive-0")
    assert not lead_in(LEFT, steering=Steering(region_map="thesis"))
    assert not lead_in(LEFT, decoding=Decoding(prefix="two"))
    target = Target(LEFT, decoding=replace(SHORT, candidates=2), return_attention=True)
    [caption] = loaded().caption(png(), [target])
    for each in (caption, *caption.alternatives):
        article, noun = each.text.split()[:2]
        assert article == ("an" if noun[0] in "aeiou" else "a")
    assert "".join(each.word for each in caption.words) == "".join(caption.text.split())


@pytest.mark.slow
def test_fitted_heads_change_only_how_one_thing_is_looked_at(
    folder, loaded, dataset, tmp_path, monkeypatch
):
    plain = loaded()
    monkeypatch.setattr(heads, "FOLDER", tmp_path)
    samples, hardware = load_dataset(DataFiles(dataset)).samples, plain.model.encoder.hardware
    one_thing = Target(LEFT, decoding=SHORT, return_attention=True)
    others = [Target(decoding=SHORT), Target([LEFT, RIGHT], decoding=SHORT), told("what", LEFT)]
    before = plain.caption(png(), [one_thing, *others])

    def after(steps):
        head_fit.fit(str(folder("idefics")), hardware, samples, steps)
        captioner = load_captioner(folder("idefics"), "cpu", "fp32")
        return captioner, captioner.caption(png(), [one_thing, *others])

    unfitted, captions = after(0)
    assert_same_captions(captions, before)
    fitted, (changed, *same) = after(3)
    assert len({each.info().revision for each in (plain, unfitted, fitted)}) == 3
    assert_same_captions(same, list(before)[1:])
    assert changed.log_probability != pytest.approx(before[0].log_probability, abs=1e-3)
    assert_same_captions(fitted.caption(png(), [one_thing]), [changed])
    assert np.hsplit(changed.words[0].attention.weights, 2)[0].sum() == pytest.approx(1)


def test_its_limits_are_its_own(loaded):
    targets = [Target(decoding=Decoding(max_tokens=70, min_tokens=70)), told("~" * 300)]
    long, wordy = loaded().caption(png(), targets).results
    assert long.cut_off
    assert (type(wordy), wordy.field) == (LimitExceeded, "targets[1].decoding.instruction")


@every_architecture
def test_other_work_may_run_between_any_two_layers(architecture, loaded):
    model = loaded(architecture).model

    def caption(seed, region):
        [values] = model.encoder.encode([model.encoder.prepare(png(seed))])
        return model.run([model.checker(Features(values, SIZE))(told("what", region, 2))])

    def cut_in():
        inner = ON_PAUSE.set(lambda: None)
        urgent.extend(caption(1, RIGHT))
        ON_PAUSE.reset(inner)

    urgent = []
    with torch.inference_mode():
        alone, urgent_alone = caption(0, LEFT), caption(1, RIGHT)
        outer = ON_PAUSE.set(cut_in)
        try:
            assert_same_captions(caption(0, LEFT), alone)
        finally:
            ON_PAUSE.reset(outer)
    # The text's three layers for the image, the prompt and a step; the step; the image's own.
    assert len(urgent) > 3 * 3 + 1
    assert_same_captions(urgent, urgent_alone * len(urgent))


@pytest.mark.slow
def test_it_is_served_in_both_roles_and_reads_an_image_once(folder, loaded, host):
    at = host(captioner=folder("idefics"), vqa=folder("idefics"))
    answerer = load_answerer(folder("idefics"), "cpu", "fp32")
    assert answerer.model.encoder is loaded().model.encoder
    asked = [Query("what is this", regions=LEFT), Query("where is the red dog"), Query("what")]
    with Client(at, at) as client:
        key = client.caption(png(), [Target(decoding=SHORT)]).receipt.image_key
        again = client.caption(key, [told("what", LEFT)])
        assert again.receipt.features == "memory"
        assert_same_captions(again, loaded().caption(png(), [told("what", LEFT)]))
        pointed, plain, _ = answers = client.answer(png(), asked)
        assert_same_answers(answers, [answerer.answer(png(), [each])[0] for each in asked])
        assert client.ask(png(), "what", like=Target(decoding=SHORT)).answer
    assert np.hsplit(pointed.attention["question"].weights, 2)[0].sum() == pytest.approx(1)
    assert plain.question_words == ("where", "is", "the", "red", "dog")
    assert len({each.weights.tobytes() for each in plain.attention.values()}) == 3


@pytest.mark.slow
@every_architecture
@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_lower_precision_scores_nearly_alike(architecture, precision, folder, loaded):
    [(exact,)], [(rough,)] = (
        each.score(png(), [LEFT], ["dog"])
        for each in (loaded(architecture), load_captioner(folder(architecture), "cpu", precision))
    )
    assert rough.log_probability == pytest.approx(exact.log_probability, abs=0.5)


def test_a_checkpoint_that_cannot_be_steered_is_refused_by_its_fault(folder, tmp_path, monkeypatch):
    def refused(words):
        with pytest.raises(InvalidInput, match=words):
            load_captioner(copy, "cpu", "fp32")

    copy = shutil.copytree(folder("idefics"), tmp_path / "model")
    (copy / "chat_template.jinja").write_text("{{ messages[0].content[1].text }}<image>")
    refused("does not put the image first")
    (copy / "chat_template.jinja").unlink()
    refused("no chat template")
    weights = load_file(copy / "model.safetensors")
    del weights["model.text_model.norm.weight"]
    save_file(weights, copy / "model.safetensors")
    refused("lacks the tensor")
    monkeypatch.setitem(sys.modules, "transformers", None)
    refused("install the extra")
    (copy / "model.safetensors").unlink()
    refused("pickles are not read")


@pytest.mark.weights
def test_smolvlm_says_what_is_in_a_box_and_unforced_equals_generate(cli, tmp_path):
    folder, image = need_weights(SMOLVLM), photograph("astronaut.png")
    captioner = load_captioner(SMOLVLM, "cpu", "fp32")
    assert "+heads." in captioner.info().revision
    (path := tmp_path / "photo.png").write_bytes(image)
    boxes = "--box", "100,20,200,230", "--box", "350,0,130,290"
    flags = "--model", SMOLVLM, "--precision", "fp32", "--device", "cpu", "--max-tokens", 10
    code, out, _ = cli("caption", path, *boxes, "--json", *flags)
    face, shuttle = (each["text"] for each in json.loads(out)["captions"])
    people = [bool({"woman", "person"} & set(text.split())) for text in (face, shuttle)]
    assert (code, people) == (0, [True, False])
    assert "shuttle" in shuttle or "rocket" in shuttle
    [caption] = captioner.caption(image, [told("What is she wearing?", max_tokens=8)])
    text, chance = generated(folder, captioner.model.encoder, image, "What is she wearing?", 8)
    assert (caption.text, caption.log_probability) == (text, pytest.approx(chance, abs=1e-2))
