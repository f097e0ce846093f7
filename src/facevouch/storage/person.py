"""One enrolled person, and the queries that read and write their rows."""

import json
import secrets
import time
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import batched
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, insert, or_, select, update

from facevouch.errors import PersonError, TemplateError
from facevouch.recognition.template import Template
from facevouch.storage.change_log import get_latest_change
from facevouch.storage.index_tables import erase_signatures
from facevouch.storage.tables import (
    changes,
    decode_name,
    encode_name,
    hash_name,
    people,
    people_with_templates,
    templates,
)
from facevouch.storage.tombstones import delete_tombstones

MAX_METADATA_BYTES = 4096
_MAX_EXPIRY = datetime(9999, 1, 1, tzinfo=UTC)  # it must be representable in every time zone
_BATCH_SIZE = 500


@dataclass(frozen=True, slots=True)
class Person:
    """An enrolled person: their `name`, the UTC time at which they were `added`, and their `template`.

    `metadata` is the caller's, and `expires` is the UTC time at which they are erased, if any.
    """

    name: str
    added: datetime
    content: bytes = field(repr=False)  # the serialised template
    weight: float = field(default=1, repr=False)  # of the template, when another is averaged into it
    key: int = field(default=0, repr=False)  # never reused; a replaced person gets a new one
    metadata: dict[str, str] = field(default_factory=dict, repr=False, hash=False)
    expires: datetime | None = None

    @property
    def template(self) -> Template:
        """The deserialised template."""
        return Template.from_bytes(self.content)

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires.timestamp() <= time.time()

    @property
    def model(self) -> str:
        """The tag of the model that made the template; empty if it is corrupt, so that it can be listed."""
        try:
            return self.template.model
        except TemplateError:
            return ""

    def to_record(self) -> dict[str, Any]:
        """Return the name and enrolment time as JSON fields, and any metadata and expiry."""
        record: dict[str, Any] = {"person": self.name, "added": self.added.isoformat()}
        if self.metadata:
            record["metadata"] = self.metadata
        if self.expires:
            record["expires"] = self.expires.isoformat()
        return record

    def to_export_record(self) -> dict[str, Any]:
        """Return `to_record()` with the template, in base64, and its weight."""
        return self.to_record() | {"template": b64encode(self.content).decode(), "weight": self.weight}


def validate_name(name: str) -> str:
    """Return `name`, or raise `PersonError` unless it is a non-empty string."""
    if not isinstance(name, str) or not name:
        raise PersonError("A name must be a non-empty string.")
    return name


def validate_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of `metadata`. Raises `PersonError` unless it maps strings to strings and is small."""
    if not isinstance(metadata, Mapping) or not all(
        isinstance(text, str) for item in metadata.items() for text in item
    ):
        raise PersonError("`metadata` must map strings to strings.")
    if (size := len(_encode_metadata(dict(metadata)))) > MAX_METADATA_BYTES:
        raise PersonError(f"`metadata` must be at most {MAX_METADATA_BYTES} bytes as JSON; got {size}.")
    return dict(metadata)


def validate_expiry(expires: datetime) -> datetime:
    """Return `expires` in UTC. Raises `PersonError` unless it is a future time with a time zone."""
    if not isinstance(expires, datetime) or expires.utcoffset() is None:
        raise PersonError(f"`expires` must be a datetime with a time zone; got {expires!r}.")
    if not datetime.now(UTC) < expires < _MAX_EXPIRY:
        raise PersonError(f"`expires` must be in the future, and before 9999; got {expires.isoformat()}.")
    return expires.astimezone(UTC)


def parse_time(text: str) -> datetime:
    """Return the ISO 8601 date or time `text` in UTC, which is also assumed if it names no time zone."""
    parsed = datetime.fromisoformat(text)
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).astimezone(UTC)


def is_unexpired() -> ColumnElement[bool]:
    """Return the condition that a person's expiry has not passed."""
    return or_(people.c.expires.is_(None), people.c.expires > int(time.time()))


def select_expired(connection: Connection) -> list[Person]:
    """Return a batch of the people in `connection` whose expiry has passed."""
    keys = select(people.c.id).where(people.c.expires <= int(time.time())).limit(_BATCH_SIZE)
    expired_keys = connection.scalars(keys).all()  # a query of its own, so that it uses the index
    return select_people(connection, people.c.id.in_(expired_keys)) if expired_keys else []


def select_people(
    connection: Connection, condition: ColumnElement[bool], limit: int | None = None
) -> list[Person]:
    """Return up to `limit` people in `connection` who satisfy `condition`, ordered by key."""
    query = select(people, templates.c.content, templates.c.metadata).select_from(people_with_templates)
    return [
        Person(
            name=decode_name(row.name),
            added=datetime.fromtimestamp(row.added, UTC),
            content=row.content,
            weight=row.weight,
            key=row.id,
            metadata=json.loads(row.metadata or "{}"),
            expires=None if row.expires is None else datetime.fromtimestamp(row.expires, UTC),
        )
        for row in connection.execute(query.where(condition).order_by(people.c.id).limit(limit))
    ]


def select_by_name(connection: Connection, names: Iterable[str]) -> dict[str, Person]:
    """Return those of `names` who are enrolled in `connection`, keyed by name."""
    name_hashes = [hash_name(validate_name(name)) for name in names]
    return {person.name: person for person in select_people(connection, people.c.name_hash.in_(name_hashes))}


def select_by_key(connection: Connection, key: int) -> Person:
    """Return the person with `key`, who must be enrolled in `connection`."""
    (person,) = select_people(connection, people.c.id == key)
    return person


def select_names(connection: Connection, keys: Iterable[int]) -> dict[int, str]:
    """Return the names of the unexpired people with `keys` in `connection`, by key."""
    names: dict[int, str] = {}
    for batch in batched(keys, _BATCH_SIZE):
        rows = connection.execute(
            select(people.c.id, people.c.name).where(people.c.id.in_(batch), is_unexpired())
        )
        names |= {row.id: decode_name(row.name) for row in rows}
    return names


def insert_people(connection: Connection, batch: Sequence[Person]) -> None:
    """Insert `batch` in the writer's `connection`. Each person's key is the number of their change."""
    person_rows, template_rows = [], []
    for key, person in zip(_log_changes(connection, [None] * len(batch)), batch, strict=True):
        names = {"name": encode_name(person.name), "name_hash": hash_name(person.name)}
        added = int(person.added.timestamp())
        person_values, template_values = _to_mutable_columns(person)
        person_rows.append({"id": key, "change": key, "added": added, **names, **person_values})
        template_rows.append({"person": key, **template_values})
    connection.execute(insert(people), person_rows)
    connection.execute(insert(templates), template_rows)
    delete_tombstones(connection, [person.name for person in batch])


def update_person(connection: Connection, person: Person) -> None:
    """Store the template, weight, metadata and expiry of `person` in the writer's `connection`."""
    (number,) = _log_changes(connection, [person.key])
    person_values, template_values = _to_mutable_columns(person)
    connection.execute(update(people).where(people.c.id == person.key).values(change=number, **person_values))
    connection.execute(update(templates).where(templates.c.person == person.key).values(template_values))


def delete_person(connection: Connection, key: int) -> None:
    """Delete the rows of the person with `key` in the writer's `connection`."""
    connection.execute(delete(templates).where(templates.c.person == key))
    connection.execute(delete(people).where(people.c.id == key))
    erase_signatures(connection, [key])
    _log_changes(connection, [key])


def _to_mutable_columns(person: Person) -> tuple[dict[str, object], dict[str, object]]:
    """Return the values of `person` that an update can change, for `people` and for `templates`."""
    expires = int(person.expires.timestamp()) if person.expires else None
    metadata = _encode_metadata(person.metadata) if person.metadata else None
    return {"weight": person.weight, "expires": expires}, {"content": person.content, "metadata": metadata}


def _encode_metadata(metadata: dict[str, str]) -> bytes:
    return encode_name(json.dumps(metadata, ensure_ascii=False, separators=(",", ":")))


def _log_changes(connection: Connection, keys: Sequence[int | None]) -> range:
    """Append a change for each of `keys`, where None is a new person. Returns the changes' numbers."""
    first_number, stamp = get_latest_change(connection).number + 1, secrets.randbits(63)
    numbers = range(first_number, first_number + len(keys))
    rows = [
        {"number": number, "stamp": stamp, "person": key or number}
        for number, key in zip(numbers, keys, strict=True)
    ]
    connection.execute(insert(changes), rows)
    return numbers
