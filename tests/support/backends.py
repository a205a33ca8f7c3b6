"""Backends that a test can hold up, watch and break."""

import os
import pydoc
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from examples.colour_captioner import ColourCaptioner
from lookhere import AttentionMap, WordAttention, load_image


class Gated(ColourCaptioner):
    """Notes each call in the folder TEST_GATE, and holds those past the number allowed."""

    def __init__(self):
        self._gate = Gate(Path(os.environ["TEST_GATE"]))

    def caption(self, image, targets):
        with (self._gate.folder / "calls").open("a") as calls:
            calls.write(f"{os.getpid()} {targets[0].decoding.prefix}\n")
        while len(self._gate.calls) > self._gate.allowed:
            time.sleep(0.01)
        if targets[0].decoding.prefix.startswith("crash"):
            raise RuntimeError(targets[0].decoding.prefix)
        return super().caption(image, targets)


class Retrained(ColourCaptioner):
    def info(self):
        return replace(super().info(), revision="retrained")


class Gate:
    model = "tests.support.backends:Gated"

    def __init__(self, folder):
        self.folder = folder

    @property
    def calls(self):
        """The process id and the first target's prefix, of each call that has begun."""
        path = self.folder / "calls"
        return (
            [line.split(" ", 1) for line in path.read_text().splitlines()] if path.exists() else []
        )

    def calls_to(self, server):
        return sum(int(process) == server.pid for process, _ in self.calls)

    @property
    def allowed(self):
        path = self.folder / "allow"
        return float(path.read_text()) if path.exists() else float("inf")

    def allow(self, calls="inf"):
        (draft := self.folder / "draft").write_text(str(calls))
        draft.replace(self.folder / "allow")

    def hold(self, after=0):
        self.allow(len(self.calls) + after)

    @property
    def is_holding(self):
        return len(self.calls) > self.allowed


class Deaf(ColourCaptioner):
    """Ignores where it is told to look."""

    def caption(self, image, targets):
        return super().caption(image, [replace(target, regions=()) for target in targets])


class Talkative(ColourCaptioner):
    """Twenty words a caption, each with a map of BLIP's size."""

    def caption(self, image, targets):
        words = (WordAttention("word", AttentionMap(np.ones((24, 24)))),) * 20
        reply = super().caption(image, targets)
        return replace(reply, results=[replace(each, words=words) for each in reply])


class Allergic(ColourCaptioner):
    """Raises on any image whose width is in TEST_ALLERGY, such as "64,96"; "all" is every one."""

    def caption(self, image, targets):
        if {"all", str(load_image(image).width)} & set(os.environ["TEST_ALLERGY"].split(",")):
            raise RuntimeError("allergic")
        return super().caption(image, targets)


class Throwing(ColourCaptioner):
    """Raises the exception that a target's prefix names."""

    def caption(self, image, targets):
        if name := targets[0].decoding.prefix:
            raise pydoc.locate(name)
        return super().caption(image, targets)


class Careless(ColourCaptioner):
    """Raises for one bad target, where it should give that one an error."""

    def caption(self, image, targets):
        reply = super().caption(image, targets)
        return replace(reply, results=list(reply))


class Obedient(ColourCaptioner):
    """Starts with the prefix that it is given."""

    def caption(self, image, targets):
        reply = super().caption(image, targets)
        pairs = zip(targets, reply, strict=True)
        texts = [replace(c, text=f"{t.decoding.prefix} with {c.text}") for t, c in pairs]
        return replace(reply, results=texts)
