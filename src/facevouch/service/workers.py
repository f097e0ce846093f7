"""The thread pools that run the models, and admission control for them."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Literal

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from facevouch.service.http.uploads import UploadForm
from facevouch.service.settings import ServiceSettings

Caller = Literal["backend", "browser"]

_MAX_UPLOADS_PER_SESSION = 2  # a stalled upload and its replacement


class BusyError(HTTPException):
    def __init__(self) -> None:
        super().__init__(503, "The service is busy. Try again shortly.", {"Retry-After": "1"})


class InUseError(HTTPException):
    def __init__(self) -> None:
        super().__init__(409, "Another attempt of this session is in progress.", {"Retry-After": "1"})


class WorkerPool:
    """Evaluates uploads within the limits of `settings`. Only the event loop uses it, so it has no lock."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._settings = settings
        self._executor = ThreadPoolExecutor(settings.workers, "facevouch")
        self._idle_workers = asyncio.Semaphore(settings.workers)
        # Requests that are uploading, waiting or running. Browsers have separate slots, so that clients
        # with session tokens cannot starve the backend.
        self._active_counts: Counter[Caller] = Counter()
        self._uploading_token_hashes: list[bytes] = []

    @property
    def active_count(self) -> int:
        return self._active_counts.total()

    def require_free_slot(self, caller: Caller = "backend") -> None:
        """Raise `BusyError` if all slots of `caller` are occupied."""
        if self._active_counts[caller] >= self._settings.workers + self._settings.queue:
            raise BusyError

    async def process_upload[Result](
        self, request: Request, form: UploadForm, job: Callable[..., Result]
    ) -> Result:
        """Read the files of `form` from `request`, and call `job(*files, deadline=...)` on a worker."""
        with self.reserve_slot("backend"):
            return await self.run_job(request, partial(job, *await form.read_files(request, self._settings)))

    @contextmanager
    def reserve_slot(self, caller: Caller) -> Iterator[None]:
        """Occupy a slot of `caller`. Reserve it before reading the body, to bound the memory of uploads."""
        self.require_free_slot(caller)
        self._active_counts[caller] += 1
        try:
            yield
        finally:
            self._active_counts[caller] -= 1

    @contextmanager
    def reserve_browser_slot(self, token_hash: bytes) -> Iterator[None]:
        """Occupy a browser slot. Raises `InUseError` if the session `token_hash` has too many uploads."""
        if self._uploading_token_hashes.count(token_hash) >= _MAX_UPLOADS_PER_SESSION:
            raise InUseError
        self._uploading_token_hashes.append(token_hash)
        try:
            with self.reserve_slot("browser"):
                yield
        finally:
            self._uploading_token_hashes.remove(token_hash)

    async def run_job[Result](self, request: Request, job: Callable[..., Result]) -> Result:
        """Call `job(deadline=...)` when a worker is idle, unless the client of `request` has disconnected."""
        async with self._idle_workers:
            if await request.is_disconnected():
                raise ClientDisconnect
            call = partial(job, deadline=time.monotonic() + self._settings.decode_seconds)
            return await asyncio.get_running_loop().run_in_executor(self._executor, copy_context().run, call)


class CapturePool:
    """One thread for each of `max_count` captures, so that no frame waits for an upload or other capture."""

    def __init__(self, max_count: int) -> None:
        self._max_count, self.running_count = max_count, 0
        self._executor = ThreadPoolExecutor(max_count, "facevouch-capture")

    @contextmanager
    def reserve_slot(self) -> Iterator[None]:
        """Occupy a capture slot, or raise `BusyError`."""
        if self.running_count >= self._max_count:
            raise BusyError
        self.running_count += 1
        try:
            yield
        finally:
            self.running_count -= 1

    async def run_job[Result](self, job: Callable[..., Result], *arguments: object) -> Result:
        """Call `job(*arguments)` on a capture thread."""
        return await asyncio.wrap_future(self._executor.submit(copy_context().run, job, *arguments))
