"""Query parameters that several routes share, and the validation of a request's URL."""

from typing import Annotated
from urllib.parse import unquote_to_bytes

from fastapi import HTTPException, Query, Request
from pydantic import BaseModel

LivenessThreshold = Annotated[
    float | None, Query(description="A higher liveness threshold than the model's.")
]
MatchThreshold = Annotated[float | None, Query(description="A higher match threshold than the model's.")]
PageCursor = Annotated[int, Query(ge=0, lt=2**63, description="The `next` of the previous page.")]
PageSize = Annotated[int, Query(ge=1, le=1000)]


async def validate_url(request: Request) -> None:
    """Raise 422 if the URL of `request` is not UTF-8, or has an unknown or ambiguous query parameter.

    An ignored parameter, such as a misspelt threshold, would give a verdict that was not requested.
    """
    _require_utf8_url(request)
    known_names: list[str] = []
    for parameter in request.scope["route"].dependant.query_params:
        annotation = parameter.field_info.annotation
        is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
        known_names += annotation.model_fields if is_model else [parameter.alias]
    query = request.query_params
    if unknown_names := [name for name in query if name not in known_names]:
        accepted = ", ".join(known_names) or "none"
        raise HTTPException(
            422, f"Unknown query parameter: {', '.join(unknown_names)[:200]}. This route takes {accepted}."
        )
    if repeated_names := [name for name in query if len(set(query.getlist(name))) > 1]:
        raise HTTPException(422, f"The query parameter {repeated_names[0]} has more than one value.")


def _require_utf8_url(request: Request) -> None:
    """The framework decodes each invalid byte as U+FFFD, which would map distinct names to one person."""
    try:
        unquote_to_bytes(request.scope["raw_path"] + b"?" + request.scope["query_string"]).decode()
    except UnicodeDecodeError as cause:
        raise HTTPException(
            422, f"The URL must be percent-encoded UTF-8; %{cause.object[cause.start]:02X} is invalid there."
        ) from cause
