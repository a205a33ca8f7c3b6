"""Masks and images that are easy to misread, each with its right value."""

import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageFilter

from lookhere import ImageKey, InvalidInput, load_image
from lookhere.datasets.region_files import load_masks
from lookhere.images import image_orientation, image_payload, image_size
from tests.support.data import blocks, saved, turned, write_json

SAMPLES = Path(__file__).parent / "samples"
BLOCK = np.zeros((48, 64), bool)
BLOCK[8:24, 8:24] = True


def inside(path):
    [mask] = load_masks(path, (64, 48))
    return mask.to_array()


def read_back(folder, values):
    np.save(folder / "mask.npy", values)
    return inside(folder / "mask.npy")


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


@pytest.mark.parametrize(
    ("name", "pixels", "said"),
    [
        ("instance-id-mask/mask.png", 1920, "its 9 labels are all inside"),
        ("void-label-mask/mask.png", 1920, "255 is taken for void"),
        ("ignore-label-mask/mask.npy", 256, "values above 0 are inside"),
        ("logit-mask/mask.npy", 256, "values above 0 are inside"),
        ("cutout-mask/mask.png", 576, ""),
        ("sam-mask-list/a.json", 256, ""),
    ],
)
def test_masks_as_tools_write_them(caplog, name, pixels, said):
    assert inside(SAMPLES / name).sum() == pixels
    assert said in caplog.text if said else not caplog.text


@given(
    st.lists(st.integers(1, 200), min_size=1, max_size=40, unique=True),
    st.sampled_from(["u1", "u2", "i8", "f4"]),
)
def test_every_id_is_inside(tmp_path, ids, dtype):
    patches = np.zeros((7, 14), dtype)
    patches[:, ::2].flat[: len(ids)] = ids
    values = patches.repeat(6, 0).repeat(6, 1)
    assert (read_back(tmp_path, values) == (values > 0)).all()


@pytest.mark.parametrize(
    ("outside", "within", "corner"),
    [
        (0.02, 0.6, 0.4),  # probabilities, not half the peak
        (-0.03, 1.04, 0.01),  # after resizing
        (-7.5, 0.3, -0.1),
        (0, 1, 255),
        (0, 26001, 65535),
        (-100, 3, 0),
        (1, 2, 1),
    ],
)
def test_arrays(tmp_path, outside, within, corner):
    values = np.where(BLOCK, within, outside)
    values[40:, 60:] = corner
    assert (read_back(tmp_path, values) == BLOCK).all()


@pytest.mark.parametrize("blur", [0.6, 3, 12])
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_soft_mask_is_cut_at_half(tmp_path, blur, suffix):
    large = BLOCK.repeat(8, 0).repeat(8, 1)
    image = Image.fromarray(large).convert("L").filter(ImageFilter.GaussianBlur(blur))
    image.save(tmp_path / f"mask.{suffix}")
    stored = np.asarray(Image.open(tmp_path / f"mask.{suffix}"))
    assert (inside(tmp_path / f"mask.{suffix}") == (stored > 127)).all()


def test_specks_of_noise_are_no_labels(tmp_path):
    values = BLOCK * 255
    values[30::3, 30::3] = 2
    assert (read_back(tmp_path, values) == BLOCK).all()


@pytest.mark.parametrize(
    "colours", [[(255, 0, 0), (0, 0, 50)], [(v, v, v) for v in range(255, 0, -17)]]
)
def test_the_brightest_label_is_not_always_void(tmp_path, colours):
    pixels = np.array([[(0, 0, 0), *colours]], np.uint8).repeat(8, 0).repeat(8, 1)
    Image.fromarray(pixels).save(tmp_path / "mask.png")
    assert (inside(tmp_path / "mask.png") == pixels.any(axis=2)).all()


def test_a_voc_palette_has_void_outlines(tmp_path):
    ids = BLOCK.astype(np.uint8) * 15
    ids[7, 8:24] = 255
    image = Image.fromarray(ids)
    image.putpalette([0, 0, 0] + [128, 0, 0] * 254 + [224, 224, 192])
    image.save(tmp_path / "mask.png")
    assert (inside(tmp_path / "mask.png") == BLOCK).all()


def test_white_on_black_with_a_clear_margin(tmp_path):
    pixels = np.dstack([BLOCK * 255] * 3 + [np.full(BLOCK.shape, 255)]).astype(np.uint8)
    pixels[:, 60:, 3] = 0
    Image.fromarray(pixels).save(tmp_path / "mask.png")
    assert (inside(tmp_path / "mask.png") == BLOCK).all()


def test_labels_with_no_background_are_refused(tmp_path):
    with pytest.raises(InvalidInput, match="has 3 labels and no background"):
        read_back(tmp_path, np.arange(1, 4).repeat(16).reshape(6, 8))


def test_a_list_of_masks_gives_each(tmp_path):
    [record] = json.loads((SAMPLES / "sam-mask-list/a.json").read_text())
    path = write_json(tmp_path / "two.json", [record, {"size": [48, 64], "counts": [0, 3072]}])
    assert [mask.to_array().sum() for mask in load_masks(path, (64, 48))] == [256, 3072]


@pytest.mark.parametrize("floor", [0, 0.001, -0.01])
@pytest.mark.parametrize("peak", [0.04, 0.5])
def test_faint_probabilities_are_no_region(tmp_path, floor, peak):
    with pytest.raises(InvalidInput, match=f"probabilities reach only {peak}"):
        read_back(tmp_path, np.where(BLOCK, peak, floor))


def test_load_image_takes_every_source(tmp_path):
    path, image = tmp_path / "a.png", blocks(size=(40, 20))
    image.save(path)
    with path.open("rb") as file:
        for source in (path, str(path), path.read_bytes(), file, image, np.asarray(image)):
            assert load_image(source).tobytes() == image.tobytes()
    with pytest.raises(InvalidInput, match="a key holds no pixels"):
        load_image(ImageKey.of(b""))


def test_twelve_bits_reach_white(caplog):
    image = load_image((SAMPLES / "twelve-bit-image/a.png").read_bytes())
    assert (image.getpixel((9, 9)), image.getpixel((0, 0))) == ((255,) * 3, (25,) * 3)
    assert "reading 4095 as white" in caplog.text


@pytest.mark.parametrize(("peak", "grey"), [(1023, 255), (16383, 255), (12850, 50), (65535, 255)])
@pytest.mark.parametrize(("dtype", "format"), [("u2", "PNG"), ("i4", "TIFF")])
def test_other_depths(peak, grey, dtype, format):
    image = load_image(saved(Image.fromarray(np.array([[0, peak]], dtype)), format))
    assert image.getpixel((1, 0)) == (grey,) * 3


def test_twelve_bit_colour_is_not_black():
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"\0" + struct.pack(">3H", 4095, 2048, 0)))
    image = load_image(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))
    assert image.getpixel((0, 0)) == (255, 136, 0)


@pytest.mark.parametrize("tag", [0x011A, 0x0128, 0x0213])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_mistyped_tag_does_not_spoil_a_turned_photo(tag, format):
    orientation = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0)
    as_text = struct.pack("<HHI4s", tag, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + as_text + bytes(4)
    data = saved(blocks(size=(40, 20)), format, exif=exif)
    assert load_image(data).size == image_size(data) == (20, 40)


def test_a_palette_has_its_profile_applied():
    path = SAMPLES / "palette-png-profile/a.png"  # its profile swaps red and green
    assert np.argmax(Image.open(path).convert("RGB").getpixel((12, 16))) == 1
    assert np.argmax(load_image(path).getpixel((12, 16))) == 0


def test_a_tiff_that_is_not_read_is_still_called_a_tiff():
    with pytest.raises(InvalidInput, match=r"is a TIFF .* float colour"):
        load_image(SAMPLES / "float-colour-tiff/a.tif")


def test_unreadable_exif_turns_nothing():
    data = saved(blocks(size=(40, 20)), exif=b"Exif\0\0not a TIFF block")
    assert load_image(data).size == image_size(data) == (40, 20)


def test_a_loaded_photo_is_not_turned_again():
    upright = load_image(turned(blocks(size=(40, 20)), 6))
    assert image_size(image_payload(upright)) == (20, 40)


@pytest.mark.parametrize("late_exif", [False, True])
def test_a_pngs_size_is_read_without_decoding(monkeypatch, late_exif):
    data = saved(blocks(size=(40, 20)))
    exif = Image.Exif()
    exif[0x0112] = 6
    if late_exif:
        data = data[:-12] + chunk(b"eXIf", exif.tobytes()[6:]) + data[-12:]
    size = (20, 40) if late_exif else (40, 20)
    assert load_image(data).size == size
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("it was decoded"))
    assert (image_size(data), image_orientation(data)) == (size, 6 if late_exif else 1)


def test_a_lack_of_memory_is_not_blamed_on_the_file(monkeypatch):
    def exhausted(_):
        raise MemoryError

    data = saved(blocks())
    monkeypatch.setattr(ImageFile.ImageFile, "load", exhausted)
    with pytest.raises(MemoryError):
        load_image(data)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(progressive):
    whole = saved(blocks(), "JPEG", progressive=progressive)
    assert load_image(whole[:-2]) == load_image(whole)
    with pytest.raises(InvalidInput, match="truncated"):
        load_image(whole[:-200])
