from lookhere.v1 import caption_pb2 as _caption_pb2
from lookhere.v1 import common_pb2 as _common_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DescribeRequest(_message.Message):
    __slots__ = ("image", "max_regions", "min_confidence", "like", "priority", "no_store")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    MAX_REGIONS_FIELD_NUMBER: _ClassVar[int]
    MIN_CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    LIKE_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    NO_STORE_FIELD_NUMBER: _ClassVar[int]
    image: _common_pb2.Image
    max_regions: int
    min_confidence: float
    like: _caption_pb2.Target
    priority: _common_pb2.Priority
    no_store: bool
    def __init__(self, image: _Optional[_Union[_common_pb2.Image, _Mapping]] = ..., max_regions: _Optional[int] = ..., min_confidence: _Optional[float] = ..., like: _Optional[_Union[_caption_pb2.Target, _Mapping]] = ..., priority: _Optional[_Union[_common_pb2.Priority, str]] = ..., no_store: bool = ...) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ("caption", "regions", "receipt", "segmenter_revision", "spans")
    CAPTION_FIELD_NUMBER: _ClassVar[int]
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    SEGMENTER_REVISION_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    caption: str
    regions: _containers.RepeatedCompositeFieldContainer[Thing]
    receipt: _common_pb2.Receipt
    segmenter_revision: str
    spans: _containers.RepeatedCompositeFieldContainer[_caption_pb2.Span]
    def __init__(self, caption: _Optional[str] = ..., regions: _Optional[_Iterable[_Union[Thing, _Mapping]]] = ..., receipt: _Optional[_Union[_common_pb2.Receipt, _Mapping]] = ..., segmenter_revision: _Optional[str] = ..., spans: _Optional[_Iterable[_Union[_caption_pb2.Span, _Mapping]]] = ...) -> None: ...

class Thing(_message.Message):
    __slots__ = ("box", "mask", "caption")
    BOX_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    CAPTION_FIELD_NUMBER: _ClassVar[int]
    box: _caption_pb2.Box
    mask: _caption_pb2.Mask
    caption: _caption_pb2.Caption
    def __init__(self, box: _Optional[_Union[_caption_pb2.Box, _Mapping]] = ..., mask: _Optional[_Union[_caption_pb2.Mask, _Mapping]] = ..., caption: _Optional[_Union[_caption_pb2.Caption, _Mapping]] = ...) -> None: ...

class SegmentRequest(_message.Message):
    __slots__ = ("image", "regions", "priority", "no_store")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    NO_STORE_FIELD_NUMBER: _ClassVar[int]
    image: _common_pb2.Image
    regions: _containers.RepeatedCompositeFieldContainer[_caption_pb2.Region]
    priority: _common_pb2.Priority
    no_store: bool
    def __init__(self, image: _Optional[_Union[_common_pb2.Image, _Mapping]] = ..., regions: _Optional[_Iterable[_Union[_caption_pb2.Region, _Mapping]]] = ..., priority: _Optional[_Union[_common_pb2.Priority, str]] = ..., no_store: bool = ...) -> None: ...

class SegmentResponse(_message.Message):
    __slots__ = ("results", "receipt")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[SegmentResult]
    receipt: _common_pb2.Receipt
    def __init__(self, results: _Optional[_Iterable[_Union[SegmentResult, _Mapping]]] = ..., receipt: _Optional[_Union[_common_pb2.Receipt, _Mapping]] = ...) -> None: ...

class SegmentResult(_message.Message):
    __slots__ = ("mask", "error", "box")
    MASK_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    mask: _caption_pb2.Mask
    error: _common_pb2.Error
    box: _caption_pb2.Box
    def __init__(self, mask: _Optional[_Union[_caption_pb2.Mask, _Mapping]] = ..., error: _Optional[_Union[_common_pb2.Error, _Mapping]] = ..., box: _Optional[_Union[_caption_pb2.Box, _Mapping]] = ...) -> None: ...

class GetDescribeInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetDescribeInfoResponse(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: _common_pb2.ModelInfo
    def __init__(self, model: _Optional[_Union[_common_pb2.ModelInfo, _Mapping]] = ...) -> None: ...
