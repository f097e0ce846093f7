"""The options of a session. Their fields are query parameters, and are stored as JSON."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, AnyUrl, Field, ValidationError, model_validator

from facevouch.base_config import BaseConfig
from facevouch.service.http.query import LivenessThreshold, MatchThreshold
from facevouch.service.people_schemas import RecordOptions

# A browser executes or displays the content of these schemes itself. Any other but HTTP opens an app.
_BROWSER_INTERNAL_SCHEMES = re.compile(
    r".*script|data|blob|about|file|filesystem|content|jar|resource|view-source|ftp|wss?|chrome.*|.*-extension"
)


def _validate_return_url(text: str) -> str:
    """Parse `text` as a browser does, so that whitespace or capitals cannot hide its scheme."""
    try:
        url = AnyUrl(text)
    except ValidationError:
        raise ValueError("it must be an absolute URL") from None
    if _BROWSER_INTERNAL_SCHEMES.fullmatch(url.scheme):
        raise ValueError(f"its scheme must be http, https or an app's; got {url.scheme}")
    return str(url)


class LinkOptions(BaseConfig):
    """The options that the browser may read."""

    return_url: Annotated[str, Field(max_length=2083), AfterValidator(_validate_return_url)] | None = Field(
        None, description="Where the page redirects when the session ends: http, https or an app's scheme."
    )
    challenge: bool = Field(
        True, description="Whether the person must follow prompts. Without, any recording of them can pass."
    )
    language: str | None = Field(
        None,
        pattern=r"^[A-Za-z]{2,3}([-_][A-Za-z0-9]{1,8}){0,3}$",
        description="The page's language, such as es or fr-CA. By default the browser's.",
    )
    mirrored: bool = Field(False, description="Whether the camera delivers mirrored frames to the stream.")


class TaskOptions(RecordOptions):
    """The options that determine how an attempt is evaluated. The browser cannot read them."""

    # An empty name is rejected, since treating it as absent would let any live person pass.
    person: str | None = Field(None, min_length=1, description="Verify against this enrolled person.")
    identify: bool = Field(False, description="Identify the person among those enrolled.")
    enroll: str | None = Field(
        None, min_length=1, description="Enroll whoever passes under this name, unless it is a duplicate."
    )
    subject: str | None = Field(
        None, min_length=1, description="Whose attempts these are, for the lockout, if there is no `person`."
    )
    keep_picture: bool = Field(False, description="Keep the best frame, for the backend to read.")
    keep_template: bool = Field(False, description="Keep the face's template, for the backend to read.")
    liveness_threshold: LivenessThreshold = None
    match_threshold: MatchThreshold = None

    @model_validator(mode="after")
    def _require_single_task(self) -> Self:
        if sum(map(bool, (self.person, self.identify, self.enroll))) > 1:
            raise ValueError("give only one of person, identify and enroll")
        if self.person and self.subject not in (None, self.person):
            raise ValueError("attempts are counted for person, so give no other subject")
        if not self.enroll and (self.metadata is not None or self.expires is not None):
            raise ValueError("metadata and expires need enroll")
        return self

    @property
    def matches_enrolled_people(self) -> bool:
        return bool(self.person or self.identify)
