"""Counts consecutive failed attempts by name, and locks a name that reaches the limit.

People and sessions' subjects share one namespace. Writers must hold the audit lock before they read a count.
"""

import math
from dataclasses import dataclass
from enum import IntEnum

from sqlalchemy import Connection, bindparam, delete, insert, select

from facevouch.errors import FacevouchError
from facevouch.storage.clock import DAY_SECONDS, NOW
from facevouch.storage.events import acquire_audit_lock, record_event
from facevouch.storage.session_state import Record
from facevouch.storage.tables import hash_name, locks, people

MAX_LOCK_SECONDS = DAY_SECONDS
# Waiting for the count to be purged yields fewer attempts than waiting for each lock to end.
FAILURE_RETENTION_SECONDS = 30 * DAY_SECONDS
_SELECT_LOCK = select(locks, NOW.label("now")).where(locks.c.name_hash == bindparam("name_hash"))


class LockedError(FacevouchError):
    """A person or subject has no attempt left for the next `retry_after` seconds."""

    def __init__(self, retry_after: int) -> None:
        super().__init__("Too many attempts were made.", f"Try again in {retry_after} seconds.")
        self.retry_after = retry_after


class Assurance(IntEnum):
    """What a passing attempt proves. It clears the count only if no failure had a higher level.

    Otherwise an impostor could clear a victim's count by passing a liveness check with their own face.
    """

    LIVENESS = 0
    MATCH = 1  # of a reference, or of any enrolled person
    PERSON = 2  # of the person enrolled under the name


@dataclass(frozen=True, slots=True)
class LockoutPolicy:
    """`max_failures` in a row lock a name for `first_lock_seconds`. Each further failure doubles that."""

    max_failures: int = 5
    first_lock_seconds: float = 60

    def compute_lock_seconds(self, failure_count: int) -> float:
        """Return the duration of the lock that starts when the count reaches `failure_count`, or 0."""
        if failure_count < self.max_failures:
            return 0
        exponent = min(failure_count - self.max_failures, 64)  # a float would overflow
        return min(self.first_lock_seconds * 2**exponent, MAX_LOCK_SECONDS)

    def count_allowed_attempts(self, failure_count: int) -> int:
        """Return how many attempts may run concurrently for an unlocked name with `failure_count`."""
        return max(self.max_failures - failure_count, 1)


DEFAULT_LOCKOUT = LockoutPolicy()


@dataclass(frozen=True, slots=True)
class LockState:
    """A name's consecutive failures, their highest assurance, and the seconds left on its lock."""

    failure_count: int = 0
    assurance: int = Assurance.LIVENESS
    retry_after: int = 0

    def to_dict(self) -> Record:
        return {"failed_attempts": self.failure_count, "retry_after": self.retry_after}


def read_lock(connection: Connection, name: str) -> LockState:
    """Return the state of `name` in `connection`."""
    row = connection.execute(_SELECT_LOCK, {"name_hash": hash_name(name)}).first()
    if row is None:
        return LockState()
    return LockState(row.failure_count, row.assurance, max(math.ceil(row.locked_until - row.now), 0))


def record_failure(
    connection: Connection, name: str, previous: LockState, assurance: Assurance, policy: LockoutPolicy
) -> LockState:
    """Add a failure of `assurance` to the `previous` state of `name` in `connection`, under `policy`."""
    failure_count, max_assurance = previous.failure_count + 1, max(int(assurance), previous.assurance)
    lock_seconds = policy.compute_lock_seconds(failure_count)
    delete_lock(connection, name)
    connection.execute(
        insert(locks).values(
            name_hash=hash_name(name),
            failure_count=failure_count,
            assurance=max_assurance,
            locked_until=NOW + lock_seconds,
        )
    )
    return LockState(failure_count, max_assurance, math.ceil(lock_seconds))


def record_success(connection: Connection, name: str, previous: LockState, assurance: Assurance) -> None:
    """Clear the `previous` state of `name` in `connection`, if a pass of `assurance` suffices."""
    if previous.failure_count and assurance >= previous.assurance:
        delete_lock(connection, name)


def unlock_name(connection: Connection, name: str) -> None:
    """Clear the lock and the count of `name` in the write transaction `connection`, and record the event."""
    acquire_audit_lock(connection)
    if delete_lock(connection, name):
        is_enrolled = connection.scalar(select(people.c.id).where(people.c.name_hash == hash_name(name)))
        person, subject = (name, None) if is_enrolled else (None, name)
        record_event(connection, "lock.removed", person=person, subject=subject)


def delete_lock(connection: Connection, name: str) -> bool:
    """Delete the row of `name` in `connection`. Returns whether it had one."""
    return connection.execute(delete(locks).where(locks.c.name_hash == hash_name(name))).rowcount > 0
