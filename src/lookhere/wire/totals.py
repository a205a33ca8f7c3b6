"""Counting a request's items in its bytes. Parsed, two bytes can become hundreds."""

import re
from collections import Counter
from typing import Any

import numpy as np

from lookhere.errors import InvalidInput, LimitExceeded
from lookhere.limits import LIMITS, check_limit

# Room for as many labels as a reply has room for, and all else that a request may hold.
MAX_FIELDS = 2**19
MAX_JSON_CONTAINERS = 2**16
MAX_JSON_VALUES = LIMITS.max_request_runs + MAX_FIELDS

_MOST = {
    "targets": LIMITS.max_items,
    "questions": LIMITS.max_items,
    "words": LIMITS.max_items,
    "texts": LIMITS.max_texts,
    "regions": LIMITS.max_request_regions,
    "runs": LIMITS.max_request_runs,
    "fields": MAX_FIELDS,
}
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def check_message(data: bytes, descriptor: Any) -> None:
    """`data` is a serialised message of that type."""
    counts: Counter[str] = Counter()

    def count(name: str, more: int = 1) -> None:
        counts[name] += more
        if counts[name] > _MOST[name]:
            raise LimitExceeded(name, f"a request has more than the limit of {_MOST[name]:,}")

    def walk(at: int, end: int, fields: Any) -> None:
        while at < end:
            count("fields")
            tag, at = _varint(data, at)
            if (kind := tag & 7) == _VARINT:
                at = _varint(data, at)[1]
            elif kind != _DELIMITED:
                at += _FIXED_BYTES[kind]
            else:
                length, start = _varint(data, at)
                if (at := start + length) <= end and (field := fields.get(tag >> 3)):
                    name = "regions" if field.name == "avoid" else field.name
                    if name == "runs":  # each ends in the one byte of its own that is under 128
                        count(name, int((np.frombuffer(data, np.int8, length, start) >= 0).sum()))
                    elif name in _MOST:
                        count(name)
                    if field.message_type:
                        walk(start, at, field.message_type.fields_by_number)
        if at > end:
            raise IndexError(at)

    try:
        walk(0, len(data), descriptor.fields_by_number)
    except (LookupError, OverflowError) as error:
        raise InvalidInput("request", f"is not a {descriptor.name}") from error


def check_json(body: bytes | bytearray) -> None:
    containers, values = _json_counts(body)
    if containers > MAX_JSON_CONTAINERS or values > MAX_JSON_VALUES:  # unless they are in texts
        containers, values = _json_counts(_JSON_STRING.sub(b"", body, MAX_FIELDS))
    check_limit("request", containers, MAX_JSON_CONTAINERS, "objects and lists")
    check_limit("request", values, MAX_JSON_VALUES, "values")


def _json_counts(body: bytes | bytearray) -> tuple[int, int]:
    return body.count(b"{") + body.count(b"["), body.count(b",")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            return value, at
    raise IndexError(at)
