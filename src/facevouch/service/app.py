"""Assembles the ASGI application from its routes, middleware and error handlers."""

import mimetypes
from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.staticfiles import StaticFiles

from facevouch.service.background import run_background_tasks
from facevouch.service.http.access import reject_disallowed_origin
from facevouch.service.http.authenticator import Authenticator
from facevouch.service.http.error_handlers import HANDLED_ERROR_TYPES, AsciiJSONResponse, handle_error
from facevouch.service.http.middleware import ResponseMiddleware
from facevouch.service.http.query import validate_url
from facevouch.service.metrics import ServiceMetrics
from facevouch.service.openapi import DescribedApp
from facevouch.service.page_assets import load_page_assets
from facevouch.service.routes import (
    capture,
    events,
    locks,
    operation,
    pages,
    people,
    sessions,
    stream,
    verdicts,
)
from facevouch.service.schemas import ErrorBody, InvalidInputBody
from facevouch.service.settings import ServiceSettings
from facevouch.service.state import Service
from facevouch.service.store import open_store
from facevouch.service.workers import CapturePool, WorkerPool
from facevouch.verifier import Verifier

# On Windows, Python reads these from the registry, where other programs set them to text/plain.
_MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript"}


def create_app(verifier: Verifier, settings: ServiceSettings) -> FastAPI:
    """Create the application that serves `verifier` under `settings`.

    Call `verifier.load()` first, or the first request waits for the models.
    """
    workers, captures = WorkerPool(settings), CapturePool(settings.captures)
    store = open_store(None if settings.database is None else settings.database.get_secret_value())
    authenticator, metrics = Authenticator(settings, store), ServiceMetrics(workers, captures)
    if store:
        store.load_gallery(verifier.recognisers)
    service = Service(settings, verifier, workers, captures, metrics, authenticator, store)
    app = DescribedApp(
        title="facevouch",
        version=version("facevouch"),
        docs_url=None,  # these two pages load scripts from other sites
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        dependencies=[Depends(reject_disallowed_origin)],
        responses={
            422: {"model": InvalidInputBody},
            "4XX": {"model": ErrorBody},
            "5XX": {"model": ErrorBody},
        },
        default_response_class=AsciiJSONResponse,
        lifespan=run_background_tasks,
    )
    app.state.service, app.state.page_assets = service, load_page_assets(settings)
    for router in (
        verdicts.router,
        people.router,
        sessions.router,
        capture.router,
        events.router,
        locks.router,
    ):
        app.include_router(router, dependencies=[Depends(validate_url)])
    for router in (stream.router, operation.router, pages.router):
        app.include_router(router)
    for suffix, media_type in _MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for error_type in HANDLED_ERROR_TYPES:
        app.add_exception_handler(error_type, handle_error)
    app.add_middleware(
        CORSMiddleware,
        allow_origins=settings.allow_origin,
        allow_methods=["GET", "POST", "PUT", "PATCH", "DELETE"],
        allow_headers=["Authorization", "Content-Type", "Idempotency-Key", "X-Request-Id"],
        expose_headers=["Retry-After", "X-Request-Id"],
    )
    app.add_middleware(ResponseMiddleware, service=service, websocket_path=stream.PATH)
    return app
