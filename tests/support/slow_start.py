"""A captioner that is still loading until the file named in TEST_LOADED exists."""

import os

from examples.colour_captioner import ColourCaptioner
from tests.support.processes import wait_until


class SlowToStart(ColourCaptioner):
    def __init__(self):
        wait_until(lambda: os.path.exists(os.environ["TEST_LOADED"]), "the test to let it load")
