from lookhere.v1 import common_pb2 as _common_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RegionMap(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REGION_MAP_UNSPECIFIED: _ClassVar[RegionMap]
    REGION_MAP_OBJECT: _ClassVar[RegionMap]
    REGION_MAP_AREA: _ClassVar[RegionMap]
    REGION_MAP_THESIS: _ClassVar[RegionMap]
REGION_MAP_UNSPECIFIED: RegionMap
REGION_MAP_OBJECT: RegionMap
REGION_MAP_AREA: RegionMap
REGION_MAP_THESIS: RegionMap

class CaptionRequest(_message.Message):
    __slots__ = ("image", "targets", "priority", "no_store")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    NO_STORE_FIELD_NUMBER: _ClassVar[int]
    image: _common_pb2.Image
    targets: _containers.RepeatedCompositeFieldContainer[Target]
    priority: _common_pb2.Priority
    no_store: bool
    def __init__(self, image: _Optional[_Union[_common_pb2.Image, _Mapping]] = ..., targets: _Optional[_Iterable[_Union[Target, _Mapping]]] = ..., priority: _Optional[_Union[_common_pb2.Priority, str]] = ..., no_store: bool = ...) -> None: ...

class Target(_message.Message):
    __slots__ = ("regions", "avoid", "policy", "steering", "decoding", "return_attention", "zoom", "labels", "in_order", "distinct", "segment", "name", "skip_second_look", "ground")
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    AVOID_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    STEERING_FIELD_NUMBER: _ClassVar[int]
    DECODING_FIELD_NUMBER: _ClassVar[int]
    RETURN_ATTENTION_FIELD_NUMBER: _ClassVar[int]
    ZOOM_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    IN_ORDER_FIELD_NUMBER: _ClassVar[int]
    DISTINCT_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SKIP_SECOND_LOOK_FIELD_NUMBER: _ClassVar[int]
    GROUND_FIELD_NUMBER: _ClassVar[int]
    regions: _containers.RepeatedCompositeFieldContainer[Region]
    avoid: _containers.RepeatedCompositeFieldContainer[Region]
    policy: str
    steering: Steering
    decoding: Decoding
    return_attention: bool
    zoom: bool
    labels: _containers.RepeatedScalarFieldContainer[str]
    in_order: bool
    distinct: bool
    segment: bool
    name: str
    skip_second_look: bool
    ground: bool
    def __init__(self, regions: _Optional[_Iterable[_Union[Region, _Mapping]]] = ..., avoid: _Optional[_Iterable[_Union[Region, _Mapping]]] = ..., policy: _Optional[str] = ..., steering: _Optional[_Union[Steering, _Mapping]] = ..., decoding: _Optional[_Union[Decoding, _Mapping]] = ..., return_attention: bool = ..., zoom: bool = ..., labels: _Optional[_Iterable[str]] = ..., in_order: bool = ..., distinct: bool = ..., segment: bool = ..., name: _Optional[str] = ..., skip_second_look: bool = ..., ground: bool = ...) -> None: ...

class Region(_message.Message):
    __slots__ = ("box", "point", "mask", "map", "whole_image")
    BOX_FIELD_NUMBER: _ClassVar[int]
    POINT_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    WHOLE_IMAGE_FIELD_NUMBER: _ClassVar[int]
    box: Box
    point: Point
    mask: Mask
    map: _common_pb2.AttentionMap
    whole_image: WholeImage
    def __init__(self, box: _Optional[_Union[Box, _Mapping]] = ..., point: _Optional[_Union[Point, _Mapping]] = ..., mask: _Optional[_Union[Mask, _Mapping]] = ..., map: _Optional[_Union[_common_pb2.AttentionMap, _Mapping]] = ..., whole_image: _Optional[_Union[WholeImage, _Mapping]] = ...) -> None: ...

class Box(_message.Message):
    __slots__ = ("x", "y", "width", "height")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    x: float
    y: float
    width: float
    height: float
    def __init__(self, x: _Optional[float] = ..., y: _Optional[float] = ..., width: _Optional[float] = ..., height: _Optional[float] = ...) -> None: ...

class Point(_message.Message):
    __slots__ = ("x", "y")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    x: float
    y: float
    def __init__(self, x: _Optional[float] = ..., y: _Optional[float] = ...) -> None: ...

class Mask(_message.Message):
    __slots__ = ("height", "width", "runs")
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    height: int
    width: int
    runs: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ..., runs: _Optional[_Iterable[int]] = ...) -> None: ...

class WholeImage(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Steering(_message.Message):
    __slots__ = ("region_map", "sharpen", "carry", "damping", "layers", "heads", "merge_tokens")
    REGION_MAP_FIELD_NUMBER: _ClassVar[int]
    SHARPEN_FIELD_NUMBER: _ClassVar[int]
    CARRY_FIELD_NUMBER: _ClassVar[int]
    DAMPING_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    HEADS_FIELD_NUMBER: _ClassVar[int]
    MERGE_TOKENS_FIELD_NUMBER: _ClassVar[int]
    region_map: RegionMap
    sharpen: float
    carry: float
    damping: float
    layers: str
    heads: str
    merge_tokens: bool
    def __init__(self, region_map: _Optional[_Union[RegionMap, str]] = ..., sharpen: _Optional[float] = ..., carry: _Optional[float] = ..., damping: _Optional[float] = ..., layers: _Optional[str] = ..., heads: _Optional[str] = ..., merge_tokens: bool = ...) -> None: ...

class Decoding(_message.Message):
    __slots__ = ("max_tokens", "min_tokens", "beams", "candidates", "prefix", "repeat_penalty", "list_penalty", "instruction")
    MAX_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MIN_TOKENS_FIELD_NUMBER: _ClassVar[int]
    BEAMS_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    REPEAT_PENALTY_FIELD_NUMBER: _ClassVar[int]
    LIST_PENALTY_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTION_FIELD_NUMBER: _ClassVar[int]
    max_tokens: int
    min_tokens: int
    beams: int
    candidates: int
    prefix: str
    repeat_penalty: float
    list_penalty: float
    instruction: str
    def __init__(self, max_tokens: _Optional[int] = ..., min_tokens: _Optional[int] = ..., beams: _Optional[int] = ..., candidates: _Optional[int] = ..., prefix: _Optional[str] = ..., repeat_penalty: _Optional[float] = ..., list_penalty: _Optional[float] = ..., instruction: _Optional[str] = ...) -> None: ...

class CaptionResponse(_message.Message):
    __slots__ = ("results", "receipt")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[CaptionResult]
    receipt: _common_pb2.Receipt
    def __init__(self, results: _Optional[_Iterable[_Union[CaptionResult, _Mapping]]] = ..., receipt: _Optional[_Union[_common_pb2.Receipt, _Mapping]] = ...) -> None: ...

class CaptionResult(_message.Message):
    __slots__ = ("caption", "error")
    CAPTION_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    caption: Caption
    error: _common_pb2.Error
    def __init__(self, caption: _Optional[_Union[Caption, _Mapping]] = ..., error: _Optional[_Union[_common_pb2.Error, _Mapping]] = ...) -> None: ...

class Caption(_message.Message):
    __slots__ = ("text", "log_probability", "cut_off", "words", "end_attention", "alternatives", "name", "name_confidence", "name_alternatives", "spans", "label", "label_scores", "zoomed", "note", "unique")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    LOG_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    CUT_OFF_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    END_ATTENTION_FIELD_NUMBER: _ClassVar[int]
    ALTERNATIVES_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    NAME_CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    NAME_ALTERNATIVES_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    LABEL_SCORES_FIELD_NUMBER: _ClassVar[int]
    ZOOMED_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    UNIQUE_FIELD_NUMBER: _ClassVar[int]
    text: str
    log_probability: float
    cut_off: bool
    words: _containers.RepeatedCompositeFieldContainer[WordAttention]
    end_attention: _common_pb2.AttentionMap
    alternatives: _containers.RepeatedCompositeFieldContainer[Caption]
    name: str
    name_confidence: float
    name_alternatives: _containers.RepeatedCompositeFieldContainer[RankedText]
    spans: _containers.RepeatedCompositeFieldContainer[Span]
    label: str
    label_scores: _containers.RepeatedCompositeFieldContainer[RankedText]
    zoomed: bool
    note: str
    unique: bool
    def __init__(self, text: _Optional[str] = ..., log_probability: _Optional[float] = ..., cut_off: bool = ..., words: _Optional[_Iterable[_Union[WordAttention, _Mapping]]] = ..., end_attention: _Optional[_Union[_common_pb2.AttentionMap, _Mapping]] = ..., alternatives: _Optional[_Iterable[_Union[Caption, _Mapping]]] = ..., name: _Optional[str] = ..., name_confidence: _Optional[float] = ..., name_alternatives: _Optional[_Iterable[_Union[RankedText, _Mapping]]] = ..., spans: _Optional[_Iterable[_Union[Span, _Mapping]]] = ..., label: _Optional[str] = ..., label_scores: _Optional[_Iterable[_Union[RankedText, _Mapping]]] = ..., zoomed: bool = ..., note: _Optional[str] = ..., unique: bool = ...) -> None: ...

class RankedText(_message.Message):
    __slots__ = ("text", "confidence")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    text: str
    confidence: float
    def __init__(self, text: _Optional[str] = ..., confidence: _Optional[float] = ...) -> None: ...

class Span(_message.Message):
    __slots__ = ("region", "start", "end", "name", "bbox")
    REGION_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    BBOX_FIELD_NUMBER: _ClassVar[int]
    region: int
    start: int
    end: int
    name: str
    bbox: Box
    def __init__(self, region: _Optional[int] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., name: _Optional[str] = ..., bbox: _Optional[_Union[Box, _Mapping]] = ...) -> None: ...

class ScoreRequest(_message.Message):
    __slots__ = ("image", "targets", "texts", "names", "priority", "no_store")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    NO_STORE_FIELD_NUMBER: _ClassVar[int]
    image: _common_pb2.Image
    targets: _containers.RepeatedCompositeFieldContainer[Target]
    texts: _containers.RepeatedScalarFieldContainer[str]
    names: bool
    priority: _common_pb2.Priority
    no_store: bool
    def __init__(self, image: _Optional[_Union[_common_pb2.Image, _Mapping]] = ..., targets: _Optional[_Iterable[_Union[Target, _Mapping]]] = ..., texts: _Optional[_Iterable[str]] = ..., names: bool = ..., priority: _Optional[_Union[_common_pb2.Priority, str]] = ..., no_store: bool = ...) -> None: ...

class ScoreResponse(_message.Message):
    __slots__ = ("results", "receipt")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[ScoreResult]
    receipt: _common_pb2.Receipt
    def __init__(self, results: _Optional[_Iterable[_Union[ScoreResult, _Mapping]]] = ..., receipt: _Optional[_Union[_common_pb2.Receipt, _Mapping]] = ...) -> None: ...

class ScoreResult(_message.Message):
    __slots__ = ("scores", "error")
    SCORES_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    scores: _containers.RepeatedCompositeFieldContainer[TextScore]
    error: _common_pb2.Error
    def __init__(self, scores: _Optional[_Iterable[_Union[TextScore, _Mapping]]] = ..., error: _Optional[_Union[_common_pb2.Error, _Mapping]] = ...) -> None: ...

class TextScore(_message.Message):
    __slots__ = ("text", "log_probability", "baseline")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    LOG_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    text: str
    log_probability: float
    baseline: float
    def __init__(self, text: _Optional[str] = ..., log_probability: _Optional[float] = ..., baseline: _Optional[float] = ...) -> None: ...

class WordAttention(_message.Message):
    __slots__ = ("word", "attention")
    WORD_FIELD_NUMBER: _ClassVar[int]
    ATTENTION_FIELD_NUMBER: _ClassVar[int]
    word: str
    attention: _common_pb2.AttentionMap
    def __init__(self, word: _Optional[str] = ..., attention: _Optional[_Union[_common_pb2.AttentionMap, _Mapping]] = ...) -> None: ...

class ListNearestWordsRequest(_message.Message):
    __slots__ = ("words", "count")
    WORDS_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    words: _containers.RepeatedScalarFieldContainer[str]
    count: int
    def __init__(self, words: _Optional[_Iterable[str]] = ..., count: _Optional[int] = ...) -> None: ...

class ListNearestWordsResponse(_message.Message):
    __slots__ = ("entries",)
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[NearestWords]
    def __init__(self, entries: _Optional[_Iterable[_Union[NearestWords, _Mapping]]] = ...) -> None: ...

class NearestWords(_message.Message):
    __slots__ = ("word", "neighbours")
    WORD_FIELD_NUMBER: _ClassVar[int]
    NEIGHBOURS_FIELD_NUMBER: _ClassVar[int]
    word: str
    neighbours: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, word: _Optional[str] = ..., neighbours: _Optional[_Iterable[str]] = ...) -> None: ...

class GetCaptionInfoRequest(_message.Message):
    __slots__ = ("all_policies",)
    ALL_POLICIES_FIELD_NUMBER: _ClassVar[int]
    all_policies: bool
    def __init__(self, all_policies: bool = ...) -> None: ...

class GetCaptionInfoResponse(_message.Message):
    __slots__ = ("model", "steering", "decoding")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    STEERING_FIELD_NUMBER: _ClassVar[int]
    DECODING_FIELD_NUMBER: _ClassVar[int]
    model: _common_pb2.ModelInfo
    steering: Steering
    decoding: Decoding
    def __init__(self, model: _Optional[_Union[_common_pb2.ModelInfo, _Mapping]] = ..., steering: _Optional[_Union[Steering, _Mapping]] = ..., decoding: _Optional[_Union[Decoding, _Mapping]] = ...) -> None: ...

class ExplainRequest(_message.Message):
    __slots__ = ("image", "questions", "like", "mask", "priority", "no_store")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    QUESTIONS_FIELD_NUMBER: _ClassVar[int]
    LIKE_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    NO_STORE_FIELD_NUMBER: _ClassVar[int]
    image: _common_pb2.Image
    questions: _containers.RepeatedCompositeFieldContainer[Answered]
    like: Target
    mask: bool
    priority: _common_pb2.Priority
    no_store: bool
    def __init__(self, image: _Optional[_Union[_common_pb2.Image, _Mapping]] = ..., questions: _Optional[_Iterable[_Union[Answered, _Mapping]]] = ..., like: _Optional[_Union[Target, _Mapping]] = ..., mask: bool = ..., priority: _Optional[_Union[_common_pb2.Priority, str]] = ..., no_store: bool = ...) -> None: ...

class Answered(_message.Message):
    __slots__ = ("question", "answer", "attention", "premises", "regions")
    QUESTION_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    ATTENTION_FIELD_NUMBER: _ClassVar[int]
    PREMISES_FIELD_NUMBER: _ClassVar[int]
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    question: str
    answer: str
    attention: _common_pb2.AttentionMap
    premises: _containers.RepeatedCompositeFieldContainer[RankedText]
    regions: _containers.RepeatedCompositeFieldContainer[Region]
    def __init__(self, question: _Optional[str] = ..., answer: _Optional[str] = ..., attention: _Optional[_Union[_common_pb2.AttentionMap, _Mapping]] = ..., premises: _Optional[_Iterable[_Union[RankedText, _Mapping]]] = ..., regions: _Optional[_Iterable[_Union[Region, _Mapping]]] = ...) -> None: ...

class ExplainResponse(_message.Message):
    __slots__ = ("results", "receipt")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[ExplainResult]
    receipt: _common_pb2.Receipt
    def __init__(self, results: _Optional[_Iterable[_Union[ExplainResult, _Mapping]]] = ..., receipt: _Optional[_Union[_common_pb2.Receipt, _Mapping]] = ...) -> None: ...

class ExplainResult(_message.Message):
    __slots__ = ("evidence", "error")
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    evidence: Evidence
    error: _common_pb2.Error
    def __init__(self, evidence: _Optional[_Union[Evidence, _Mapping]] = ..., error: _Optional[_Union[_common_pb2.Error, _Mapping]] = ...) -> None: ...

class Evidence(_message.Message):
    __slots__ = ("caption", "name", "box", "mask", "missing")
    CAPTION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    caption: str
    name: str
    box: Box
    mask: Mask
    missing: str
    def __init__(self, caption: _Optional[str] = ..., name: _Optional[str] = ..., box: _Optional[_Union[Box, _Mapping]] = ..., mask: _Optional[_Union[Mask, _Mapping]] = ..., missing: _Optional[str] = ...) -> None: ...
