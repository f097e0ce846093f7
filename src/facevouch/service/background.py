"""The tasks that run for the service's lifetime: purging by age, and sending webhooks."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from fastapi import FastAPI

from facevouch.errors import StorageError
from facevouch.service.state import Service
from facevouch.service.webhooks import WebhookSender
from facevouch.storage.audit_erasure import purge_old_rows
from facevouch.storage.clock import DAY_SECONDS

PURGE_INTERVAL_SECONDS = 30

log = logging.getLogger(__name__)


@asynccontextmanager
async def run_background_tasks(app: FastAPI) -> AsyncIterator[None]:
    """Run the tasks while `app` serves, then close its store."""
    service: Service = app.state.service
    store, settings = service.optional_store, service.settings
    if store is None:
        yield
        return
    jobs: list[Callable[[], Awaitable[None]]] = [
        partial(store.run, store.sessions.purge_expired, pool="sessions"),
        partial(_purge_people, service),
        partial(_purge_audit_tables, service),
    ]
    if settings.webhook_url and settings.webhook_secret:
        url, secret = settings.webhook_url.get_secret_value(), settings.webhook_secret.get_secret_value()
        jobs.append(WebhookSender(store, url, secret, service.metrics).send_continuously)
    tasks = [asyncio.create_task(_repeat_job(job)) for job in jobs]
    yield
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    await asyncio.to_thread(store.close)


async def _repeat_job(job: Callable[[], Awaitable[None]]) -> None:
    """Run `job` on a timer, so that an idle service also deletes expired data. No error stops the timer."""
    while True:
        try:
            with suppress(StorageError):  # the store has logged it
                await job()
        except Exception:
            log.exception("A background task failed.")
        await asyncio.sleep(PURGE_INTERVAL_SECONDS)


async def _purge_people(service: Service) -> None:
    await service.store.run(service.store.people.purge_expired, pool="people")


async def _purge_audit_tables(service: Service) -> None:
    store, retention_seconds = service.store, service.settings.event_days * DAY_SECONDS
    while await store.run(purge_old_rows, store.database, retention_seconds, pool="sessions"):
        pass
