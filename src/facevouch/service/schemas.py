"""The response bodies, as OpenAPI describes them. Those of verdicts are in `decision.schemas`."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Final, Literal, NotRequired, Self

from pydantic import Field

from facevouch.base_config import BaseConfig
from facevouch.decision.schemas import CheckRecord, IdentificationRecord, VerificationRecord
from facevouch.reasons import Reason
from facevouch.storage.session_state import FREE_INTERRUPTIONS, Session, Status

UNREADABLE: Final = "unreadable"


class ErrorBody(BaseConfig):
    error: str


class LockedBody(ErrorBody):
    retry_after: int = Field(description="Seconds until an attempt may start, as in `Retry-After`.")


class InvalidInputBody(ErrorBody):
    reasons: list[Reason] = Field([], description="Present if a face could not be used.")


class SearchMatch(BaseConfig):
    person: str
    score: float


class DuplicateBody(ErrorBody):
    matches: list[SearchMatch] = Field(
        description="The face's other names. Empty if the name is another face's."
    )


class Enrolment(BaseConfig):
    enrolled: bool = Field(description="False if it was rejected as a duplicate.")
    error: str | None
    matches: list[SearchMatch] = Field(description="The face's other names.")
    possible_duplicates: list[SearchMatch] = Field(
        [], description="Other people who reach the threshold for one pair, best first."
    )


class Advice(BaseConfig):
    reason: Reason | Literal["unreadable"]
    advice: str


_UNREADABLE_ADVICE = Advice(reason=UNREADABLE, advice="The recording could not be read. Record it again.")


class Details(BaseConfig):
    seconds: tuple[float, ...] = Field(description="The timestamp of each scored frame.")
    frame_scores: tuple[float, ...]
    guidance: list[Advice]
    box: tuple[float, ...] | None = Field(description="Left, top, right, bottom, as fractions of the frame.")


class DetailedCheckRecord(CheckRecord):
    details: NotRequired[Details]  # present with details=true


class DetailedVerificationRecord(VerificationRecord):
    details: NotRequired[Details]


class DetailedIdentificationRecord(IdentificationRecord):
    details: NotRequired[Details]


class NewSession(BaseConfig):
    id: str = Field(description="Keep it on the backend, with the user whom it belongs to.")
    token: str = Field(description="For the browser. It authorises only this session's attempts.")
    capture_url: str = Field(description="The capture page, to append to the service's public address.")
    expires_in: float
    tries_left: int


class CheckResult(CheckRecord):
    kind: Literal["check"]


class VerificationResult(VerificationRecord):
    kind: Literal["verification"]


class IdentificationResult(IdentificationRecord):
    kind: Literal["identification"]


SessionResult = Annotated[
    CheckResult | VerificationResult | IdentificationResult, Field(discriminator="kind")
]


class SessionState(BaseConfig):
    id: str
    status: Status
    tries_left: int
    interruptions: int = Field(description="Streams that showed a direction and ended with no verdict.")
    guidance: list[Advice] = Field(description="Why the latest attempt gave no decision.")
    challenge: bool
    person: str | None = Field(description="Whom the session verifies or enrolls, or has identified.")
    subject: str | None
    decided_at: datetime | None
    result: SessionResult | None
    enrolment: Enrolment | None = Field(description="Null unless `enroll` was given and the person passed.")
    picture: str | None = Field(
        description="With `keep_picture`: the best frame as a base64 JPEG, even of an attack."
    )
    template: str | None = Field(description="With `keep_template`: a live face's template file, in base64.")


class CaptureState(BaseConfig):
    """The browser's view of a session. The status `decided` does not reveal the verdict."""

    status: Status
    tries_left: int
    guidance: list[Advice] = Field(description="Why the latest attempt must be repeated.")
    return_url: str | None
    challenge: bool
    language: str | None
    mirrored: bool = Field(description="Whether the camera is expected to deliver mirrored frames.")
    is_checking: bool = Field(description="Whether an attempt is in progress.")
    expires_in: float = Field(description="Seconds until the token expires.")
    free_interruptions: int = Field(description="How many more interruptions use no attempt.")
    retry_after: int = Field(description="Seconds until a lock ends and an attempt may start, or 0.")

    @classmethod
    def from_session(cls, session: Session) -> Self:
        """Return the fields of `session` that a browser may read."""
        is_pending = session.status == "pending"
        return cls(
            status=session.status,
            tries_left=session.tries_left,
            guidance=to_advice(session.guidance),
            is_checking=session.is_checking,
            expires_in=round(max(session.expires - session.read_at, 0), 3) if is_pending else 0,
            free_interruptions=max(FREE_INTERRUPTIONS - session.interruptions, 0),
            retry_after=session.retry_after if is_pending else 0,  # it would reveal the verdict
            **{"mirrored": False} | session.link,  # release 0.3 did not store it
        )


class EndedSession(CaptureState, ErrorBody):
    """The 401 for a token that has ended."""


def to_advice(reasons: Iterable[str]) -> list[Advice]:
    """Return the advice for each code in `reasons`."""
    return [
        _UNREADABLE_ADVICE if code == UNREADABLE else Advice(reason=Reason(code), advice=Reason(code).advice)
        for code in reasons
    ]


def to_match_records(matches: Iterable[tuple[str, float]]) -> list[dict[str, object]]:
    """Convert `matches`, pairs of a name and a score, to JSON objects."""
    return [{"person": person, "score": score} for person, score in matches]
