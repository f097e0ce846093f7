"""The route that lists the audit log."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from facevouch.service.event_schemas import EventPage
from facevouch.service.http.access import require_scopes
from facevouch.service.http.query import PageCursor, PageSize
from facevouch.service.state import State
from facevouch.storage import events
from facevouch.storage.session_state import Record

router = APIRouter(prefix="/v1", tags=["events"])

_NameFilter = Annotated[
    str | None, Query(min_length=1, description="Only this person's or subject's events.")
]


@router.get("/events", dependencies=[require_scopes("events")], responses={200: {"model": EventPage}})
async def list_events(
    state: State, person: _NameFilter = None, after: PageCursor = 0, limit: PageSize = 100
) -> Any:
    """List up to `limit` events whose id is greater than `after`, oldest first."""

    def read_page() -> list[Record]:
        with state.store.database.read() as connection:
            return events.list_events(connection, after, limit + 1, person)

    page = await state.store.run(read_page)
    return {"events": page[:limit], "next": page[limit - 1]["id"] if len(page) > limit else None}
