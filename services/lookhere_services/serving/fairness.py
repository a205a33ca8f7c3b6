"""Whose job runs next, and which may cut into a batch that is under way.

Requests are ranked by the model time that they have used, in levels as in a multilevel feedback
queue. Ordinary requests stay at level 0 and are served in order; one that goes on sinks below them.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

Input = TypeVar("Input")
Output = TypeVar("Output")

# A request leaves level 0 after one turn, and each further level lasts so many times longer.
TURN_SECONDS = 1.0
_BULK_TURN_SECONDS = 64.0
_LEVEL_RATIO = 4
# A job of more rows is known to be long before it starts, and to take much memory.
_FEW_ROWS = 16
# Work that has been passed over by this many batches in a row gets a turn.
MAX_OVERTAKES = 8
_MAX_BATCHES_UNDER_WAY = 6


@dataclass(frozen=True, eq=False)
class Stage(Generic[Input, Output]):
    """A kind of model work. Only jobs of one stage share a batch."""

    name: str
    run: Callable[[Sequence[Input]], Sequence[Output]]
    max_jobs: int
    max_rows: int
    is_encoding: bool = False


@dataclass(eq=False)
class Ticket:
    """A request's priority, and the time that it has spent."""

    bulk: bool = False
    queue_seconds: float = 0
    compute_seconds: float = 0
    # What it is ranked by. That leaves out its first encoding, which every request needs.
    used_seconds: float = 0
    has_encoded: bool = False
    last_served: float = -math.inf
    waiters: int = 0  # interactive requests that wait for what this one is making

    @property
    def can_wait(self) -> bool:
        return self.bulk and not self.waiters

    @property
    def level(self) -> int:
        turns = self.used_seconds / (_BULK_TURN_SECONDS if self.bulk else TURN_SECONDS)
        return 0 if turns < 1 or self.waiters else 1 + int(math.log(turns, _LEVEL_RATIO))


class Rank(NamedTuple):
    """The lowest goes first."""

    can_wait: bool
    level: int


@dataclass(eq=False)
class Job:
    stage: Stage[Any, Any]
    value: Any
    rows: int
    ticket: Ticket
    future: asyncio.Future[Any]
    queued: float
    running: asyncio.Future[Any] | None = None  # its batch, on the model's thread

    @property
    def is_long(self) -> bool:
        return self.rows > _FEW_ROWS

    @property
    def rank(self) -> Rank:
        if self.ticket.can_wait:
            return Rank(True, self.ticket.level)
        return Rank(False, self.ticket.level + self.is_long)


@dataclass(eq=False)
class Batch:
    """Jobs under way. One that cut in runs inside a pause of its `outer`, which keeps its memory
    and cannot go on until this one ends.
    """

    jobs: list[Job]
    outer: "Batch | None"
    outcome: Future[Sequence[Any]] = field(default_factory=Future)
    seconds: float = 0  # on the model, without those of the batches that cut in
    overtakes: int = 0  # batches that have cut in since its turn began
    turn_began: float = 0  # as `seconds`

    @property
    def tickets(self) -> set[Ticket]:
        return {job.ticket for job in self.jobs}

    @property
    def rank(self) -> Rank:
        return min(job.rank for job in self.jobs)

    @property
    def is_long(self) -> bool:
        return any(job.is_long for job in self.jobs)

    @property
    def depth(self) -> int:
        return 1 + self.outer.depth if self.outer else 1

    @property
    def _displaced_peer(self) -> "Batch | None":
        """The batch that it cut into, unless that is bulk work and this is not."""
        is_peer = self.outer and self.outer.rank.can_wait == self.rank.can_wait
        return self.outer if is_peer else None

    def charge(self, seconds: float) -> None:
        self.seconds += seconds
        for ticket in self.tickets:
            if ticket.has_encoded or not self.jobs[0].stage.is_encoding:
                ticket.used_seconds += seconds

    def gives_way_to(self, job: Job) -> bool:
        own, other = self.rank, job.rank
        if other >= own or self.depth == _MAX_BATCHES_UNDER_WAY:
            return False
        if own.can_wait != other.can_wait:
            return True
        if self.overtakes >= MAX_OVERTAKES and not self._has_had_a_turn:
            return False
        if job.is_long:
            # For memory's sake, only two long batches of a priority are under way at once.
            return self.is_long and not self._displaced_peer and other.level < own.level - 1
        return True

    def count_overtake(self) -> None:
        if self._has_had_a_turn:
            self.overtakes, self.turn_began = 0, self.seconds
        self.overtakes += 1

    @property
    def _has_had_a_turn(self) -> bool:
        return self.seconds - self.turn_began >= TURN_SECONDS / 2

    @property
    def has_overstayed(self) -> bool:
        """It cut in as the shorter of two long batches, and has turned out far longer."""
        if not (self.is_long and (peer := self._displaced_peer)):
            return False
        return self.seconds > _LEVEL_RATIO * max(ticket.used_seconds for ticket in peer.tickets)


def batch_around(first: Job, waiting: Sequence[Job]) -> list[Job]:
    """`first`, and those of `waiting` that fit in beside it."""
    jobs, rows, stage = [first], first.rows, first.stage
    for job in waiting:
        if job is first or job.stage is not stage or job.ticket.can_wait != first.ticket.can_wait:
            continue
        # A batch's results all come at its end, so a short interactive job avoids long ones.
        is_alike = first.ticket.can_wait or job.is_long == first.is_long
        if is_alike and len(jobs) < stage.max_jobs and rows + job.rows <= stage.max_rows:
            jobs.append(job)
            rows += job.rows
    return jobs
