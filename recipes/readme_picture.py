"""Draw the README's picture: `lookhere describe --overlay`, smaller and with only its things."""

import argparse
from dataclasses import replace
from importlib.resources import files

from lookhere import Client, load_image
from lookhere.show.render import described

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captioner", metavar="HOST:PORT", help="started with --describe")
    data = (files("skimage") / "data" / "astronaut.png").read_bytes()
    with Client(parser.parse_args().captioner) as client:
        found = client.describe(data)
    things = replace(found, caption="")
    described(load_image(data), things, side=360).save("docs/describe.jpg", quality=90)
