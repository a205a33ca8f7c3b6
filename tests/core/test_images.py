import json
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from lookhere import AttentionMap, InvalidInput, LimitExceeded, load_image
from lookhere.datasets.region_files import load_map, load_masks
from lookhere.images import image_orientation, image_size
from tests.support.data import blocks, png, saved, turned

pillow_heif.register_heif_opener()


def assert_alike(image, expected, tolerance=12):
    assert (image.mode, image.size) == ("RGB", expected.size)
    assert np.abs(np.asarray(image, float) - np.asarray(expected, float)).mean() <= tolerance


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF"])
def test_every_format_gives_the_same_picture(format):
    assert_alike(load_image(saved(blocks(), format)), blocks())


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_come_out_upright(format, orientation):
    stored = blocks(size=(120, 72))
    data = turned(stored, orientation, format)
    stored.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(stored)
    assert_alike(load_image(data), upright, 20)
    assert image_size(data) == upright.size
    assert image_orientation(data) == orientation


@pytest.mark.parametrize(
    ("mode", "format"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("LA", "PNG"), ("1", "TIFF")],
)
def test_colour_modes_become_rgb(mode, format):
    image = blocks().convert(mode)
    assert_alike(load_image(saved(image, format)), image.convert("RGB"))


def test_lab_colour_from_a_scanner():
    profiles = ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB")
    lab = ImageCms.profileToProfile(blocks(), *profiles, outputMode="LAB")
    assert_alike(load_image(saved(lab, "TIFF")), blocks())


@pytest.mark.parametrize(
    ("value", "dtype", "format"),
    [(32768, "<u2", "PNG"), (32768, ">u2", "TIFF"), (0.5, "f4", "TIFF"), (32768, "i4", "TIFF")],
)
def test_deep_grey_stays_mid_grey(value, dtype, format):
    image = load_image(saved(Image.fromarray(np.full((4, 4), value, dtype)), format))
    assert image.getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize("format", ["PNG", "WEBP", "GIF", "TIFF"])
def test_transparency_is_flattened_onto_white(format):
    shape = Image.new("RGBA", (32, 32), (0, 0, 0, 0))
    shape.paste((0, 0, 0, 255), (8, 8, 24, 24))
    image = load_image(saved(shape, format))
    assert image.getpixel((0, 0)) == (255, 255, 255)
    assert max(image.getpixel((16, 16))) < 8


@given(
    st.sampled_from(["JPEG", "PNG", "GIF", "BMP", "WEBP"]),
    st.integers(0, 400),
    st.binary(max_size=4),
)
def test_a_damaged_file_is_read_or_refused_by_name(format, place, junk):
    data = saved(blocks(size=(24, 24)), format)
    try:
        assert load_image(data[:place] + junk + data[place + 3 :]).mode == "RGB"
    except InvalidInput as error:
        assert error.field == "image"  # noqa: PT017


def test_too_many_pixels_are_refused_from_the_header_alone():
    header = b"IHDR" + struct.pack(">IIBBBBB", 10_000, 9_000, 8, 2, 0, 0, 0)
    claim = png()[:12] + header + struct.pack(">I", zlib.crc32(header)) + png()[33:]
    with pytest.raises(LimitExceeded, match="80,000,000 pixels"):
        load_image(claim)


WEIGHTS = np.array([[0, 50, 0], [200, 0, 100]], np.uint8)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("map.npy", lambda path: np.save(path, WEIGHTS.astype(">f8"))),
        ("batch.npy", lambda path: np.save(path, np.asfortranarray(WEIGHTS[None, None]))),
        ("map.PNG", lambda path: Image.fromarray(WEIGHTS).save(path)),
        ("deep.png", lambda path: Image.fromarray(WEIGHTS.astype(np.uint16)).save(path)),
        ("map.JSON", lambda path: path.write_text(json.dumps(WEIGHTS.tolist()), "utf-16")),
        ("named.json", lambda path: path.write_text(json.dumps({"weights": WEIGHTS.tolist()}))),
        (
            "reply.json",
            lambda path: path.write_text(
                json.dumps({"height": 2, "width": 3, "weights": WEIGHTS.ravel().tolist()})
            ),
        ),
    ],
)
def test_map_files(tmp_path, name, write):
    write(tmp_path / name)
    assert load_map(tmp_path / name) == AttentionMap(WEIGHTS)


def test_a_map_of_one_row_keeps_its_shape(tmp_path):
    np.save(tmp_path / "row.npy", np.ones((1, 1, 5)))
    assert load_map(tmp_path / "row.npy").weights.shape == (1, 5)


def test_a_pickled_array_is_never_loaded(tmp_path):
    np.save(tmp_path / "map.npy", np.array([[{}]], object))
    with pytest.raises(InvalidInput, match=r"map\.npy: is not a readable array"):
        load_map(tmp_path / "map.npy")


@pytest.mark.parametrize("kind", ["zero-one", "white", "lossy", "paint"])
def test_mask_files(tmp_path, kind):
    inside = np.zeros((32, 48), np.uint8)
    inside[5:20, 11:30] = 1
    paint = np.dstack([0 * inside] * 3 + [255 * inside])
    pixels = {"zero-one": inside, "paint": paint}.get(kind, 255 * inside)
    path = tmp_path / ("mask.jpg" if kind == "lossy" else "mask.png")
    Image.fromarray(pixels).save(path)
    assert (load_masks(path, (48, 32))[0].to_array() == inside).all()
