"""The audit log. An event is stored in the transaction that makes its decision or change."""

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any, Literal

from sqlalchemy import Connection, Row, func, insert, select

from facevouch.storage.clock import NOW, format_time
from facevouch.storage.session_state import Record
from facevouch.storage.tables import decode_name, encode_name, events, hash_name

EventType = Literal[
    "decision",
    "attempt.interrupted",
    "session.expired",
    "person.added",
    "person.updated",
    "person.replaced",
    "person.upgraded",
    "person.erased",
    "person.expired",
    "lock.started",
    "lock.removed",
    "key.added",
    "key.removed",
]

# The service sets these for each request. They are None for the library and the commands.
active_request_id: ContextVar[str | None] = ContextVar("active_request_id", default=None)
active_key_name: ContextVar[str | None] = ContextVar("active_key_name", default=None)

_ACQUIRE_AUDIT_LOCK = select(func.pg_advisory_xact_lock(int.from_bytes(b"facevaud")))
_INSERT_EVENT = insert(events).inline().values(time=NOW, webhook_due=NOW, webhook_attempts=0)


def acquire_audit_lock(connection: Connection) -> None:
    """Serialise the writers of `events` and `locks` until the write transaction `connection` ends.

    Events therefore commit in the order of their ids, and a reader that follows the ids misses none. To
    avoid a deadlock, lock rows of `people` and `sessions` first. SQLite already serialises all writers.
    """
    if connection.dialect.name != "sqlite":
        connection.execute(_ACQUIRE_AUDIT_LOCK)


def record_event(
    connection: Connection,
    event_type: EventType,
    *,
    person: str | None = None,
    subject: str | None = None,
    **details: Any,
) -> None:
    """Store an event of `event_type` in the write transaction `connection`. It takes the audit lock.

    Args:
        person: The name of the enrolled person concerned.
        subject: The `subject` of the session concerned.
        details: Further JSON fields, which must hold no face and no person's name.
    """
    _insert_rows(connection, [_build_row(event_type, person, subject, details)])


def record_person_events(connection: Connection, event_type: EventType, names: Iterable[str]) -> None:
    """As `record_event` for each person in `names`, with one statement."""
    if rows := [_build_row(event_type, name, None, {}) for name in names]:
        _insert_rows(connection, rows)


def to_decision_details(result: Mapping[str, Any]) -> Record:
    """Return the event fields for `result`, a verdict's `to_dict()`. File and person names are left out."""
    details = _select_fields(result, ("decision", "reasons", "liveness", "match", "decided_by", "rules"))
    if "score" in result:  # a check or a comparison has its one score at the top level
        score_fields = _select_fields(result, ("score", "threshold", "model", "family", "masked"))
        details["match" if "masked" in result else "liveness"] = score_fields
    return details


def list_events(connection: Connection, after: int, limit: int | None, name: str | None) -> list[Record]:
    """Return up to `limit` events in `connection` with an id greater than `after`, oldest first.

    With `name`, return only those whose person or subject it is.
    """
    query = select(events).where(events.c.id > after).order_by(events.c.id).limit(limit)
    queries = [query]
    if name is not None:  # with OR, the database would sort all of the name's events for each page
        hash_columns = events.c.person_hash, events.c.subject_hash
        queries = [query.where(column == hash_name(name)) for column in hash_columns]
    rows = {row.id: row for query in queries for row in connection.execute(query)}
    return [to_event_record(rows[event_id]) for event_id in sorted(rows)[:limit]]


def list_person_events(connection: Connection, name: str) -> list[Record]:
    """Return all events in `connection` whose person or subject is `name`, oldest first."""
    return list_events(connection, 0, None, name)


def to_event_record(row: Row) -> Record:
    """Convert `row` of the `events` table to its JSON form."""
    return {
        "id": row.id,
        "time": format_time(row.time),
        "type": row.type,
        "person": row.person and decode_name(row.person),
        "subject": row.subject and decode_name(row.subject),
        "decision": None,
        **row.details,
    }


def _select_fields(record: Mapping[str, Any], names: Iterable[str]) -> Record:
    return {name: record[name] for name in names if name in record}


def _build_row(event_type: EventType, person: str | None, subject: str | None, details: Record) -> Record:
    return {
        "type": event_type,
        "person": person and encode_name(person),
        "person_hash": person and hash_name(person),
        "subject": subject and encode_name(subject),
        "subject_hash": subject and hash_name(subject),
        "details": {"request_id": active_request_id.get(), "key": active_key_name.get(), **details},
    }


def _insert_rows(connection: Connection, rows: list[Record]) -> None:
    acquire_audit_lock(connection)
    connection.execute(_INSERT_EVENT, rows)
