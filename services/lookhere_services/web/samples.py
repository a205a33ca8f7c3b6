"""Photographs for the page to offer: free ones, which scikit-image ships."""

from dataclasses import dataclass
from importlib.resources import files

from lookhere.images import encode_jpeg, load_image


@dataclass(frozen=True)
class Sample:
    name: str
    file: str
    credit: str

    @property
    def url(self) -> str:
        return f"samples/{self.file.partition('.')[0]}.jpg"

    def jpeg(self) -> bytes:
        return encode_jpeg(load_image((files("skimage") / "data" / self.file).read_bytes()))


SAMPLES = (
    Sample("An astronaut", "astronaut.png", "NASA"),
    Sample("A motorcycle", "motorcycle_left.png", "The Middlebury stereo benchmark"),
    Sample("A cup of coffee", "coffee.png", "Rachel Michetti"),
    Sample("A rocket", "rocket.jpg", "SpaceX"),
)
