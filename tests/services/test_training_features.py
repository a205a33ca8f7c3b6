"""Which images share stored training features."""

from types import SimpleNamespace

from PIL import Image

from lookhere.datasets import Sample
from lookhere_services.hardware import Hardware
from lookhere_services.training import features


def test_frames_of_one_name_and_size_do_not_share_training_features(tmp_path):
    hardware = Hardware.choose("cpu", "fp32")
    encoder = SimpleNamespace(spec=SimpleNamespace(side=8), hardware=hardware, weights=dict)
    digests = set()
    for colour in ("red", "blue", "red"):
        Image.new("RGB", (8, 8), colour).save(tmp_path / "0.bmp")
        digests.add(features._digest([Sample(0, tmp_path / "0.bmp")], encoder))
    assert len(digests) == 2
