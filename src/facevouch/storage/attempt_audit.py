"""The effects of a session's attempts on the lockout counts and the audit log."""

from sqlalchemy import Connection

from facevouch.storage.events import acquire_audit_lock, record_event, to_decision_details
from facevouch.storage.lockout import (
    Assurance,
    LockedError,
    LockoutPolicy,
    LockState,
    read_lock,
    record_failure,
    record_success,
)
from facevouch.storage.session_state import AttemptOutcome, Record, Session
from facevouch.storage.tombstones import find_erased_names


def audit_attempt(
    connection: Connection, leased: Session, outcome: AttemptOutcome, updated: Session, policy: LockoutPolicy
) -> LockState:
    """Count and record, in the write transaction `connection`, an attempt that took `leased` to `updated`.

    Returns the new state of the session's `lock_name` under `policy`.

    Raises:
        LockedError: `outcome` has a result although the name is locked. Only an attempt that outlived its
            lease can have one, and storing it would exceed the limit.
    """
    if outcome.cost not in ("try", "interruption"):
        return LockState()
    acquire_audit_lock(connection)
    fields, name = _get_session_fields(leased), leased.lock_name
    if updated.id_hash is None:  # the row no longer holds the names, so an erasure may have missed them
        erased_names = find_erased_names(connection, leased.person_names)
        fields |= {field: None for field in ("person", "subject") if fields[field] in erased_names}
    elif outcome.subject:
        fields["person"] = outcome.subject["name"]
    lock = read_lock(connection, name) if name else LockState()
    if outcome.result and lock.retry_after:
        raise LockedError(lock.retry_after)
    _record_attempt(connection, outcome, updated, fields)
    if name is None:
        return lock
    if outcome.result and outcome.result["decision"] in ("accept", "live"):
        record_success(connection, name, lock, _get_assurance(leased))
        return LockState()
    lock = record_failure(connection, name, lock, _get_assurance(leased), policy)
    if lock.retry_after:
        if not leased.subject:  # the subject is locked, not a person whom the session would enroll
            fields["person"] = None
        record_event(connection, "lock.started", **fields, **lock.to_dict())
    return lock


def record_expiry(connection: Connection, session: Session) -> None:
    """Record in the write transaction `connection` that the pending `session` expired with no decision."""
    record_event(connection, "session.expired", status="expired", **_get_session_fields(session))


def _record_attempt(
    connection: Connection, outcome: AttemptOutcome, updated: Session, fields: Record
) -> None:
    fields = fields | {"status": updated.status, "tries_left": updated.tries_left}
    if outcome.result is None:
        record_event(connection, "attempt.interrupted", reasons=outcome.guidance, **fields)
        return
    if updated.enrolment:
        fields["enrolled"] = updated.enrolment["enrolled"]
    record_event(connection, "decision", route="session", **fields, **to_decision_details(outcome.result))


def _get_session_fields(session: Session) -> Record:
    task, origin = session.task or {}, session.origin or {}
    return {
        "person": task.get("person") or task.get("enroll"),
        "subject": task.get("subject"),
        "session": origin.get("id"),
        "key": origin.get("key"),
        "challenge": session.link.get("challenge"),
    }


def _get_assurance(session: Session) -> Assurance:
    if session.subject:
        return Assurance.PERSON
    return (
        Assurance.MATCH if session.reference or (session.task or {}).get("identify") else Assurance.LIVENESS
    )
