"""The pause between a capture's attempts. It grows after repeated failures, which limits guessing."""

from math import inf

_BASE_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 2.0, 60.0
_FREE_FAILURE_COUNT = 3
_RESET_SECONDS = 300.0  # with no failure for this long, the count restarts


class FailureBackoff:
    """Counts consecutive failed attempts. Every `timestamp` is in seconds."""

    def __init__(self) -> None:
        self._failure_count = 0
        self._failure_time = self._pause_end = -inf

    @property
    def is_extended(self) -> bool:
        """Whether the pause is longer than the one that follows every verdict."""
        return self._failure_count > _FREE_FAILURE_COUNT

    def is_paused(self, timestamp: float) -> bool:
        """Return whether no attempt may start at `timestamp`."""
        return timestamp < self._pause_end

    def start_pause(self, timestamp: float) -> None:
        """Start the pause that follows a verdict at `timestamp`."""
        self._pause_end = timestamp + _BASE_PAUSE_SECONDS

    def record_failure(self, timestamp: float) -> None:
        """Count a failure at `timestamp`. Each one beyond `_FREE_FAILURE_COUNT` doubles the pause."""
        if timestamp - self._failure_time > _RESET_SECONDS:
            self._failure_count = 0
        self._failure_count += 1
        self._failure_time = timestamp
        if self.is_extended:
            pause = _BASE_PAUSE_SECONDS * 2 ** min(self._failure_count - _FREE_FAILURE_COUNT, 16)
            self._pause_end = timestamp + min(pause, _MAX_PAUSE_SECONDS)

    def record_success(self) -> None:
        """Restart the count of failures."""
        self._failure_count = 0
