"""The bodies of events, webhooks and locks, as OpenAPI describes them."""

from datetime import datetime
from typing import Annotated, Literal, NotRequired

from pydantic import Field

from facevouch.base_config import BaseConfig
from facevouch.decision.schemas import LivenessRecord, MatchRecord, RulesRecord
from facevouch.storage.api_keys import Scope
from facevouch.storage.events import EventType
from facevouch.storage.session_state import Status


class Event(RulesRecord):
    """A decision or a change. Its `type` determines which optional fields it has."""

    id: int
    time: datetime
    type: EventType
    request_id: str | None
    key: Annotated[str | None, Field(description="The API key's name. For a session, that of its creator.")]
    person: Annotated[str | None, Field(description="Null if there is none, or if they were erased.")]
    subject: str | None
    decision: Literal["accept", "reject", "live", "attack", "match", "mismatch", "retry"] | None
    route: NotRequired[Literal["session", "check", "verify", "identify", "compare"]]
    challenge: NotRequired[bool]
    reasons: NotRequired[list[str]]
    liveness: NotRequired[LivenessRecord]
    match: NotRequired[MatchRecord]
    session: NotRequired[str | None]
    status: NotRequired[Status]
    tries_left: NotRequired[int]
    enrolled: NotRequired[bool]
    model: NotRequired[str]
    forced: NotRequired[bool]
    failed_attempts: NotRequired[int]
    retry_after: NotRequired[int]
    key_name: NotRequired[str]
    scopes: NotRequired[list[Scope]]


class EventPage(BaseConfig):
    events: list[Event]
    next: int | None = Field(description="The `after` of the next page. Null on the last page.")


class WebhookPayload(BaseConfig):
    type: EventType
    timestamp: datetime
    data: Event


class LockRecord(BaseConfig):
    failed_attempts: int = Field(description="Consecutive ones.")
    retry_after: int = Field(description="Seconds until the lock ends. 0 if there is none.")
