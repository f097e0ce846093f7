"""The state that all requests share."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException
from starlette.requests import HTTPConnection

from facevouch.service.http.authenticator import Authenticator
from facevouch.service.metrics import ServiceMetrics
from facevouch.service.settings import ServiceSettings
from facevouch.service.store import Store
from facevouch.service.workers import CapturePool, WorkerPool
from facevouch.verifier import Verifier


@dataclass(frozen=True, slots=True)
class Service:
    settings: ServiceSettings
    verifier: Verifier
    workers: WorkerPool
    captures: CapturePool
    metrics: ServiceMetrics
    authenticator: Authenticator
    optional_store: Store | None

    @property
    def store(self) -> Store:
        """The store. If the service has none, the request fails with 503."""
        if self.optional_store is None:
            raise HTTPException(503, "The service has no database. Its log has the cause.")
        return self.optional_store


async def _get_service(connection: HTTPConnection) -> Service:
    return connection.app.state.service


State = Annotated[Service, Depends(_get_service)]
