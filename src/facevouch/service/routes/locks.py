"""The routes that read and remove the lock of a person or a subject."""

from typing import Any

from fastapi import APIRouter

from facevouch.service.event_schemas import LockRecord
from facevouch.service.http.access import require_scopes
from facevouch.service.routes.people import Name
from facevouch.service.state import State
from facevouch.storage import lockout

router = APIRouter(prefix="/v1", tags=["locks"])

# As for people, only the query can carry the names `.` and `..`.
_NAME_IN_PATH, _NAME_IN_QUERY = "/locks/{name:any_text}", "/lock"
_READ_OPTIONS: dict[str, Any] = {
    "dependencies": [require_scopes("people:read")],
    "response_model": LockRecord,
}
_REMOVE_OPTIONS: dict[str, Any] = {"dependencies": [require_scopes("people:write")], "status_code": 204}


@router.get(_NAME_IN_QUERY, **_READ_OPTIONS)
@router.get(_NAME_IN_PATH, **_READ_OPTIONS)
async def read_lock(name: Name, state: State) -> Any:
    """Return the failed attempts of the person or subject `name`, and the time left on their lock."""

    def read_state() -> lockout.LockState:
        with state.store.database.read() as connection:
            return lockout.read_lock(connection, name)

    return (await state.store.run(read_state)).to_dict()


@router.delete(_NAME_IN_QUERY, **_REMOVE_OPTIONS)
@router.delete(_NAME_IN_PATH, **_REMOVE_OPTIONS)
async def remove_lock(name: Name, state: State) -> None:
    """Unlock the person or subject `name`, and clear their failed attempts. It succeeds if there are none."""

    def unlock_name() -> None:
        with state.store.database.begin() as connection:
            lockout.unlock_name(connection, name)

    await state.store.run(unlock_name, pool="sessions")
