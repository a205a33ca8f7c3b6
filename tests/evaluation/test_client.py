"""The long jobs' client, on a clock that only its pauses move."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from lookhere import Target
from lookhere.client.remote import RemoteCaptioner
from lookhere.errors import LookhereError, Overloaded, Unavailable
from lookhere_eval.jobs.client import Addresses, BulkClient
from tests.support.data import png


@pytest.fixture
def failing_for(monkeypatch, later):
    """A client with 5 s of patience whose calls fail until so many seconds have passed."""
    pauses, real = [], RemoteCaptioner.caption
    clock = SimpleNamespace(monotonic=lambda: 1 + sum(pauses), sleep=pauses.append)
    monkeypatch.setattr("lookhere_eval.jobs.client.time", clock)

    def make(seconds, error, after_overload=0):
        def caption(*arguments):
            if sum(pauses) < after_overload:
                raise Overloaded("full")
            if sum(pauses) < seconds:
                raise error
            return real(*arguments)

        monkeypatch.setattr(RemoteCaptioner, "caption", caption)
        return BulkClient(Addresses(later, patience=5))

    return make


def test_a_full_queue_is_waited_for_beyond_patience(failing_for):
    assert len(failing_for(300, Overloaded("full")).caption(png(), [Target()])) == 1


def test_a_service_that_is_away_is_waited_for_within_patience(failing_for):
    assert len(failing_for(4, Unavailable("away")).caption(png(), [Target()])) == 1


def test_overload_does_not_use_up_the_patience_for_an_outage(failing_for):
    client = failing_for(204, Unavailable("away"), after_overload=200)
    assert len(client.caption(png(), [Target()])) == 1


@pytest.mark.parametrize(("seconds", "error"), [(8, Unavailable), (1300, Overloaded)])
def test_waiting_ends(failing_for, seconds, error):
    with pytest.raises(error):
        failing_for(seconds, error("still")).caption(png(), [Target()])


@pytest.mark.parametrize("began_with", ["base+namer.2", "bas", "other"])
def test_a_reply_from_another_model_or_adapter_is_an_error(later, began_with):
    info = BulkClient(Addresses(later)).models()["captioner"]
    client = BulkClient(Addresses(later), {"captioner": replace(info, revision=began_with)})
    with pytest.raises(LookhereError, match=r"replied with model revision base\+namer\.1"):
        client.caption(png(), [Target()])
