"""The routes with which the backend creates a session and reads its result."""

import secrets
from base64 import b64encode
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import Field
from sqlalchemy import Connection

from facevouch.recognition.matcher import select_matcher
from facevouch.service.http.access import require_further_scope, require_scopes
from facevouch.service.http.idempotency import Idempotency
from facevouch.service.http.uploads import UploadForm
from facevouch.service.schemas import LockedBody, NewSession, SessionState, to_advice
from facevouch.service.sessions.attempt_evaluator import to_subject_record
from facevouch.service.sessions.options import LinkOptions, TaskOptions
from facevouch.service.state import Service, State
from facevouch.storage.clock import format_time
from facevouch.storage.idempotency import StoredResponse
from facevouch.storage.person import select_by_name
from facevouch.storage.session_repository import TOKEN_PREFIX, insert_session
from facevouch.storage.session_state import Record, Session

router = APIRouter(prefix="/v1/sessions", tags=["sessions"], dependencies=[require_scopes("verify")])

_REFERENCE_FORM = UploadForm(("reference",), optional=True)


class _SessionOptions(TaskOptions, LinkOptions):
    """FastAPI accepts only one model of query parameters."""

    face: int | None = Field(None, ge=0, description="Which face of `reference` to use: 0 is the largest.")


@router.post(
    "", status_code=201, openapi_extra=_REFERENCE_FORM.openapi, responses={429: {"model": LockedBody}}
)
async def create_session(
    request: Request, state: State, idempotency: Idempotency, options: Annotated[_SessionOptions, Query()]
) -> NewSession:
    """Create a session. It verifies against `reference`, a photo or a template, or against `person`; or it
    identifies; or, with none of these, it only checks liveness. `enroll` also needs people:write."""
    if options.enroll:
        require_further_scope(request, "people:write")
    state.verifier.stricter(options.liveness_threshold, options.match_threshold)  # rejects a lower one now
    reference = await _read_reference_template(request, state, options.face)
    if reference and options.matches_enrolled_people:
        raise HTTPException(422, "A session with `person` or `identify` takes no reference.")
    if options.match_threshold is not None and not (reference or options.matches_enrolled_people):
        raise HTTPException(422, "match_threshold needs a reference, `person` or `identify`.")
    link, task = (options.model_dump(include=set(model.model_fields)) for model in (LinkOptions, TaskOptions))
    seconds, tries = state.settings.session_seconds, state.settings.session_tries

    def derive_token(session_id: str) -> str:
        return TOKEN_PREFIX + idempotency.derive_secret(session_id)

    def write_session(connection: Connection) -> StoredResponse:
        session_id = secrets.token_hex(16)
        insert_session(
            connection,
            session_id,
            derive_token(session_id),
            link,
            task,
            reference=reference,
            subject=_read_subject(connection, state, options.person) if options.person else None,
            lifetime_seconds=seconds,
            max_attempts=tries,
        )
        return StoredResponse(201, {"id": session_id, "expires_in": seconds, "tries_left": tries})

    body = (await idempotency.run_write(write_session, pool="sessions")).body
    token = derive_token(body["id"])
    # A fragment is sent to no server, so the token stays out of proxies' logs.
    return NewSession(token=token, capture_url=f"/capture#{token}", **body)


@router.get("/{session_id}", responses={200: {"model": SessionState}})
async def read_session(session_id: str, state: State) -> Any:
    """Return the session `session_id`. Grant access only on a `result.decision` of `accept` or `live`."""
    return _to_session_state(session_id, await state.store.run(state.store.sessions.get_by_id, session_id))


@router.delete("/{session_id}", responses={200: {"model": SessionState}})
async def delete_session(session_id: str, state: State) -> Any:
    """Return and delete the session `session_id` atomically, so that its result is used only once."""
    session = await state.store.run(state.store.sessions.pop_session, session_id, pool="sessions")
    return _to_session_state(session_id, session)


async def _read_reference_template(request: Request, state: Service, face: int | None) -> bytes | None:
    """Return None, without waiting for a worker, if `request` has no reference."""
    with state.workers.reserve_slot("backend"):
        if files := await _REFERENCE_FORM.read_files(request, state.settings):
            job = partial(state.verifier.enroll, *files, face=face)
            return (await state.workers.run_job(request, job)).to_bytes()
    if face is not None:
        raise HTTPException(422, "face needs a reference.")
    return None


def _read_subject(connection: Connection, state: Service, name: str) -> Record:
    """Raise 404 unless `name` is enrolled, and `TemplateError` if their template is unusable."""
    person = select_by_name(connection, [name]).get(name)
    if person is None or person.has_expired:
        raise HTTPException(404, "Nobody is enrolled under that name.")
    select_matcher(state.verifier.recognisers, person.template)
    return to_subject_record(person)


def _to_session_state(session_id: str, session: Session | None) -> dict[str, Any]:
    if session is None:
        raise HTTPException(404, "There is no such session. It may have been deleted or purged.")
    task, result = session.task or {}, session.result
    return {
        "id": session_id,
        "status": session.status,
        "tries_left": session.tries_left,
        "interruptions": session.interruptions,
        "guidance": to_advice(session.guidance),
        "challenge": session.link["challenge"],
        "person": session.subject["name"] if session.subject else task.get("enroll"),
        "subject": task.get("subject"),
        "decided_at": session.decided_at and format_time(session.decided_at),
        "result": result and {"kind": _get_result_kind(result), **result},
        "enrolment": session.enrolment,
        "picture": session.picture and b64encode(session.picture).decode(),
        "template": session.template and b64encode(session.template).decode(),
    }


def _get_result_kind(result: Record) -> str:
    if "person" in result:
        return "identification"
    return "verification" if "match" in result else "check"
