from lookhere.v1 import caption_pb2 as _caption_pb2
from lookhere.v1 import common_pb2 as _common_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FindRequest(_message.Message):
    __slots__ = ("image", "texts", "min_score", "max_regions", "segment", "skip_second_look", "priority", "no_store")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    MIN_SCORE_FIELD_NUMBER: _ClassVar[int]
    MAX_REGIONS_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    SKIP_SECOND_LOOK_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    NO_STORE_FIELD_NUMBER: _ClassVar[int]
    image: _common_pb2.Image
    texts: _containers.RepeatedScalarFieldContainer[str]
    min_score: float
    max_regions: int
    segment: bool
    skip_second_look: bool
    priority: _common_pb2.Priority
    no_store: bool
    def __init__(self, image: _Optional[_Union[_common_pb2.Image, _Mapping]] = ..., texts: _Optional[_Iterable[str]] = ..., min_score: _Optional[float] = ..., max_regions: _Optional[int] = ..., segment: bool = ..., skip_second_look: bool = ..., priority: _Optional[_Union[_common_pb2.Priority, str]] = ..., no_store: bool = ...) -> None: ...

class FindResponse(_message.Message):
    __slots__ = ("regions", "receipt")
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    regions: _containers.RepeatedCompositeFieldContainer[Found]
    receipt: _common_pb2.Receipt
    def __init__(self, regions: _Optional[_Iterable[_Union[Found, _Mapping]]] = ..., receipt: _Optional[_Union[_common_pb2.Receipt, _Mapping]] = ...) -> None: ...

class Found(_message.Message):
    __slots__ = ("query", "box", "score", "mask")
    QUERY_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    query: str
    box: _caption_pb2.Box
    score: float
    mask: _caption_pb2.Mask
    def __init__(self, query: _Optional[str] = ..., box: _Optional[_Union[_caption_pb2.Box, _Mapping]] = ..., score: _Optional[float] = ..., mask: _Optional[_Union[_caption_pb2.Mask, _Mapping]] = ...) -> None: ...

class GetFindInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetFindInfoResponse(_message.Message):
    __slots__ = ("model", "segmenter")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SEGMENTER_FIELD_NUMBER: _ClassVar[int]
    model: _common_pb2.ModelInfo
    segmenter: _common_pb2.ModelInfo
    def __init__(self, model: _Optional[_Union[_common_pb2.ModelInfo, _Mapping]] = ..., segmenter: _Optional[_Union[_common_pb2.ModelInfo, _Mapping]] = ...) -> None: ...
