"""One JSON object a line, on standard error."""

import logging
import traceback
from datetime import UTC, datetime
from typing import Any

import orjson

log = logging.getLogger("fitline")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[0] is not None:
            # An exception's message can quote rows or a connection string, so it is left out.
            entry["exception"] = record.exc_info[0].__name__
            entry["stack"] = [
                f"{frame.filename}:{frame.lineno} {frame.name}"
                for frame in traceback.extract_tb(record.exc_info[2])
            ]
        return orjson.dumps(entry).decode()


CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": f"{__name__}.JsonFormatter"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "fitline": {"level": "INFO"},
        "uvicorn.error": {"level": "INFO"},
        # These quote the request's bytes or the database's address.
        "python_multipart": {"level": "CRITICAL"},
        "sqlalchemy": {"level": "CRITICAL"},
    },
}
