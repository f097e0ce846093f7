"""Converts exceptions to `{"error": ...}` responses. Only a bug gives 500, and only the log has its cause."""

import json
import re
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from facevouch import errors
from facevouch.service.schemas import to_match_records
from facevouch.service.sessions.attempt_lease import TokenError
from facevouch.service.store import UnconfirmedWriteError
from facevouch.storage.events import active_request_id
from facevouch.storage.lockout import LockedError

_STATUS_BY_ERROR_TYPE: dict[type[Exception], int] = {  # the first match applies
    errors.LimitError: 413,
    errors.DuplicateError: 409,
    errors.OutOfMemoryError: 503,
    errors.MediaError: 422,
    errors.FaceError: 422,
    errors.PersonError: 422,
    errors.TemplateError: 422,
    errors.ThresholdError: 422,
}
HANDLED_ERROR_TYPES = (
    HTTPException,
    RequestValidationError,
    ClientDisconnect,
    LockedError,
    errors.StorageError,
    *_STATUS_BY_ERROR_TYPE,
    Exception,
)


class AsciiJSONResponse(JSONResponse):
    """A name imported from a directory may hold lone surrogates, which JSON can carry only as escapes."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False, separators=(",", ":")).encode()


async def handle_error(request: Request, error: Exception) -> Response:
    """Return the response for an `error` that was raised while `request` was handled."""
    if isinstance(error, HTTPException):
        body = {"error": error.detail, **_get_extra_fields(error)}
        return AsciiJSONResponse(body, error.status_code, error.headers)
    if isinstance(error, ClientDisconnect):
        return Response(status_code=499)  # nginx's code for it; only the metrics see it
    if isinstance(error, RequestValidationError):
        message = "; ".join(f"{detail['loc'][-1]}: {detail['msg']}" for detail in error.errors())
        return AsciiJSONResponse({"error": f"{message.replace('Value error, ', '')}."}, 422)
    if isinstance(error, LockedError):
        body = {"error": str(error), "retry_after": error.retry_after}
        return AsciiJSONResponse(body, 429, {"Retry-After": str(error.retry_after)})
    if isinstance(error, UnconfirmedWriteError):  # not 503, which promises that nothing was stored
        message = "The database did not confirm the write. Read the resource to see whether it was stored."
        return AsciiJSONResponse({"error": message}, 504)
    if isinstance(error, errors.StorageError):  # its own message would reveal the database's address
        message = "The service cannot reach its database. Try again shortly."
        return AsciiJSONResponse({"error": message}, 503, {"Retry-After": "1"})
    for error_type, status in _STATUS_BY_ERROR_TYPE.items():
        if isinstance(error, error_type):
            return AsciiJSONResponse({"error": _format_error(error), **_get_extra_fields(error)}, status)
    headers = {"X-Request-Id": active_request_id.get() or ""}  # Starlette sends a 500 past all middleware
    return AsciiJSONResponse({"error": "The service failed. Its log has the cause."}, 500, headers)


def _format_error(error: Exception) -> str:
    """Return the text of `error`, with query parameters in place of the options that its remedy advises."""
    if isinstance(error, errors.FacevouchError) and error.remedy:
        remedy = re.sub(r"\(--(face|force|replace)\)", r"(the `\1` parameter)", error.remedy)
        return f"{error.message} {remedy}"
    return str(error)


def _get_extra_fields(error: Exception) -> dict[str, Any]:
    if isinstance(error, TokenError):
        return error.state
    if isinstance(error, errors.DuplicateError):
        return {"matches": to_match_records(error.matches)}
    return {"reasons": error.reasons} if isinstance(error, errors.FaceError) else {}
