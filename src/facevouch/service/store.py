"""Runs database calls on threads, with a timeout, so that they never block the event loop."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal

from facevouch.errors import StorageError
from facevouch.recognition.matcher import Matcher
from facevouch.storage.commit_guard import CommitGuard
from facevouch.storage.database import Database
from facevouch.storage.people import People
from facevouch.storage.session_repository import SessionRepository

CALL_TIMEOUT_SECONDS = 10.0

# Each kind of call has its own threads, so that calls which wait for a lock cannot starve the other kinds,
# and a flood of invalid tokens cannot make an active attempt lose its lease. The three kinds that write
# use at most 10 of the engine's 15 connections.
PoolName = Literal["read", "sessions", "people", "attempts"]
_THREAD_COUNTS: dict[PoolName, int] = {"read": 4, "sessions": 4, "people": 2, "attempts": 4}

log = logging.getLogger(__name__)


class UnconfirmedWriteError(StorageError):
    """The database failed after a commit had started, so the write may or may not be stored."""


class Store:
    """The repositories of `database`, and the threads that call them."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.sessions, self.people = SessionRepository(database), People(database)
        self._executors = {
            pool: ThreadPoolExecutor(thread_count, f"facevouch-{pool}")
            for pool, thread_count in _THREAD_COUNTS.items()
        }
        self._failing_pools: set[PoolName] = set()  # so that an outage is not logged for each request

    async def run[Result](
        self, call: Callable[..., Result], *arguments: object, pool: PoolName = "read"
    ) -> Result:
        """Run `call(*arguments)` on a thread of `pool`, which must not be "read" if the call writes.

        Raises:
            UnconfirmedWriteError: The call may have committed.
            StorageError: In every other case, the call has committed nothing and never will.
        """
        try:
            result = await _run_with_timeout(self._executors[pool], partial(call, *arguments))
        except StorageError as error:
            if pool not in self._failing_pools:
                log.error("%s", error)
            self._failing_pools.add(pool)
            raise
        if pool in self._failing_pools:
            log.info("The database is available again.")
        self._failing_pools.discard(pool)
        return result

    def load_gallery(self, recognisers: Sequence[Matcher]) -> None:
        """Cache the templates for `recognisers`, and log how many people none of them can match."""
        if unusable_count := self.people.count_templates(*recognisers)["unusable"]:
            log.warning(
                "%d people were enrolled with a recogniser that is not available, and cannot sign in. "
                "Name it with --previous-recognition, or enroll them again.",
                unusable_count,
            )

    def close(self) -> None:
        """Wait for the running calls, then close the database."""
        for executor in self._executors.values():
            executor.shutdown()
        self.people.close()


def open_store(location: str | None) -> Store | None:
    """Open the database at `location`, a path or URL, or the default one if `location` is None.

    Returns None if the default database cannot be created, since verdicts on files need none.
    """
    try:
        return Store(Database(location))
    except StorageError as error:
        if location is not None:
            raise
        log.warning("%s Sessions and people are disabled. Name a database with --db.", error)
        return None


async def _run_with_timeout[Result](executor: ThreadPoolExecutor, call: Callable[[], Result]) -> Result:
    guard = CommitGuard(CALL_TIMEOUT_SECONDS)
    future = asyncio.wrap_future(executor.submit(contextvars.copy_context().run, guard.run_call, call))
    try:
        await asyncio.wait([future], timeout=CALL_TIMEOUT_SECONDS)
        if not future.done() and not guard.cancel():
            await asyncio.wait(
                [future], timeout=CALL_TIMEOUT_SECONDS
            )  # it is committing, so report its result
        if not future.done():
            raise StorageError(f"The database did not respond within {CALL_TIMEOUT_SECONDS:g} seconds.")
        return future.result()
    except StorageError as error:
        if guard.cancel():
            raise
        raise UnconfirmedWriteError(f"A commit was not confirmed. {error}") from error
    finally:
        guard.cancel()  # this task may itself have been cancelled
        future.cancel()
