"""Types and protos stay in step, and values come back from a message as they went in."""

from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookhere import (
    Alternative,
    Answer,
    AttentionMap,
    Box,
    Caption,
    Decoding,
    Description,
    ImageKey,
    InvalidInput,
    LimitExceeded,
    Mask,
    ModelInfo,
    Point,
    Receipt,
    Reply,
    Span,
    Steering,
    Target,
    TextScore,
    Thing,
    WholeImage,
    WordAttention,
)
from lookhere.options import TargetOptions
from lookhere.v1 import caption_pb2, common_pb2, describe_pb2, find_pb2, vqa_pb2
from lookhere.wire.messages import TYPES, from_message, to_message

MESSAGES = {
    name: descriptor
    for proto in (caption_pb2, common_pb2, describe_pb2, find_pb2, vqa_pb2)
    for name, descriptor in proto.DESCRIPTOR.message_types_by_name.items()
}
# Beside those of `TYPES`: the type, and the fields that only it or only its message has.
RESHAPED = {
    "Receipt": (Receipt, {"image_size", "image_width", "image_height"}),
    "ModelInfo": (ModelInfo, {"grid", "grid_height", "grid_width", "steering", "decoding"}),
    "Answer": (Answer, {"attention", "word_weights", "levels"}),
}
MAP, MASK = AttentionMap([[1, 0, 3], [2, 5, 0]]), Mask.from_array(np.eye(3))
RECEIPT = Receipt(ImageKey.of(b"x"), (4, 3), "redis", 0.5, 2, "abc", "int8", "def")
CAPTION = Caption(
    "a dog",
    -1.5,
    words=(WordAttention("a", MAP),),
    end_attention=MAP,
    alternatives=(Caption("", 0),),
    name="dog",
    name_confidence=0.0,
    spans=(Span(0, 0, 5, "dog"),),
    label_scores=(Alternative("cat", 0.25),),
)


def there_and_back(kind, value):
    return from_message(kind.FromString(to_message(kind, value).SerializeToString()))


def values_of(option):
    if option.metavar == "LIST":
        return st.sets(st.integers(0, 30), min_size=1)
    if option.choices:
        return st.sampled_from(option.choices)
    return {
        bool: st.booleans,
        int: lambda: st.integers(*option.bounds),
        float: lambda: st.floats(*option.bounds),
        str: lambda: st.text(max_size=9),
        tuple: lambda: st.lists(st.text("aé犬", min_size=1, max_size=4), max_size=3),
    }[option.kind]()


def options_of(group, **special):
    every = {name: values_of(option) for name, option in group.declared().items()}
    return st.fixed_dictionaries({}, optional=every | special)


@pytest.mark.parametrize("name", [*TYPES, *RESHAPED])
def test_a_type_and_its_message_have_the_same_fields(name):
    kind, differences = RESHAPED.get(name) or (TYPES[name], set())
    ours = {field.name for field in fields(kind)}
    assert ours ^ set(MESSAGES[name].fields_by_name) == differences


@given(
    options_of(TargetOptions, policy=st.sampled_from(["named", "limited-0", "schedule-0,0.3"])),
    options_of(Steering),
    options_of(Decoding),
)
def test_every_option_survives_and_an_unset_one_stays_unset(options, steering, decoding):
    target = Target(
        [Box(0, 2.5, 3, 4), Point(0, 0), MASK, WholeImage()],
        avoid=MAP,
        steering=Steering(**steering),
        decoding=Decoding(**decoding),
        **options,
    )
    assert there_and_back(caption_pb2.Target, target) == target


def test_changing_one_option_sends_only_that_one():
    sent = to_message(caption_pb2.Decoding, replace(Decoding(), beams=2))
    assert sent == caption_pb2.Decoding(beams=2)


@pytest.mark.parametrize(
    ("kind", "result"),
    [
        (caption_pb2.CaptionResponse, CAPTION),
        (caption_pb2.ScoreResponse, (TextScore("a", -1, 0), TextScore("b", 0, -2))),
        (describe_pb2.SegmentResponse, MASK),
        (
            vqa_pb2.AnswerResponse,
            Answer("no", 0.5, {"word": MAP, "phrase": MAP}, (), ("is",), {"word": (1.0,)}),
        ),
    ],
)
def test_a_reply_survives_with_its_errors(kind, result):
    errors = InvalidInput("box", "is flat"), LimitExceeded("labels", "are many")
    reply = there_and_back(kind, Reply([result, *errors], RECEIPT))
    assert (reply[0], reply.receipt) == (result, RECEIPT)
    assert list(map(repr, reply.results[1:])) == list(map(repr, errors))


def test_a_description_and_a_models_info_survive():
    found = Description("a room", (Thing(Box(0, 0, 3, 3), MASK, CAPTION),), RECEIPT, "sam")
    assert there_and_back(describe_pb2.DescribeResponse, found) == found
    info = ModelInfo("m", "r", (2, 3), policies=("named",), steering=Steering("area", carry=0))
    for sent in (info, replace(info, namer=ModelInfo("n", "s", (4, 4)))):
        assert there_and_back(caption_pb2.GetCaptionInfoResponse, sent) == sent


def test_an_unknown_choice_is_refused():
    with pytest.raises(InvalidInput, match=r"steering\.region_map: '9' is not one of"):
        from_message(caption_pb2.Target(steering={"region_map": 9}))
