"""The one image loader: any ordinary file becomes upright 8-bit sRGB."""

import functools
import hashlib
import io
import logging
import os
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from lookhere.errors import InvalidInput, LimitExceeded
from lookhere.limits import MAX_PIXELS, MAX_SIDE

logger = logging.getLogger(__name__)

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".avif", ".heic", ".heif"}
)
# Named, because Pillow would hand some other formats (EPS) to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM")
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_ORIENTATION = ExifTags.Base.Orientation
_QUARTER_TURNS = (5, 6, 7, 8)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MAY_HOLD_ORIENTATION = ("exif", "Raw profile type exif", "XML:com.adobe.xmp", "xmp")


@dataclass(frozen=True)
class ImageKey:
    """Stands for an image that a service has seen: the SHA-256 of its bytes, in hex."""

    digest: str

    def __post_init__(self) -> None:
        if len(self.digest) != 64 or not set(self.digest) <= set("0123456789abcdef"):
            raise InvalidInput("image.key", "expected the 64 hex digits of an earlier reply")

    @classmethod
    def of(cls, data: bytes) -> "ImageKey":
        return cls(hashlib.sha256(data).hexdigest())


class _Readable(Protocol):
    def read(self) -> bytes: ...


class _Array(Protocol):
    def __array__(self) -> Any: ...


ImageSource = bytes | str | os.PathLike[str] | Image.Image | ImageKey | _Readable | _Array


def image_payload(source: ImageSource) -> bytes | ImageKey:
    """What is sent for `source`: a file's bytes, or the key of an earlier reply."""
    if isinstance(source, bytes | ImageKey):
        return source
    if isinstance(source, Image.Image):
        return encode_png(_to_rgb(_upright(source)))
    if isinstance(source, str | os.PathLike):
        return read_image_file(Path(source))
    if isinstance(source, bytearray | memoryview):
        return bytes(source)
    if hasattr(source, "read"):
        return _file_bytes(source)
    if hasattr(source, "__array__"):
        return encode_png(_to_rgb(_array_image(as_array(source))))
    kinds = "a path, bytes, a file, a Pillow image or an array"
    raise InvalidInput("image", f"a {type(source).__name__} is not {kinds}")


def as_array(values: Any) -> np.ndarray:
    """Also of a tensor that is on a GPU, needs gradients, or has a type that NumPy lacks."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InvalidInput("array", "has rows of different lengths") from error


def _file_bytes(file: Any) -> bytes:
    if isinstance(file, io.TextIOBase):
        raise InvalidInput("image", 'the file is open as text; open it with "rb"')
    # As Pillow does, so that a buffer that was just written, or used before, is read whole.
    if hasattr(file, "seekable") and file.seekable():
        file.seek(0)
    return bytes(file.read())


def _array_image(pixels: np.ndarray) -> Image.Image:
    """Grey, RGB or RGBA; channels last or first; 8 or 16 bits, or floats from 0 to 1 or 255."""
    pixels = pixels[0] if pixels.ndim == 4 and len(pixels) == 1 else pixels
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4):
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise InvalidInput("image", "must be one picture with 1, 3 or 4 channels, first or last")
    check_size("image", pixels.shape[1], pixels.shape[0])
    if pixels.dtype.kind not in "biuf":
        raise InvalidInput("image", f"holds {pixels.dtype}, not numbers")
    if pixels.dtype != np.uint8:
        low, high = float(pixels.min()), float(pixels.max())
        # Resizing takes floats a little past their range.
        is_unit = pixels.dtype.kind in "bf" and high <= 1.2
        white = 1 if is_unit else 65535 if pixels.dtype == np.uint16 and high > 255 else 255
        if not (-0.2 * (1 if high < 10 else white) <= low and high <= 1.2 * white):
            raise InvalidInput(
                "image", f"has values from {low:g} to {high:g}; undo any normalisation first"
            )
        pixels = np.rint(pixels * (255 / white)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def check_size(field: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise _too_large(field)
    if max(width, height) > MAX_SIDE:
        raise LimitExceeded(field, f"is {width:,} x {height:,}; the limit is {MAX_SIDE:,} a side")


def _too_large(field: str) -> LimitExceeded:
    return LimitExceeded(field, f"has more than the limit of {MAX_PIXELS:,} pixels")


def read_image_file(path: Path, name: str | None = None) -> bytes:
    """`name` is what errors call the file, where they must not show its local path."""
    name = name or str(path)
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidInput("image", f"cannot read {name}: {error.strerror}") from error
    except ValueError as error:
        raise InvalidInput("image", f"{name!r} is no file name: {error}") from error


def encode_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1, icc_profile=None)
    return buffer.getvalue()


def encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def image_orientation(data: bytes) -> int:
    """The EXIF orientation, 1 to 8, that turns the stored pixels upright."""
    with _opened(data) as image:
        # The HEIC reader turns the pixels itself, and moves the tag.
        tag = image.info.get("original_orientation")
        return tag if isinstance(tag, int) and tag in _TURNS else _stated_orientation(image, data)


def image_size(data: bytes) -> tuple[int, int]:
    """Upright (width, height), from the header."""
    with _opened(data) as image:
        turned = _stated_orientation(image, data) in _QUARTER_TURNS
        # Pillow's TIFF reader already reports the upright size.
        return image.size[::-1] if turned and image.format != "TIFF" else image.size


def load_image(source: ImageSource, *, enough: int | None = None) -> Image.Image:
    """A path, bytes, a file, an image or an array as upright RGB, with transparency on white.

    With `enough`, a large JPEG may come back smaller, but with no side under that many pixels.
    """
    data = image_payload(source)
    if isinstance(data, ImageKey):
        raise InvalidInput("image", "a key holds no pixels; give the file that it stands for")
    try:
        return _decoded(data, enough)
    except InvalidInput:
        if not data.startswith(_JPEG_START) or data.endswith(_JPEG_END):
            raise
        # Some cameras leave the end marker out. If more bytes change no pixel, only that is lost.
        with suppress(InvalidInput):
            ended, padded = (_decoded(data + more + _JPEG_END, enough) for more in (b"", b"U" * 64))
            if ended == padded:
                return ended
        raise


def _decoded(data: bytes, enough: int | None) -> Image.Image:
    with _opened(data) as image:
        if enough:
            image.draft(None, (enough, enough))
        is_deep = image.format in ("PNG", "TIFF") and ";16" in str(getattr(image, "tile", ""))
        upright = _upright(image)
        if is_deep and upright.mode == "RGB" and 0 < np.asarray(upright).max() < 16:
            # Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data four bits.
            logger.warning("a 16-bit image uses 12 bits at most; scaling it up from black")
            upright = upright.point(lambda value: value * 17)
        return _to_rgb(upright)


def load_unconverted(data: bytes) -> Image.Image:
    """Upright, in the file's own mode and depth: for masks and maps, whose values are data."""
    with _opened(data) as image:
        return _upright(image)


def _upright(image: Image.Image) -> Image.Image:
    """A turned copy. Pillow's `exif_transpose` rewrites the tags, and fails on a mistyped one."""
    image.load()  # a TIFF turns itself here, and drops its tag
    if (orientation := _orientation(image)) == 1:
        return image.copy()
    turned = image.transpose(_TURNS[orientation])
    turned.info = {k: v for k, v in turned.info.items() if k not in _MAY_HOLD_ORIENTATION}
    return turned


def _orientation(image: Image.Image) -> int:
    """From the metadata that has been read so far. Unreadable metadata turns nothing."""
    try:
        tag = Image.Image.getexif(image).get(_ORIENTATION)  # the PNG reader's own would decode
    except (SyntaxError, ValueError, TypeError, OSError, struct.error):
        return 1
    return next((known for known in _TURNS if known == tag), 1)


def _stated_orientation(image: Image.Image, data: bytes) -> int:
    """Without decoding. A PNG's metadata may follow its pixels, so it is read without them."""
    if image.format != "PNG":
        return _orientation(image)
    chunks, at = [data[:8]], 8
    while at + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        if kind == b"IEND" or at + length + 12 > len(data):
            break
        if kind in (b"IHDR", b"eXIf", b"tEXt", b"zTXt", b"iTXt"):
            body = data[at + 4 : at + 8 + length]
            # Pillow checks the sums of early chunks only, so a late one's must not matter here.
            chunks += [data[at : at + 4], body, struct.pack(">I", zlib.crc32(body))]
        at += length + 12
    with Image.open(io.BytesIO(b"".join([*chunks, b"\0\0\0\0IDAT"])), formats=["PNG"]) as bare:
        return _orientation(bare)


@functools.cache
def _readable_formats() -> tuple[str, ...]:
    with suppress(ImportError):  # a client-only install may lack it
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    if not data:
        raise InvalidInput("image", "is empty")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(data), formats=_readable_formats())
        with image:
            check_size("image", *image.size)
            yield image
    except (InvalidInput, MemoryError):  # a lack of memory is no fault of the file
        raise
    except Image.DecompressionBombError:
        raise _too_large("image") from None
    except UnidentifiedImageError:
        if data.startswith((b"II*\0", b"MM\0*")):
            problem = "is a TIFF that is damaged, or of a kind that is not read, as float colour is"
            raise InvalidInput("image", f"{problem}; save it with 8 or 16 bits") from None
        known = ", ".join(_readable_formats())
        raise InvalidInput("image", f"is not an image in a known format ({known})") from None
    except Exception as error:  # decoders report damage with many exception types
        if isinstance(error, OSError) and str(error).startswith("out of memory"):
            raise MemoryError(str(error)) from error
        raise InvalidInput("image", f"is damaged: {error}") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    if image.mode == "P":
        image = image.convert("RGB")  # the profile applies to the palette's colours too
    if profile and image.mode in ("RGB", "CMYK"):
        # A broken profile is no reason to refuse the pixels.
        with suppress(ImageCms.PyCMSError, OSError):
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if "srgb" not in ImageCms.getProfileDescription(source).lower():
                srgb = ImageCms.createProfile("sRGB")
                image = ImageCms.profileToProfile(image, source, srgb, outputMode="RGB") or image
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey down; Pillow's own conversion would clip it to white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    peak = float(values.max())
    # Cameras put 10, 12 or 14 bits in a deeper file, and no file states its range. A dim 16-bit
    # picture may stay within 14 bits too, so that range counts only when it is reached exactly.
    is_16_bit = image.mode.startswith("I;16")
    levels = (
        (255.0, 1023.0, 4095.0, 65535.0) if is_16_bit else (1.0, 255.0, 1023.0, 4095.0, 65535.0)
    )
    white = peak if peak == 16383 else next((level for level in levels if peak <= level), peak)
    if white in (1023, 4095, 16383) or (is_16_bit and 0 < peak < 16383):
        logger.warning("an image's values reach only %d; reading %d as white", peak, white)
    return Image.fromarray(np.rint(values.clip(0) * (255 / white)).astype(np.uint8))
