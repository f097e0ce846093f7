"""The lease that gives one upload or stream the exclusive right to a session's next attempt."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from fastapi import HTTPException

from facevouch.errors import StorageError
from facevouch.service.schemas import CaptureState
from facevouch.service.state import Service
from facevouch.service.store import Store
from facevouch.service.workers import InUseError
from facevouch.storage import session_repository
from facevouch.storage.session_state import AttemptOutcome, Session


class TokenError(HTTPException):
    """A 401. If `session` has ended, the error carries its state, so that the page can use `return_url`."""

    def __init__(self, session: Session | None) -> None:
        message = "This session's token is used or expired." if session else "This token is unknown."
        super().__init__(401, message, {"WWW-Authenticate": "Bearer"})
        self.state = CaptureState.from_session(session).model_dump() if session else {}


class SubjectRemovedError(Exception):
    """The session's subject is no longer enrolled."""


def require_pending(session: Session | None) -> Session:
    """Return `session`, or raise `TokenError` if it is None or has ended."""
    if session is None or session.status != "pending":
        raise TokenError(session)
    return session


class AttemptLease:
    """A lease on `session`, which has `token`, in the service `state`. Use `acquire_lease` to create one."""

    def __init__(self, state: Service, token: str, session: Session) -> None:
        self._store, self._lockout = state.store, state.settings.lockout
        self._token, self.session = token, session
        self.has_revealed_challenge = False  # once true, an aborted attempt counts as an interruption
        self._is_lost = self._is_finished = False

    async def require_held(self) -> None:
        """Raise `TokenError` or `InUseError` if a renewal found that the lease was lost."""
        if self._is_lost:
            raise await _create_lease_error(self._store, self._token)

    async def store_outcome(self, outcome: AttemptOutcome) -> Session:
        """Store `outcome`, release the lease, and return the updated session."""
        if outcome.cost == "nothing" and self.has_revealed_challenge:
            outcome = replace(outcome, cost="interruption")
        session = await self._store.run(
            self._store.sessions.finish_attempt, self.session, outcome, self._lockout, pool="attempts"
        )
        self._is_finished = True
        if session is None:
            raise await _create_lease_error(self._store, self._token)
        return session

    async def renew_periodically(self) -> None:
        """Renew the lease until it is lost or this task is cancelled."""
        store = self._store
        while not self._is_lost:
            await asyncio.sleep(session_repository.LEASE_SECONDS / 4)
            with suppress(StorageError):
                self._is_lost = not await store.run(store.sessions.renew_lease, self.session, pool="attempts")

    async def release(self) -> None:
        """Release the lease with no result, unless an outcome has been stored."""
        if not self._is_finished:
            with suppress(StorageError, HTTPException):  # the lease then expires, or is already lost
                await self.store_outcome(AttemptOutcome())


@asynccontextmanager
async def acquire_lease(state: Service, token: str, last_read: Session) -> AsyncIterator[AttemptLease]:
    """Hold the lease on the next attempt of the session `token` in `state`, and release it on any exit.

    Raises `InUseError` if another attempt is in progress, or has ended since the state `last_read`,
    and `LockedError` if the session's person or subject has no attempt left.
    """
    store = state.store
    session = await store.run(
        store.sessions.acquire_lease, last_read, state.settings.lockout, pool="sessions"
    )
    if session is None:
        raise await _create_lease_error(store, token)
    lease = AttemptLease(state, token, session)
    renewal_task = asyncio.create_task(lease.renew_periodically())
    try:
        yield lease
    except SubjectRemovedError:
        raise TokenError(await lease.store_outcome(AttemptOutcome(cost="session"))) from None
    finally:
        renewal_task.cancel()
        await lease.release()


async def _create_lease_error(store: Store, token: str) -> HTTPException:
    session = await store.run(store.sessions.get_by_token, token)
    return InUseError() if session and session.status == "pending" else TokenError(session)
