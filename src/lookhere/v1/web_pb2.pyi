from lookhere.v1 import caption_pb2 as _caption_pb2
from lookhere.v1 import common_pb2 as _common_pb2
from lookhere.v1 import vqa_pb2 as _vqa_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AskRequest(_message.Message):
    __slots__ = ("image", "question", "level", "policy", "no_store", "regions", "return_attention")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    QUESTION_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    NO_STORE_FIELD_NUMBER: _ClassVar[int]
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    RETURN_ATTENTION_FIELD_NUMBER: _ClassVar[int]
    image: _common_pb2.Image
    question: str
    level: str
    policy: str
    no_store: bool
    regions: _containers.RepeatedCompositeFieldContainer[_caption_pb2.Region]
    return_attention: bool
    def __init__(self, image: _Optional[_Union[_common_pb2.Image, _Mapping]] = ..., question: _Optional[str] = ..., level: _Optional[str] = ..., policy: _Optional[str] = ..., no_store: bool = ..., regions: _Optional[_Iterable[_Union[_caption_pb2.Region, _Mapping]]] = ..., return_attention: bool = ...) -> None: ...

class AskResponse(_message.Message):
    __slots__ = ("answer", "confidence", "alternatives", "caption", "box", "attention", "sure", "name", "mask", "missing")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    ALTERNATIVES_FIELD_NUMBER: _ClassVar[int]
    CAPTION_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    ATTENTION_FIELD_NUMBER: _ClassVar[int]
    SURE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    answer: str
    confidence: float
    alternatives: _containers.RepeatedCompositeFieldContainer[_vqa_pb2.Alternative]
    caption: str
    box: _caption_pb2.Box
    attention: _common_pb2.AttentionMap
    sure: bool
    name: str
    mask: _caption_pb2.Mask
    missing: str
    def __init__(self, answer: _Optional[str] = ..., confidence: _Optional[float] = ..., alternatives: _Optional[_Iterable[_Union[_vqa_pb2.Alternative, _Mapping]]] = ..., caption: _Optional[str] = ..., box: _Optional[_Union[_caption_pb2.Box, _Mapping]] = ..., attention: _Optional[_Union[_common_pb2.AttentionMap, _Mapping]] = ..., sure: bool = ..., name: _Optional[str] = ..., mask: _Optional[_Union[_caption_pb2.Mask, _Mapping]] = ..., missing: _Optional[str] = ...) -> None: ...

class PreviewRequest(_message.Message):
    __slots__ = ("data", "full_size")
    DATA_FIELD_NUMBER: _ClassVar[int]
    FULL_SIZE_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    full_size: bool
    def __init__(self, data: _Optional[bytes] = ..., full_size: bool = ...) -> None: ...

class PreviewResponse(_message.Message):
    __slots__ = ("jpeg", "width", "height")
    JPEG_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    jpeg: bytes
    width: int
    height: int
    def __init__(self, jpeg: _Optional[bytes] = ..., width: _Optional[int] = ..., height: _Optional[int] = ...) -> None: ...

class InfoResponse(_message.Message):
    __slots__ = ("captioner", "vqa")
    CAPTIONER_FIELD_NUMBER: _ClassVar[int]
    VQA_FIELD_NUMBER: _ClassVar[int]
    captioner: _common_pb2.ModelInfo
    vqa: _common_pb2.ModelInfo
    def __init__(self, captioner: _Optional[_Union[_common_pb2.ModelInfo, _Mapping]] = ..., vqa: _Optional[_Union[_common_pb2.ModelInfo, _Mapping]] = ...) -> None: ...
