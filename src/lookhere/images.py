"""The one image loader: any ordinary file becomes upright 8-bit sRGB."""

import functools
import hashlib
import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from lookhere.errors import InvalidInput, LimitExceeded

MAX_PIXELS = 80_000_000
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".avif", ".heic", ".heif"}
)
# Named, because Pillow would hand some other formats (EPS) to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM")
_ORIENTATION = ExifTags.Base.Orientation
_QUARTER_TURNS = (5, 6, 7, 8)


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


ImageSource = bytes | str | os.PathLike[str] | Image.Image | ImageKey


def image_payload(source: ImageSource) -> bytes | ImageKey:
    """What is sent for `source`: a file's bytes, or the key of an earlier reply."""
    if isinstance(source, bytes | ImageKey):
        return source
    if isinstance(source, Image.Image):
        return encode_png(_to_rgb(ImageOps.exif_transpose(source)))
    return read_image_file(Path(source))


def read_image_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidInput("image", f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InvalidInput("image", f"{str(path)!r} is no file name: {error}") from error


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
        tag = image.info.get("original_orientation") or image.getexif().get(_ORIENTATION)
        return tag if isinstance(tag, int) and 1 <= tag <= 8 else 1


def image_size(data: bytes) -> tuple[int, int]:
    """Upright (width, height), from the header."""
    with _opened(data) as image:
        turned = image.getexif().get(_ORIENTATION) in _QUARTER_TURNS
        # Pillow's TIFF reader already reports the upright size.
        return image.size[::-1] if turned and image.format != "TIFF" else image.size


def load_image(data: bytes, *, enough: int | None = None) -> Image.Image:
    """Decode to upright RGB, transparency flattened onto white.

    With `enough`, a large JPEG may come back smaller, but with no side under that many pixels.
    """
    with _opened(data) as image:
        if enough:
            image.draft(None, (enough, enough))
        return _to_rgb(ImageOps.exif_transpose(image))


def load_grey(data: bytes) -> np.ndarray:
    """Upright (height, width) values of a mask or map file, at the file's own depth.

    Transparent pixels are zero. A palette image whose index 0 is black counts as labels.
    """
    with _opened(data) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):
            return np.asarray(image)
        pixels = np.asarray(image.convert("RGBA"))
        colour, alpha = pixels[..., :3].max(axis=2), pixels[..., 3]
        if alpha.min() == 255:
            return np.asarray(colour)
        painted = colour * (alpha / np.float32(255))
        # Black paint on a transparent layer lives in the alpha channel alone.
        return np.asarray(painted if painted.any() else alpha)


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
    too_large = LimitExceeded("image", f"has more than the limit of {MAX_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(data), formats=_readable_formats())
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except InvalidInput:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        known = ", ".join(_readable_formats())
        raise InvalidInput("image", f"is not an image in a known format ({known})") from None
    except Exception as error:  # decoders report damage with many exception types
        raise InvalidInput("image", f"is damaged: {error}") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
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
    if image.mode.startswith("I;16"):
        white = 65535.0
    else:  # 32-bit files do not state their range
        white = next((level for level in (1.0, 255.0, 65535.0) if peak <= level), peak)
    return Image.fromarray(np.rint(values.clip(0) * (255 / white)).astype(np.uint8))
