from lookhere.v1 import caption_pb2 as _caption_pb2
from lookhere.v1 import common_pb2 as _common_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AnswerRequest(_message.Message):
    __slots__ = ("image", "questions", "priority", "no_store", "return_attention")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    QUESTIONS_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    NO_STORE_FIELD_NUMBER: _ClassVar[int]
    RETURN_ATTENTION_FIELD_NUMBER: _ClassVar[int]
    image: _common_pb2.Image
    questions: _containers.RepeatedCompositeFieldContainer[Question]
    priority: _common_pb2.Priority
    no_store: bool
    return_attention: bool
    def __init__(self, image: _Optional[_Union[_common_pb2.Image, _Mapping]] = ..., questions: _Optional[_Iterable[_Union[Question, _Mapping]]] = ..., priority: _Optional[_Union[_common_pb2.Priority, str]] = ..., no_store: bool = ..., return_attention: bool = ...) -> None: ...

class Question(_message.Message):
    __slots__ = ("text", "alternatives", "regions", "checked")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    ALTERNATIVES_FIELD_NUMBER: _ClassVar[int]
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    CHECKED_FIELD_NUMBER: _ClassVar[int]
    text: str
    alternatives: int
    regions: _containers.RepeatedCompositeFieldContainer[_caption_pb2.Region]
    checked: bool
    def __init__(self, text: _Optional[str] = ..., alternatives: _Optional[int] = ..., regions: _Optional[_Iterable[_Union[_caption_pb2.Region, _Mapping]]] = ..., checked: bool = ...) -> None: ...

class AnswerResponse(_message.Message):
    __slots__ = ("results", "receipt")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[AnswerResult]
    receipt: _common_pb2.Receipt
    def __init__(self, results: _Optional[_Iterable[_Union[AnswerResult, _Mapping]]] = ..., receipt: _Optional[_Union[_common_pb2.Receipt, _Mapping]] = ...) -> None: ...

class AnswerResult(_message.Message):
    __slots__ = ("answer", "error")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    answer: Answer
    error: _common_pb2.Error
    def __init__(self, answer: _Optional[_Union[Answer, _Mapping]] = ..., error: _Optional[_Union[_common_pb2.Error, _Mapping]] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("text", "confidence", "alternatives", "question_words", "levels", "premises")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    ALTERNATIVES_FIELD_NUMBER: _ClassVar[int]
    QUESTION_WORDS_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    PREMISES_FIELD_NUMBER: _ClassVar[int]
    text: str
    confidence: float
    alternatives: _containers.RepeatedCompositeFieldContainer[Alternative]
    question_words: _containers.RepeatedScalarFieldContainer[str]
    levels: _containers.RepeatedCompositeFieldContainer[LevelAttention]
    premises: _containers.RepeatedCompositeFieldContainer[_caption_pb2.RankedText]
    def __init__(self, text: _Optional[str] = ..., confidence: _Optional[float] = ..., alternatives: _Optional[_Iterable[_Union[Alternative, _Mapping]]] = ..., question_words: _Optional[_Iterable[str]] = ..., levels: _Optional[_Iterable[_Union[LevelAttention, _Mapping]]] = ..., premises: _Optional[_Iterable[_Union[_caption_pb2.RankedText, _Mapping]]] = ...) -> None: ...

class Alternative(_message.Message):
    __slots__ = ("text", "confidence")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    text: str
    confidence: float
    def __init__(self, text: _Optional[str] = ..., confidence: _Optional[float] = ...) -> None: ...

class LevelAttention(_message.Message):
    __slots__ = ("level", "image", "word_weights")
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    WORD_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    level: str
    image: _common_pb2.AttentionMap
    word_weights: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, level: _Optional[str] = ..., image: _Optional[_Union[_common_pb2.AttentionMap, _Mapping]] = ..., word_weights: _Optional[_Iterable[float]] = ...) -> None: ...

class GetVqaInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetVqaInfoResponse(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: _common_pb2.ModelInfo
    def __init__(self, model: _Optional[_Union[_common_pb2.ModelInfo, _Mapping]] = ...) -> None: ...
