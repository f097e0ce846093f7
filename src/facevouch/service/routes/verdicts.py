"""The library's calls, for a backend that already holds the files."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response

from facevouch.decision import Check, Verdict
from facevouch.decision.schemas import ComparisonRecord
from facevouch.recognition.template import Template
from facevouch.service.audit import record_decision
from facevouch.service.http.access import require_scopes
from facevouch.service.http.query import LivenessThreshold, MatchThreshold
from facevouch.service.http.uploads import UploadForm
from facevouch.service.people_schemas import SearchResult
from facevouch.service.schemas import (
    DetailedCheckRecord,
    DetailedIdentificationRecord,
    DetailedVerificationRecord,
    Details,
    to_advice,
    to_match_records,
)
from facevouch.service.state import Service, State

router = APIRouter(prefix="/v1", tags=["verdicts"])
_VERIFY_SCOPE = require_scopes("verify")

_MEDIA_FORM = UploadForm(("media",))
_VERIFY_FORM = UploadForm(("media", "reference"))
_COMPARE_FORM = UploadForm(("a", "b"))
PHOTOS_FORM = UploadForm(("photos",), repeated=True)

DetailsFlag = Annotated[bool, Query(description="Add per-frame scores, advice and the face's bounding box.")]
FaceIndex = Annotated[int | None, Query(ge=0, description="Which face of one photo: 0 is the largest.")]
CandidateCount = Annotated[
    int | None,
    Query(ge=1, le=100, description="Also list this many nearest people, even if they do not match."),
]
LiveFlag = Annotated[bool, Query(description="Each file must be a video of a live person.")]


class _TemplateResponse(Response):
    media_type = "application/octet-stream"


@router.post(
    "/check",
    dependencies=[_VERIFY_SCOPE],
    openapi_extra=_MEDIA_FORM.openapi,
    responses={200: {"model": DetailedCheckRecord}},
)
async def check(
    request: Request, state: State, details: DetailsFlag = False, liveness_threshold: LivenessThreshold = None
) -> Any:
    """Check whether `media` shows a live person."""
    verifier = state.verifier.stricter(liveness_threshold)
    verdict = await state.workers.process_upload(request, _MEDIA_FORM, verifier.check)
    return await _report_verdict(state, "check", verdict, verdict if details else None)


@router.post(
    "/verify",
    dependencies=[_VERIFY_SCOPE],
    openapi_extra=_VERIFY_FORM.openapi,
    responses={200: {"model": DetailedVerificationRecord}},
)
async def verify(
    request: Request,
    state: State,
    details: DetailsFlag = False,
    liveness_threshold: LivenessThreshold = None,
    match_threshold: MatchThreshold = None,
) -> Any:
    """Verify that the video `media` shows the person of `reference`, a photo or a template, live."""
    verifier = state.verifier.stricter(liveness_threshold, match_threshold)
    verdict = await state.workers.process_upload(request, _VERIFY_FORM, verifier.verify)
    return await _report_verdict(state, "verify", verdict, verdict.liveness if details else None)


@router.post(
    "/identify",
    dependencies=[_VERIFY_SCOPE],
    openapi_extra=_MEDIA_FORM.openapi,
    responses={200: {"model": DetailedIdentificationRecord}},
)
async def identify(
    request: Request,
    state: State,
    details: DetailsFlag = False,
    liveness_threshold: LivenessThreshold = None,
    match_threshold: MatchThreshold = None,
) -> Any:
    """Identify the enrolled person whom the video `media` shows, live."""
    verifier = state.verifier.stricter(liveness_threshold, match_threshold)
    job = partial(verifier.identify, people=state.store.people)
    verdict = await state.workers.process_upload(request, _MEDIA_FORM, job)
    return await _report_verdict(state, "identify", verdict, verdict.liveness if details else None)


@router.post(
    "/compare",
    dependencies=[_VERIFY_SCOPE],
    openapi_extra=_COMPARE_FORM.openapi,
    responses={200: {"model": ComparisonRecord}},
)
async def compare(request: Request, state: State, match_threshold: MatchThreshold = None) -> Any:
    """Compare the faces of `a` and `b`, each a photo or a template. Liveness is not checked."""
    verifier = state.verifier.stricter(match_threshold=match_threshold)
    verdict = await state.workers.process_upload(request, _COMPARE_FORM, verifier.compare)
    return await _report_verdict(state, "compare", verdict)


@router.post(
    "/search",
    dependencies=[require_scopes("people:read")],
    openapi_extra=_MEDIA_FORM.openapi,
    responses={200: {"model": SearchResult}},
)
async def search(
    request: Request, state: State, candidates: CandidateCount = None, match_threshold: MatchThreshold = None
) -> Any:
    """List the enrolled people who match `media`: a photo, video or template. Liveness is not checked."""
    verifier = state.verifier.stricter(match_threshold=match_threshold)
    job = partial(verifier.find_candidates, people=state.store.people, count=candidates or 1)
    nearest = await state.workers.process_upload(request, _MEDIA_FORM, job)
    body = {"matches": to_match_records((item.person, item.score) for item in nearest if item.is_match)}
    if candidates:
        body["candidates"] = [item._asdict() for item in nearest[:candidates]]
    return body


@router.post(
    "/enroll",
    dependencies=[_VERIFY_SCOPE],
    openapi_extra=PHOTOS_FORM.openapi,
    response_class=_TemplateResponse,
)
async def enroll(
    request: Request,
    state: State,
    face: FaceIndex = None,
    live: LiveFlag = False,
    liveness_threshold: LivenessThreshold = None,
) -> Response:
    """Return a template file made from `photos` of one person. The service keeps no copy."""
    template = await create_template(request, state, face, live, liveness_threshold)
    return _TemplateResponse(template.to_bytes())


async def create_template(
    request: Request, state: Service, face: int | None, live: bool, liveness_threshold: float | None
) -> Template:
    """Enroll the `photos` of `request` with the verifier of `state`. `face` selects one in a single photo.

    With `live`, each must pass the liveness check, at `liveness_threshold` if that is given.
    """
    if liveness_threshold is not None and not live:
        raise HTTPException(422, "liveness_threshold needs live=true.")
    job = partial(state.verifier.stricter(liveness_threshold).enroll, face=face, live=live)
    return await state.workers.process_upload(request, PHOTOS_FORM, job)


async def _report_verdict(
    state: Service, route: str, verdict: Verdict, details_source: Check | None = None
) -> Any:
    """Record the `verdict` of `route`, and return its response body."""
    await record_decision(state, route, verdict)
    if details_source is None:
        return verdict.to_dict()
    details = Details(
        seconds=details_source.seconds,
        frame_scores=details_source.frame_scores,
        guidance=to_advice(verdict.reasons),
        box=details_source.box,
    )
    return {**verdict.to_dict(), "details": details}
