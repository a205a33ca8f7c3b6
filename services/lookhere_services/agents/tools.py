"""The four tools. An agent reads their docstrings and their parameters' descriptions.

Each gives what its command prints with `--json`, and the image's size. Masks are left out: they
would fill an agent's context with numbers that it cannot use.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any

from pydantic import Field

from lookhere import AsyncClient, Box, Point, Target
from lookhere.descriptions import Finding
from lookhere.errors import InvalidInput
from lookhere.framing import are_fractions
from lookhere.images import image_size
from lookhere.records import caption_record
from lookhere.regions import Size
from lookhere.searches import Search, found_record
from lookhere_services.agents.folders import Folders

Result = dict[str, Any]
ImagePath = Annotated[str, Field(description="The image file's path")]
BoxXywh = Annotated[
    list[float], Field(min_length=4, max_length=4, description="[x, y, width, height] in pixels")
]
PointXy = Annotated[list[float], Field(min_length=2, max_length=2, description="[x, y] in pixels")]
Chance = Annotated[float, Field(description="Leave out what is less sure than this, 0 to 1")]


class Tools:
    """`client` waits until the models are up."""

    def __init__(self, folders: Folders, client: Callable[[], Awaitable[AsyncClient]]) -> None:
        self._folders, self._client = folders, client

    async def describe(
        self,
        image: ImagePath,
        max_regions: int = Finding.max_regions,
        min_confidence: Chance = Finding.min_confidence,
    ) -> Result:
        """Caption a photo, and list the things in it, each with a name, a caption and a box.

        It is the slowest tool. To look for something in particular, use find.
        """
        data, size = await self._read(image)
        client = await self._client()
        found = await client.describe(data, max_regions=max_regions, min_confidence=min_confidence)
        record = await asyncio.to_thread(found.record)
        return _sized(record | {"regions": list(map(_without_mask, record["regions"]))}, size)

    async def caption(
        self,
        image: ImagePath,
        boxes: Sequence[BoxXywh] = (),
        points: Sequence[PointXy] = (),
        labels: Annotated[
            Sequence[str], Field(description="Also say which of these fits best, if any does")
        ] = (),
    ) -> Result:
        """Name and caption what is in each box, then what is at each point.

        With neither, caption the whole photo. A name_confidence under 0.6 is a guess.
        """
        regions: list[Box | Point] = [Box(*_in_pixels("boxes", box)) for box in boxes]
        regions += [Point(*_in_pixels("points", point)) for point in points]
        targets = [Target(region, labels=labels) for region in regions] or [Target(labels=labels)]
        data, size = await self._read(image)
        reply = await (await self._client()).caption(data, targets)
        if all(isinstance(result, InvalidInput) for result in reply.results):
            raise reply.results[0]  # type: ignore[misc]
        return _sized({"captions": [caption_record(result) for result in reply.results]}, size)

    async def find(
        self,
        image: ImagePath,
        texts: Annotated[list[str], Field(description='Short phrases, such as "a red car"')],
        min_score: Chance = Search.min_score,
        max_regions: int = Search.max_regions,
    ) -> Result:
        """Find things in a photo by text. Gives a box for each, the surest first, or none."""
        data, size = await self._read(image)
        client = await self._client()
        reply = await client.find(data, texts, min_score=min_score, max_regions=max_regions)
        return _sized({"regions": [found_record(found, size) for found in reply]}, size)

    async def ask(
        self,
        image: ImagePath,
        question: Annotated[str, Field(description="One short question, in English")],
        box: Annotated[BoxXywh | None, Field(description="What the question is about")] = None,
    ) -> Result:
        """Answer a question about a photo, with a caption and a box as evidence where it has any.

        Do not rely on an answer whose `sure` is false. It cannot read text in a photo reliably.
        """
        regions = [Box(*_in_pixels("box", box))] if box else []
        data, size = await self._read(image)
        result = await (await self._client()).ask(data, question, regions=regions, mask=False)
        return _sized(_without_mask(result.record()), size)

    async def _read(self, name: str) -> tuple[bytes, Size]:
        """What is no image is refused here, and never sent to a service."""
        data = await asyncio.to_thread(self._folders.read, name)
        return data, await asyncio.to_thread(image_size, data)


def _in_pixels(field: str, numbers: list[float]) -> list[float]:
    """Agents often give fractions, which would point at the top left pixel."""
    if are_fractions([numbers]):
        problem = f"{numbers} looks like fractions; multiply by the image's width and height"
        raise InvalidInput(field, problem)
    return numbers


def _without_mask(record: Result) -> Result:
    return {key: value for key, value in record.items() if key != "segmentation"}


def _sized(record: Result, size: Size) -> Result:
    return {"width": size[0], "height": size[1], **record}
