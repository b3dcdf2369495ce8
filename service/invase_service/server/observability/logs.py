"""JSON logs, one object a line on stderr. No feature's value is ever among the fields."""

import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

import orjson

from invase_service.errors import printable


def log(level: str, event: str, **fields: Any) -> None:
    number = logging.getLevelNamesMapping()[level.upper()]
    logging.getLogger("invase").log(number, event, extra={"fields": fields})


def write_line(level: str, event: str, **fields: Any) -> None:
    line = orjson.dumps({"time": datetime.now(UTC), "level": level, "event": event, **fields})
    sys.stderr.write(line.decode() + "\n")


def describe_error(error: BaseException) -> dict[str, Any]:
    """The error's type and stack, without its message, which may quote a value."""
    frames = traceback.extract_tb(error.__traceback__)
    return {"error": type(error).__name__, "stack": [f"{f.filename}:{f.lineno}" for f in frames]}


class JsonHandler(logging.Handler):
    """Writes the service's records, uvicorn's and other libraries' in one form."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        fields = describe_error(error) if error else getattr(record, "fields", {})
        write_line(record.levelname.lower(), printable(record.getMessage(), 500), **fields)


CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"json": {"class": f"{__name__}.JsonHandler"}},
    "root": {"handlers": ["json"], "level": "INFO"},
}
