"""Draw the README's picture: three boxes, each with our caption and that of its crop."""

import argparse
import textwrap
from importlib.resources import files

from PIL import Image, ImageDraw, ImageFont

from lookhere import Box, Client, load_image
from lookhere.render import COLOURS, picture
from lookhere_eval.jobs.sampling import crop

BOXES = [Box(0, 0, 95, 300), Box(278, 343, 232, 169), Box(130, 345, 80, 75)]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captioner", metavar="HOST:PORT")
    data = (files("skimage") / "data" / "astronaut.png").read_bytes()
    photo = load_image(data)
    with Client(parser.parse_args().captioner) as client:
        ours = client.caption(data, BOXES)
        crops = [client.caption(crop(photo, box, 0))[0].text for box in BOXES]
    sheet = Image.new("RGB", (940, 400), "white")
    sheet.paste(picture(photo, None, BOXES, side=400))
    draw, large, small = ImageDraw.Draw(sheet), *map(ImageFont.load_default, (21, 16))
    for number, (caption, cropped) in enumerate(zip(ours, crops, strict=True)):
        top = 14 + 132 * number
        draw.rectangle((420, top, 428, top + 108), COLOURS[number])
        text = f"{caption.text} ({caption.name_confidence:.0%})"
        draw.text((442, top), textwrap.fill(text, 46), "black", large)
        draw.text(
            (442, top + 62), textwrap.fill(f"The crop alone: {cropped}", 60), "#666666", small
        )
    sheet.save("docs/three-boxes.jpg", quality=88)
