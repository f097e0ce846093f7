"""The routes that list, add, read and remove enrolled people."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import Field
from sqlalchemy import Connection
from starlette.convertors import PathConvertor, register_url_convertor

from facevouch.errors import StorageError
from facevouch.recognition.matcher import get_template_status
from facevouch.service.http.access import require_scopes
from facevouch.service.http.idempotency import Idempotency, StoredResponse
from facevouch.service.http.query import LivenessThreshold, PageCursor, PageSize
from facevouch.service.people_schemas import (
    EnrolledPerson,
    Expiry,
    MetadataText,
    PeoplePage,
    PersonExport,
    PersonRecord,
    RecordOptions,
)
from facevouch.service.routes.verdicts import PHOTOS_FORM, FaceIndex, LiveFlag, create_template
from facevouch.service.schemas import DuplicateBody, to_match_records
from facevouch.service.state import Service, State
from facevouch.storage.person import Person


class _AnyTextConvertor(PathConvertor):
    regex = "(?s:.*)"  # `path` would drop a trailing newline, and so address another person


register_url_convertor("any_text", _AnyTextConvertor())
router = APIRouter(prefix="/v1", tags=["people"])
_READ_SCOPE, _WRITE_SCOPE = require_scopes("people:read"), require_scopes("people:write")

# Each route takes the name in the path or in the query. Browsers resolve the path segments `.` and `..` even
# when they are percent-encoded, so only the query can carry those two names.
_NAME_IN_PATH, _NAME_IN_QUERY = "/people/{name:any_text}", "/person"
Name = Annotated[str, Field(min_length=1, description="Any text, percent-encoded as UTF-8.")]
_PUT_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": EnrolledPerson, "description": "The name was already enrolled."},
    201: {"model": EnrolledPerson, "description": "The name is new."},
    409: {"model": DuplicateBody},
}


@router.get("/people", dependencies=[_READ_SCOPE], responses={200: {"model": PeoplePage}})
async def list_people(state: State, after: PageCursor = 0, limit: PageSize = 100) -> Any:
    """List up to `limit` people, in enrolment order, starting after the cursor `after`."""
    page = await state.store.run(state.store.people.page, after, limit + 1)
    return {
        "people": [_to_record(state, person) for person in page[:limit]],
        "next": page[limit - 1].key if len(page) > limit else None,
        "total": await state.store.run(len, state.store.people),
    }


@router.put(
    _NAME_IN_QUERY, dependencies=[_WRITE_SCOPE], openapi_extra=PHOTOS_FORM.openapi, responses=_PUT_RESPONSES
)
@router.put(
    _NAME_IN_PATH, dependencies=[_WRITE_SCOPE], openapi_extra=PHOTOS_FORM.openapi, responses=_PUT_RESPONSES
)
async def add_person(
    name: Name,
    request: Request,
    state: State,
    idempotency: Idempotency,
    face: FaceIndex = None,
    live: LiveFlag = False,
    liveness_threshold: LivenessThreshold = None,
    replace: Annotated[bool, Query(description="Erase the template stored under the name.")] = False,
    force: Annotated[bool, Query(description="Skip the duplicate and similarity checks.")] = False,
    metadata: MetadataText = None,
    expires: Expiry = None,
) -> Response:
    """Enroll `name` from `photos`, or average them into the stored template. No photo is kept."""
    record = RecordOptions(metadata=metadata, expires=expires).to_record_arguments()
    template = await create_template(request, state, face, live, liveness_threshold)
    store = state.store

    def write_person(connection: Connection) -> StoredResponse:
        person, is_new, duplicates = store.people.upsert_person(
            name, template, replace=replace, force=force, connection=connection, **record
        )
        body = _to_record(state, person) | {"possible_duplicates": to_match_records(duplicates)}
        return StoredResponse(201 if is_new else 200, body, [name, *(match.person for match in duplicates)])

    await store.run(store.people.prepare_upsert, template, pool="people")
    response = await idempotency.run_once(write_person, pool="people", exclusive=True)
    if replace and response.status_code == 200:
        with suppress(StorageError):  # the replacement is committed
            await store.run(store.people.purge_copies, pool="people")
    return response


@router.patch(_NAME_IN_QUERY, dependencies=[_WRITE_SCOPE], responses={200: {"model": PersonRecord}})
@router.patch(_NAME_IN_PATH, dependencies=[_WRITE_SCOPE], responses={200: {"model": PersonRecord}})
async def update_person(
    name: Name,
    state: State,
    metadata: MetadataText = None,
    expires: Expiry = None,
    no_expiry: Annotated[bool, Query(description="Remove the expiry.")] = False,
) -> Any:
    """Replace the `metadata` or the expiry of `name`."""
    changes = RecordOptions(metadata=metadata, expires=expires).to_record_arguments()
    if (no_expiry and expires) or not (no_expiry or changes):
        raise HTTPException(422, "Give `metadata`, or one of `expires` and `no_expiry`.")
    if no_expiry:
        changes["expires"] = None
    person = await state.store.run(partial(state.store.people.update, name, **changes), pool="people")
    return _to_record(state, _require_found(person))


@router.get(
    f"{_NAME_IN_QUERY}/export",
    dependencies=[require_scopes("people:read", "events")],
    responses={200: {"model": PersonExport}},
)
async def export_person(name: Name, state: State) -> Any:
    """Return what is stored about `name`, including their template and events."""
    return _require_found(await state.store.run(state.store.people.export_person, name))


@router.get(_NAME_IN_QUERY, dependencies=[_READ_SCOPE], responses={200: {"model": PersonRecord}})
@router.get(_NAME_IN_PATH, dependencies=[_READ_SCOPE], responses={200: {"model": PersonRecord}})
async def read_person(name: Name, state: State) -> Any:
    """Return the record of `name`, or 404."""
    return _to_record(state, _require_found(await state.store.run(state.store.people.get, name)))


@router.delete(_NAME_IN_QUERY, dependencies=[_WRITE_SCOPE], status_code=204)
@router.delete(_NAME_IN_PATH, dependencies=[_WRITE_SCOPE], status_code=204)
async def remove_person(name: Name, state: State) -> None:
    """Erase `name`, and expire and redact every session that names them or holds their template."""
    _require_found(await state.store.run(state.store.people.remove, name, pool="people"))


def _require_found[Result](result: Result | None) -> Result:
    if not result:
        raise HTTPException(404, "Nobody is enrolled under that name.")
    return result


def _to_record(state: Service, person: Person) -> dict[str, Any]:
    return {
        "name": person.name,
        "added": person.added.isoformat(),
        "expires": person.expires.isoformat() if person.expires else None,
        "metadata": person.metadata,
        "template_status": get_template_status(state.verifier.recognisers, person.model),
    }
