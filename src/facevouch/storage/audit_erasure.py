"""Deletion from the tables of events, locks and idempotent responses: by name, and by age."""

from sqlalchemy import Connection, delete, select, update

from facevouch.storage import idempotency, lockout
from facevouch.storage.clock import read_clock
from facevouch.storage.database import Database
from facevouch.storage.events import acquire_audit_lock
from facevouch.storage.tables import events, hash_name, idempotent_responses, locks

_PURGE_BATCH_SIZE = 500


def erase_name(connection: Connection, name: str) -> bool:
    """Remove `name` from these tables in the write transaction `connection`. It takes the audit lock.

    Returns whether any row held it.
    """
    acquire_audit_lock(connection)
    name_hash, responses = hash_name(name), idempotent_responses
    statements = [
        update(events).where(events.c.person_hash == name_hash).values(person=None, person_hash=None),
        update(events).where(events.c.subject_hash == name_hash).values(subject=None, subject_hash=None),
        # The row stays, or a delayed repeat of an enrolment would restore the person.
        update(responses)
        .where(responses.c.name_hashes.contains(name_hash.hex()))
        .values(body=None, name_hashes=None),
    ]
    row_count = sum(connection.execute(statement).rowcount for statement in statements)
    return lockout.delete_lock(connection, name) or row_count > 0


def purge_old_rows(database: Database, event_retention_seconds: float) -> bool:
    """Delete one batch of each table's outdated rows in `database`. Returns whether there were any.

    Events are outdated after `event_retention_seconds`.
    """
    retention_rules = [
        (events.c.id, events.c.time, event_retention_seconds),
        (locks.c.name_hash, locks.c.locked_until, lockout.FAILURE_RETENTION_SECONDS),
        (idempotent_responses.c.key_hash, idempotent_responses.c.time, idempotency.RETENTION_SECONDS),
    ]
    statements = []
    with database.read() as connection:
        now = read_clock(connection)
        for key_column, time_column, retention_seconds in retention_rules:
            is_outdated = time_column < now - retention_seconds
            query = select(key_column).where(is_outdated).order_by(time_column).limit(_PURGE_BATCH_SIZE)
            if keys := connection.scalars(query).all():
                statements.append(delete(key_column.table).where(key_column.in_(keys), is_outdated))
    if statements:
        with database.begin() as connection:
            acquire_audit_lock(connection)
            for statement in statements:
                connection.execute(statement)
    return bool(statements)
