"""Prometheus metrics and a log line for each request. Neither ever holds an image or a question."""

import asyncio
import logging
import re
import time
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prometheus_client import Counter, Gauge, Histogram

from lookhere.errors import LookhereError

REQUEST_LOG = "lookhere_requests"
REQUEST_ID = "x-request-id"

REQUESTS = Counter("lookhere_requests", "Calls, by outcome", ["method", "outcome"])
LATENCY = Histogram(
    "lookhere_request_seconds",
    "From a call's arrival to its reply",
    ["method"],
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128),
)
QUEUE_DEPTH = Gauge("lookhere_queue_depth", "Requests admitted and not yet answered")
BATCH_ROWS = Histogram(
    "lookhere_batch_rows",
    "Images in an encoder batch, or rows in a decoder batch",
    ["stage"],
    buckets=[2**power for power in range(11)],
)
FEATURES = Counter("lookhere_features", "Images, by where their features came from", ["source"])
CACHE_FAULTS = Counter("lookhere_cache_faults", "Redis calls that failed", ["kind"])

_logger = logging.getLogger(REQUEST_LOG)


def request_id(offered: object) -> str:
    """The caller's, if it is fit for a log and a header."""
    fits = isinstance(offered, str) and re.fullmatch(r"[A-Za-z0-9_.:-]{1,64}", offered)
    return str(offered) if fits else uuid.uuid4().hex


@contextmanager
def observed(method: str, identifier: str) -> Iterator[dict[str, Any]]:
    """Count and log one call, with whatever is added to the yielded fields.

    An unexpected error becomes a `LookhereError`. Its message may quote the input, so the log
    gets only its type and where it was raised.
    """
    fields: dict[str, Any] = {"request_id": identifier, "method": method, "outcome": "OK"}
    started, level = time.perf_counter(), logging.INFO
    try:
        yield fields
    except LookhereError as error:
        fields["outcome"] = error.reason
        raise
    except asyncio.CancelledError:
        fields["outcome"] = "CANCELLED"
        raise
    except Exception as error:
        level, kind = logging.ERROR, type(error).__name__
        fields["outcome"], fields["error"] = LookhereError.reason, kind
        fields["traceback"] = "".join(traceback.format_tb(error.__traceback__))
        raise LookhereError(
            f"the service failed with {kind}; see {identifier} in its log"
        ) from None
    finally:
        seconds = time.perf_counter() - started
        REQUESTS.labels(method, fields["outcome"]).inc()
        LATENCY.labels(method).observe(seconds)
        _logger.log(level, "request", extra={"fields": fields | {"seconds": round(seconds, 4)}})
