from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Priority(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PRIORITY_UNSPECIFIED: _ClassVar[Priority]
    PRIORITY_INTERACTIVE: _ClassVar[Priority]
    PRIORITY_BULK: _ClassVar[Priority]

class FeatureSource(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FEATURE_SOURCE_UNSPECIFIED: _ClassVar[FeatureSource]
    FEATURE_SOURCE_COMPUTED: _ClassVar[FeatureSource]
    FEATURE_SOURCE_MEMORY: _ClassVar[FeatureSource]
    FEATURE_SOURCE_REDIS: _ClassVar[FeatureSource]
PRIORITY_UNSPECIFIED: Priority
PRIORITY_INTERACTIVE: Priority
PRIORITY_BULK: Priority
FEATURE_SOURCE_UNSPECIFIED: FeatureSource
FEATURE_SOURCE_COMPUTED: FeatureSource
FEATURE_SOURCE_MEMORY: FeatureSource
FEATURE_SOURCE_REDIS: FeatureSource

class Image(_message.Message):
    __slots__ = ("data", "key")
    DATA_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    key: str
    def __init__(self, data: _Optional[bytes] = ..., key: _Optional[str] = ...) -> None: ...

class AttentionMap(_message.Message):
    __slots__ = ("height", "width", "weights")
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    height: int
    width: int
    weights: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ..., weights: _Optional[_Iterable[float]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("reason", "field", "message")
    REASON_FIELD_NUMBER: _ClassVar[int]
    FIELD_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    reason: str
    field: str
    message: str
    def __init__(self, reason: _Optional[str] = ..., field: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ("image_key", "image_width", "image_height", "features", "queue_seconds", "compute_seconds", "model_revision", "model_precision", "namer_revision")
    IMAGE_KEY_FIELD_NUMBER: _ClassVar[int]
    IMAGE_WIDTH_FIELD_NUMBER: _ClassVar[int]
    IMAGE_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    QUEUE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MODEL_REVISION_FIELD_NUMBER: _ClassVar[int]
    MODEL_PRECISION_FIELD_NUMBER: _ClassVar[int]
    NAMER_REVISION_FIELD_NUMBER: _ClassVar[int]
    image_key: str
    image_width: int
    image_height: int
    features: FeatureSource
    queue_seconds: float
    compute_seconds: float
    model_revision: str
    model_precision: str
    namer_revision: str
    def __init__(self, image_key: _Optional[str] = ..., image_width: _Optional[int] = ..., image_height: _Optional[int] = ..., features: _Optional[_Union[FeatureSource, str]] = ..., queue_seconds: _Optional[float] = ..., compute_seconds: _Optional[float] = ..., model_revision: _Optional[str] = ..., model_precision: _Optional[str] = ..., namer_revision: _Optional[str] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("max_image_bytes", "max_image_pixels", "max_items", "max_regions", "max_map_cells", "max_text_characters", "max_tokens", "max_beams", "max_texts", "max_windows", "max_side", "max_request_regions", "max_request_runs", "max_reply_bytes", "max_request_tokens")
    MAX_IMAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_IMAGE_PIXELS_FIELD_NUMBER: _ClassVar[int]
    MAX_ITEMS_FIELD_NUMBER: _ClassVar[int]
    MAX_REGIONS_FIELD_NUMBER: _ClassVar[int]
    MAX_MAP_CELLS_FIELD_NUMBER: _ClassVar[int]
    MAX_TEXT_CHARACTERS_FIELD_NUMBER: _ClassVar[int]
    MAX_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MAX_BEAMS_FIELD_NUMBER: _ClassVar[int]
    MAX_TEXTS_FIELD_NUMBER: _ClassVar[int]
    MAX_WINDOWS_FIELD_NUMBER: _ClassVar[int]
    MAX_SIDE_FIELD_NUMBER: _ClassVar[int]
    MAX_REQUEST_REGIONS_FIELD_NUMBER: _ClassVar[int]
    MAX_REQUEST_RUNS_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_REQUEST_TOKENS_FIELD_NUMBER: _ClassVar[int]
    max_image_bytes: int
    max_image_pixels: int
    max_items: int
    max_regions: int
    max_map_cells: int
    max_text_characters: int
    max_tokens: int
    max_beams: int
    max_texts: int
    max_windows: int
    max_side: int
    max_request_regions: int
    max_request_runs: int
    max_reply_bytes: int
    max_request_tokens: int
    def __init__(self, max_image_bytes: _Optional[int] = ..., max_image_pixels: _Optional[int] = ..., max_items: _Optional[int] = ..., max_regions: _Optional[int] = ..., max_map_cells: _Optional[int] = ..., max_text_characters: _Optional[int] = ..., max_tokens: _Optional[int] = ..., max_beams: _Optional[int] = ..., max_texts: _Optional[int] = ..., max_windows: _Optional[int] = ..., max_side: _Optional[int] = ..., max_request_regions: _Optional[int] = ..., max_request_runs: _Optional[int] = ..., max_reply_bytes: _Optional[int] = ..., max_request_tokens: _Optional[int] = ...) -> None: ...

class ModelInfo(_message.Message):
    __slots__ = ("name", "revision", "grid_height", "grid_width", "precision", "device", "policies", "default_policy", "levels", "answers", "limits", "abilities", "namer", "layers", "heads")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    GRID_HEIGHT_FIELD_NUMBER: _ClassVar[int]
    GRID_WIDTH_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    POLICIES_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_POLICY_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    ABILITIES_FIELD_NUMBER: _ClassVar[int]
    NAMER_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    HEADS_FIELD_NUMBER: _ClassVar[int]
    name: str
    revision: str
    grid_height: int
    grid_width: int
    precision: str
    device: str
    policies: _containers.RepeatedScalarFieldContainer[str]
    default_policy: str
    levels: _containers.RepeatedScalarFieldContainer[str]
    answers: _containers.RepeatedScalarFieldContainer[str]
    limits: Limits
    abilities: _containers.RepeatedScalarFieldContainer[str]
    namer: ModelInfo
    layers: int
    heads: int
    def __init__(self, name: _Optional[str] = ..., revision: _Optional[str] = ..., grid_height: _Optional[int] = ..., grid_width: _Optional[int] = ..., precision: _Optional[str] = ..., device: _Optional[str] = ..., policies: _Optional[_Iterable[str]] = ..., default_policy: _Optional[str] = ..., levels: _Optional[_Iterable[str]] = ..., answers: _Optional[_Iterable[str]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., abilities: _Optional[_Iterable[str]] = ..., namer: _Optional[_Union[ModelInfo, _Mapping]] = ..., layers: _Optional[int] = ..., heads: _Optional[int] = ...) -> None: ...
