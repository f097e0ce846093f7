"""Records the verdicts on uploaded files. If the event cannot be stored, the verdict is not returned."""

from facevouch.decision import Verdict
from facevouch.service.state import Service
from facevouch.storage.database import Database
from facevouch.storage.events import acquire_audit_lock, record_event, to_decision_details
from facevouch.storage.session_state import Record
from facevouch.storage.tombstones import find_erased_names


async def record_decision(state: Service, route: str, verdict: Verdict) -> None:
    """Store the event for `verdict` on `route`, such as "verify", and count it in the metrics of `state`."""
    details = {"route": route, "challenge": False, **to_decision_details(verdict.to_dict())}
    if store := state.optional_store:
        person = getattr(verdict, "person", None)
        await store.run(_store_event, store.database, person, details, pool="sessions")
    state.metrics.record_verdict(route, verdict)


def _store_event(database: Database, person: str | None, details: Record) -> None:
    with database.begin() as connection:
        if person:
            acquire_audit_lock(connection)
            if find_erased_names(connection, [person]):  # while the upload was being scored
                person = None
        record_event(connection, "decision", person=person, **details)
