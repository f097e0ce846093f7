"""Health checks and metrics."""

import math
from contextlib import suppress

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from facevouch.errors import StorageError, TemplateError
from facevouch.service.http.access import require_scopes
from facevouch.service.state import State
from facevouch.storage.outbox import count_pending

router = APIRouter(tags=["operation"])


@router.get("/healthz")
async def check_health() -> dict[str, str]:
    """Succeeds if the process is running."""
    return {"status": "ok"}


@router.get("/readyz")
async def check_readiness(state: State) -> dict[str, str]:
    """Succeeds if the queue has a free slot and the database responds."""
    state.workers.require_free_slot()
    if store := state.optional_store:
        await store.run(store.database.ping)
    return {"status": "ready"}


@router.get("/metrics", dependencies=[require_scopes("metrics")], response_class=Response)
async def get_metrics(state: State) -> Response:
    """Return the Prometheus metrics."""
    session_count, false_match_rate = math.nan, None
    if store := state.optional_store:
        with suppress(StorageError, TemplateError):
            session_count = await store.run(len, store.sessions)
            if state.settings.webhook_url:
                state.metrics.pending_webhooks.set(await store.run(count_pending, store.database))
            template_counts = await store.run(store.people.count_templates, *state.verifier.recognisers)
            for status, count in template_counts.items():
                state.metrics.templates.labels(status).set(count)
            statistics = await store.run(store.people.compute_statistics, state.verifier.embedder)
            false_match_rate = statistics.false_match_rate
    state.metrics.sessions.set(session_count)
    state.metrics.false_match_rate.set(math.nan if false_match_rate is None else false_match_rate)
    return Response(generate_latest(state.metrics.registry), media_type=CONTENT_TYPE_LATEST)
