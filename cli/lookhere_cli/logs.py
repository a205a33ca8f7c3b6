"""Logs on stderr: plain lines for a person, or JSON lines for a collector."""

import json
import logging
from datetime import UTC, datetime


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {})
        return " ".join([super().format(record), *(f"{k}={v}" for k, v in fields.items())])


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(
            {
                "time": datetime.fromtimestamp(record.created, UTC).isoformat("T", "milliseconds"),
                "level": record.levelname.lower(),
                "message": super().format(record),
                **getattr(record, "fields", {}),
            }
        )


FORMATS = {"json": _Json, "text": _Plain}


def set_up(style: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(FORMATS[style]())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for package in ("lookhere", "lookhere_cli", "lookhere_eval", "lookhere_services"):
        logging.getLogger(package).setLevel(logging.INFO)
