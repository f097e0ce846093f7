"""The `sessions` table. Every update holds the row's lock and uses the database's clock."""

import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from facevouch.storage.attempt_audit import audit_attempt, record_expiry
from facevouch.storage.clock import NOW, read_clock
from facevouch.storage.database import Database
from facevouch.storage.events import acquire_audit_lock, active_key_name
from facevouch.storage.lockout import DEFAULT_LOCKOUT, LockedError, LockoutPolicy, read_lock
from facevouch.storage.session_state import AttemptOutcome, Record, Session
from facevouch.storage.tables import hash_name, hash_secret, people

TOKEN_PREFIX = "fvs_"
LEASE_SECONDS = 6.0  # how long a crashed process blocks other attempts on its session
_PURGE_BATCH_SIZE = 200

_JSON = sa.JSON(none_as_null=True)
_TABLE = sa.table(
    "sessions",
    *map(sa.column, ("status", "expires", "tries_left", "interruptions", "lease_ends", "decided_at")),
    *(
        sa.column(name, _JSON)
        for name in ("link", "task", "guidance", "result", "enrolment", "subject", "origin")
    ),
    *(
        sa.column(name, sa.LargeBinary)
        for name in ("token_hash", "id_hash", "lease", "recording_hash", "reference", "picture", "template")
    ),
    sa.column("sweep_at"),
    sa.column("lock_hash", sa.LargeBinary),
)

# The statements of a sign-in are built once, since building one takes longer than running it.
_SELECT = sa.select(_TABLE, NOW.label("now"))
_SELECT_BY_TOKEN = _SELECT.where(_TABLE.c.token_hash == sa.bindparam("hash"))
_SELECT_BY_ID = _SELECT.where(_TABLE.c.id_hash == sa.bindparam("hash"))
_LOCK_BY_TOKEN, _LOCK_BY_ID = _SELECT_BY_TOKEN.with_for_update(), _SELECT_BY_ID.with_for_update()
_INSERT, _UPDATE = sa.insert(_TABLE), sa.update(_TABLE).where(_TABLE.c.token_hash == sa.bindparam("hash"))
_COUNT_LEASES = sa.select(sa.func.count()).where(
    _TABLE.c.lock_hash == sa.bindparam("hash"), _TABLE.c.lease_ends > NOW
)
_SELECT_PERSON = sa.select(people.c.id).where(people.c.id == sa.bindparam("key"))
_LOCK_PERSON = _SELECT_PERSON.with_for_update(read=True)
_DERIVED_COLUMNS = ("sweep_at", "lock_hash")  # computed from the others, to be indexed
_FIELD_NAMES = [column.name for column in _TABLE.c if column.name not in _DERIVED_COLUMNS]


class SessionRepository:
    """The sessions in `database`. Threads and processes may use them concurrently.

    Locks are taken in one order: the writers' lock, a `people` row, `sessions` rows by `token_hash`, and
    then the audit lock.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def __len__(self) -> int:
        """Count the sessions that a backend can still read."""
        with self._database.read() as connection:
            return connection.execute(sa.select(sa.func.count(_TABLE.c.id_hash))).scalar_one()

    def create_session(self, link: Record, task: Record, **options: Any) -> tuple[str, str]:
        """As `insert_session`, in a transaction of its own. Returns the session's id and a random token."""
        session_id, token = secrets.token_hex(16), TOKEN_PREFIX + secrets.token_urlsafe(32)
        with self._database.begin() as connection:
            insert_session(connection, session_id, token, link, task, **options)
        return session_id, token

    def get_by_token(self, token: str) -> Session | None:
        """Return the session of `token` in any status, or None once its row is purged."""
        with self._database.read() as connection:
            return _fetch_session(connection, _SELECT_BY_TOKEN, hash_secret(token))

    def get_with_lock(self, token: str) -> Session | None:
        """As `get_by_token`, but with `retry_after`, and expired if its person is no longer enrolled."""
        with self._database.read() as connection:
            session = _fetch_session(connection, _SELECT_BY_TOKEN, hash_secret(token))
            session = session and _redact_if_orphaned(connection, session)
            if session and session.status == "pending" and session.lock_name:
                return replace(session, retry_after=read_lock(connection, session.lock_name).retry_after)
            return session

    def get_by_id(self, session_id: str) -> Session | None:
        """Return the session `session_id`, or None if it is unknown, deleted or past its retention."""
        with self._database.read() as connection:
            session = _fetch_session(connection, _SELECT_BY_ID, hash_secret(session_id))
            return _redact_if_orphaned(connection, session) if session and session.id_hash else None

    def pop_session(self, session_id: str) -> Session | None:
        """Read and delete the session `session_id` atomically. Exactly one of concurrent callers gets it."""
        with self._database.begin() as connection:
            session = _fetch_session(connection, _LOCK_BY_ID, hash_secret(session_id))
            if session is None or session.id_hash is None:
                return None
            _update_row(connection, session.strip_to_link())
            return _redact_if_orphaned(connection, session)

    def acquire_lease(self, snapshot: Session, policy: LockoutPolicy = DEFAULT_LOCKOUT) -> Session | None:
        """Acquire the lease on the next attempt, and return the leased session.

        Returns None if the session has ended, is leased, or has used an attempt since `snapshot` was read.

        Raises:
            LockedError: Its `lock_name` is locked, or has all the attempts in progress that `policy` allows.
        """
        with self._database.begin() as connection:
            session = _fetch_session(connection, _LOCK_BY_TOKEN, snapshot.token_hash)
            if session is None or session.status != "pending" or session.is_checking:
                return None
            if session.tries_left != snapshot.tries_left:
                return None
            if session.lock_name:
                _require_free_attempt(connection, session.lock_name, policy)
            lease_ends = session.read_at + LEASE_SECONDS
            return _update_row(
                connection, replace(session, lease=secrets.token_bytes(16), lease_ends=lease_ends)
            )

    def renew_lease(self, leased: Session) -> Session | None:
        """Extend the lease of `leased` by `LEASE_SECONDS`. Returns None if the lease was lost."""
        with self._database.begin() as connection:
            if session := _lock_leased_session(connection, leased):
                return _update_row(connection, replace(session, lease_ends=session.read_at + LEASE_SECONDS))
            return None

    def finish_attempt(
        self, leased: Session, outcome: AttemptOutcome, policy: LockoutPolicy = DEFAULT_LOCKOUT
    ) -> Session | None:
        """End the attempt on `leased`. One transaction stores `outcome`, its enrolment, its event, and its
        effect on the lockout under `policy`.

        Returns None, and stores no result, if the lease was lost.
        """
        with self._database.begin(exclusive=outcome.write_enrolment is not None) as connection:
            is_subject_erased = outcome.subject and not _lock_person(connection, outcome.subject)
            session = _lock_leased_session(connection, leased)
            if session is None:
                _audit_deleted_attempt(connection, leased, outcome, policy)
                return None
            if is_subject_erased:
                return _update_row(connection, session.redact())
            enrolment = outcome.write_enrolment(connection) if outcome.write_enrolment else None
            updated = _update_row(connection, replace(session.apply_outcome(outcome), enrolment=enrolment))
            lock = audit_attempt(connection, session, outcome, updated, policy)
            # The row stays pending if its token has expired meanwhile, so that the purge records the expiry.
            return replace(updated.apply_timeouts(session.read_at), retry_after=lock.retry_after)

    def redact_matching(self, connection: sa.Connection, predicate: Callable[[Session], bool]) -> int:
        """Redact, in the write transaction `connection`, each session whose stored row satisfies `predicate`.

        `predicate` receives the session without its `picture`, which is large. Returns the number redacted.
        """
        columns = [column for column in _TABLE.c if column.name != "picture"]
        query = sa.select(*columns).where(_TABLE.c.id_hash.is_not(None)).order_by(_TABLE.c.token_hash)
        matching = list(filter(predicate, map(_from_row, connection.execute(query.with_for_update()))))
        for session in matching:
            _update_row(connection, session.redact())
        return len(matching)

    def purge_expired(self) -> None:
        """Record expiries, and purge the data past its retention. Replicas may run this concurrently."""
        query = sa.select(_TABLE.c.token_hash).where(_TABLE.c.sweep_at <= sa.bindparam("now"))
        query = query.order_by(_TABLE.c.token_hash).limit(_PURGE_BATCH_SIZE)
        while True:
            with self._database.read() as connection:
                now = read_clock(connection)
                token_hashes = connection.scalars(query, {"now": now}).all()
            if not token_hashes:
                return
            with self._database.begin() as connection:
                _purge_sessions(connection, token_hashes, now)


def insert_session(
    connection: sa.Connection,
    session_id: str,
    token: str,
    link: Record,
    task: Record,
    *,
    reference: bytes | None = None,
    subject: Record | None = None,
    lifetime_seconds: float,
    max_attempts: int,
) -> None:
    """Insert the session `session_id` with `token` in the write transaction `connection`.

    Args:
        link: The parameters that the browser may read.
        task: The parameters that only the backend may read.
        reference: The serialised template to verify against.
        subject: `name` and `key` of the enrolled person to verify against.
        lifetime_seconds: The token's lifetime.
        max_attempts: The maximum number of attempts.

    Raises:
        LockedError: The task's `person` or `subject` is locked.
    """
    session = Session(
        token_hash=hash_secret(token),
        id_hash=hash_secret(session_id),
        expires=read_clock(connection) + lifetime_seconds,
        tries_left=max_attempts,
        link=link,
        task=task,
        reference=reference,
        subject=subject,
        origin={"id": session_id, "key": active_key_name.get()},
    )
    if session.lock_name and (retry_after := read_lock(connection, session.lock_name).retry_after):
        raise LockedError(retry_after)
    if subject and not _lock_person(connection, subject):
        session = session.redact()
    connection.execute(_INSERT, _to_row(session))


def _require_free_attempt(connection: sa.Connection, name: str, policy: LockoutPolicy) -> None:
    """Each attempt in progress may fail, so it reserves one of the failures that `name` has left."""
    acquire_audit_lock(connection)
    lock = read_lock(connection, name)
    if lock.retry_after:
        raise LockedError(lock.retry_after)
    lease_count = connection.execute(_COUNT_LEASES, {"hash": hash_name(name)}).scalar_one()
    if lease_count >= policy.count_allowed_attempts(lock.failure_count):
        raise LockedError(max(math.ceil(LEASE_SECONDS), 1))


def _audit_deleted_attempt(
    connection: sa.Connection, leased: Session, outcome: AttemptOutcome, policy: LockoutPolicy
) -> None:
    """Count the attempt on `leased` as an interruption if the backend deleted its session meanwhile.

    A client can cause that deletion by visiting `return_url`, and would otherwise see prompts at no cost.
    """
    session = _fetch_session(connection, _SELECT_BY_TOKEN, leased.token_hash)
    is_deleted = session and session.id_hash is None and session.status == "expired"
    if session and is_deleted and outcome.cost in ("try", "interruption"):
        audit_attempt(connection, leased, AttemptOutcome(cost="interruption"), session, policy)


def _purge_sessions(connection: sa.Connection, token_hashes: Sequence[bytes], now: float) -> None:
    query = sa.select(_TABLE).where(_TABLE.c.token_hash.in_(token_hashes)).order_by(_TABLE.c.token_hash)
    for stored in map(_from_row, connection.execute(query.with_for_update()).all()):
        session = stored.apply_timeouts(now)
        if stored.status == "pending" and session.status != "pending":
            record_expiry(connection, stored)
        if session.sweep_at <= now:
            connection.execute(sa.delete(_TABLE).where(_TABLE.c.token_hash == session.token_hash))
        else:
            _update_row(connection, session)


def _lock_leased_session(connection: sa.Connection, leased: Session) -> Session | None:
    """An expired lease stays valid while the session is pending and no other process has acquired one."""
    assert leased.lease
    row = connection.execute(_LOCK_BY_TOKEN, {"hash": leased.token_hash}).first()
    if row is None or row.lease != leased.lease:
        return None
    session = _from_row(row).apply_timeouts(row.now)
    return replace(session, lease=leased.lease) if session.status == "pending" else None


def _lock_person(connection: sa.Connection, subject: Record) -> bool:
    """Return whether `subject` is enrolled, and block their removal until this transaction ends."""
    return connection.scalar(_LOCK_PERSON, {"key": subject["key"]}) is not None


def _fetch_session(connection: sa.Connection, query: sa.Select, secret_hash: bytes) -> Session | None:
    """Return the session that `query` selects for `secret_hash`, with its timeouts applied."""
    row = connection.execute(query, {"hash": secret_hash}).first()
    return None if row is None else _from_row(row).apply_timeouts(row.now)


def _redact_if_orphaned(connection: sa.Connection, session: Session) -> Session:
    """A database written by release 0.3 can hold unredacted sessions of a removed person."""
    if session.subject and connection.scalar(_SELECT_PERSON, {"key": session.subject["key"]}) is None:
        return session.redact()
    return session


def _from_row(row: sa.Row) -> Session:
    fields = {name: value for name, value in row._asdict().items() if name in _FIELD_NAMES}
    fields["guidance"] = tuple(row.guidance)
    return Session(**fields)


def _to_row(session: Session) -> dict[str, Any]:
    row = {name: getattr(session, name) for name in _FIELD_NAMES}
    lock_hash = hash_name(session.lock_name) if session.lock_name and session.is_checking else None
    return row | {"sweep_at": session.sweep_at, "lock_hash": lock_hash}


def _update_row(connection: sa.Connection, session: Session) -> Session:
    connection.execute(_UPDATE, {"hash": session.token_hash, **_to_row(session)})
    return session
