"""The webhook outbox: the rows of `events` that have a `webhook_due` time."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select, update

from facevouch.storage.clock import DAY_SECONDS, read_clock
from facevouch.storage.database import Database
from facevouch.storage.events import acquire_audit_lock, to_event_record
from facevouch.storage.session_state import Record
from facevouch.storage.tables import events

CLAIM_SECONDS = 30.0  # after this, another replica sends the webhooks that a crashed one had claimed
FIRST_RETRY_SECONDS = 2.0
MAX_ATTEMPTS = 20  # with the delays of `_compute_retry_delay`, about 3 days
_MAX_RETRY_SECONDS = 6 * 3600
_MAX_OVERDUE_SECONDS = 3 * DAY_SECONDS  # so that enabling webhooks does not send the whole audit log


class Delivery(NamedTuple):
    webhook_id: str
    event: Record
    attempt_count: int  # including this attempt


def claim_deliveries(database: Database, limit: int) -> list[Delivery]:
    """Claim up to `limit` due webhooks in `database`, for `CLAIM_SECONDS`.

    The newest come first, so that the backlog of a bulk import does not delay a sign-in's webhook.
    """
    with database.read() as connection:  # an idle poll takes no lock
        now = read_clock(connection)
        is_due = _is_pending(now) & (events.c.webhook_due <= now)
        query = select(events).where(is_due).order_by(events.c.webhook_due.desc()).limit(limit)
        if connection.execute(query.limit(1)).first() is None:
            return []
    with database.begin() as connection:
        acquire_audit_lock(connection)
        rows = connection.execute(query).all()
        connection.execute(
            update(events)
            .where(events.c.id.in_([row.id for row in rows]))
            .values(webhook_due=read_clock(connection) + CLAIM_SECONDS)
        )
    # The time distinguishes an event from one that reuses its id after a backup is restored.
    return [
        Delivery(f"evt_{row.id}_{round(1000 * row.time)}", to_event_record(row), row.webhook_attempts + 1)
        for row in rows
    ]


def finish_deliveries(database: Database, deliveries: Sequence[Delivery], successes: Sequence[bool]) -> None:
    """Store in `database` whether each of `deliveries` succeeded, and schedule the retries."""
    with database.begin() as connection:
        acquire_audit_lock(connection)
        now = read_clock(connection)
        for delivery, is_success in zip(deliveries, successes, strict=True):
            is_finished = is_success or delivery.attempt_count >= MAX_ATTEMPTS
            due = None if is_finished else now + _compute_retry_delay(delivery.attempt_count)
            connection.execute(
                update(events)
                .where(events.c.id == delivery.event["id"], events.c.webhook_due.is_not(None))
                .values(webhook_due=due, webhook_attempts=delivery.attempt_count)
            )


def count_pending(database: Database) -> int:
    """Count the webhooks in `database` that are still to be delivered."""
    with database.read() as connection:
        query = select(func.count()).select_from(events).where(_is_pending(read_clock(connection)))
        return connection.execute(query).scalar_one()


def _is_pending(now: float) -> ColumnElement[bool]:
    return events.c.webhook_due > now - _MAX_OVERDUE_SECONDS


def _compute_retry_delay(attempt_count: int) -> float:
    return min(FIRST_RETRY_SECONDS * 3 ** (attempt_count - 1), _MAX_RETRY_SECONDS)
