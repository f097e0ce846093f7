"""The process's log: one JSON object a line, on standard error."""

import logging

from pythonjsonlogger.json import JsonFormatter

from facevouch.storage.clock import format_time
from facevouch.storage.events import active_request_id


def configure_json_logging() -> None:
    """Send the records of facevouch, and the warnings of its libraries, to one JSON handler."""
    handler = logging.StreamHandler()
    handler.addFilter(_add_common_fields)
    handler.setFormatter(JsonFormatter(["time", "level", "request_id", "message"]))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    package_log = logging.getLogger("facevouch")
    package_log.handlers.clear()  # the commands' plain-text handler
    package_log.setLevel(logging.INFO)
    package_log.propagate = True


def _add_common_fields(record: logging.LogRecord) -> bool:
    record.time, record.level = format_time(record.created), record.levelname.lower()
    record.request_id = active_request_id.get()
    return True
