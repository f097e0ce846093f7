"""Lets the caller of a database call on another thread cancel it, so that it can no longer commit."""

import threading
from collections.abc import Callable
from contextvars import ContextVar

from facevouch.errors import StorageError

active_guard: ContextVar["CommitGuard | None"] = ContextVar("active_guard", default=None)


class CommitGuard:
    """Decides atomically between `cancel` and `start_commit`: only the one that comes first succeeds.

    Args:
        timeout_seconds: How long the caller waits. The database's own timeouts are derived from it.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self._lock = threading.Lock()
        self._is_cancelled = False
        self._commit_count = 0  # commits that have started and are not known to have failed

    def run_call[Result](self, call: Callable[[], Result]) -> Result:
        """Run `call` in this thread, with every write transaction that it opens under this guard."""
        token = active_guard.set(self)
        try:
            return call()
        finally:
            active_guard.reset(token)

    def cancel(self) -> bool:
        """Prevent all commits of the call. Returns False, with no effect, if one has already started."""
        with self._lock:
            if self._commit_count == 0:
                self._is_cancelled = True
            return self._is_cancelled

    def start_commit(self) -> None:
        """Raise `StorageError` if the call was cancelled; otherwise make cancellation impossible."""
        with self._lock:
            if self._is_cancelled:
                raise StorageError("The transaction was rolled back because its caller cancelled it.")
            self._commit_count += 1

    def record_failed_commit(self) -> None:
        """Record that the database rejected the latest commit, which therefore stored nothing."""
        with self._lock:
            self._commit_count -= 1
