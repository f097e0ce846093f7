"""The bodies of the routes that manage and search enrolled people."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, AwareDatetime, Field, PlainSerializer, TypeAdapter

from facevouch.base_config import BaseConfig
from facevouch.errors import PersonError
from facevouch.recognition.matcher import TemplateStatus
from facevouch.service.event_schemas import Event, LockRecord
from facevouch.service.schemas import SearchMatch
from facevouch.storage.person import MAX_METADATA_BYTES, validate_metadata

_METADATA_ADAPTER = TypeAdapter(dict[str, str])


def _validate_metadata_text(text: str) -> str:
    try:
        validate_metadata(_METADATA_ADAPTER.validate_json(text))
    except (ValueError, PersonError):
        raise ValueError(
            f"it must be a JSON object of strings, of at most {MAX_METADATA_BYTES} bytes"
        ) from None
    return text


MetadataText = Annotated[
    Annotated[str, AfterValidator(_validate_metadata_text)] | None,
    Field(description="A JSON object of strings to keep with the person, such as a consent reference."),
]
Expiry = Annotated[
    Annotated[AwareDatetime, PlainSerializer(datetime.isoformat)] | None,
    Field(description="When to erase the person: a future time, with a time zone."),
]


class RecordOptions(BaseConfig):
    """The query parameters that are stored with an enrolled person. They are dumped as strings."""

    metadata: MetadataText = None
    expires: Expiry = None

    def to_record_arguments(self) -> dict[str, Any]:
        """Return those that were given, as keyword arguments of `People.add` or `People.update`."""
        metadata = None if self.metadata is None else _METADATA_ADAPTER.validate_json(self.metadata)
        arguments = {"metadata": metadata, "expires": self.expires}
        return {name: value for name, value in arguments.items() if value is not None}


class PersonRecord(BaseConfig):
    name: str
    added: datetime
    expires: datetime | None
    metadata: dict[str, str]
    template_status: TemplateStatus = Field(
        description="A sign-in replaces an `outdated` template. An `unusable` one needs a new enrolment."
    )


class EnrolledPerson(PersonRecord):
    possible_duplicates: list[SearchMatch] = Field(
        description="Up to 100 other people who reach the threshold for one pair, best first."
    )


class PeoplePage(BaseConfig):
    people: list[PersonRecord]
    next: int | None = Field(description="The `after` of the next page. Null on the last page.")
    total: int


class PersonExport(BaseConfig):
    """It is also a valid line of a file for `facevouch people import`."""

    person: str
    added: datetime
    expires: datetime | None = None
    metadata: dict[str, str] = Field({})
    template: str = Field(description="The template file, in base64.")
    weight: float
    events: list[Event]
    lock: LockRecord


class SearchCandidate(SearchMatch):
    threshold: float
    is_match: bool


class SearchResult(BaseConfig):
    matches: list[SearchMatch] = Field(description="Best first. Empty if nobody reaches the threshold.")
    candidates: list[SearchCandidate] = Field([], description="Present if `candidates` was given.")
