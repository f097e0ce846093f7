"""An in-memory gallery, synchronised with the database whichever process writes to it."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from sqlalchemy import Connection

from facevouch.errors import StorageError, TemplateError
from facevouch.recognition.gallery_set import GallerySet
from facevouch.recognition.matcher import Matcher
from facevouch.storage.change_log import (
    Change,
    get_change,
    get_latest_change,
    select_changed_keys,
    stream_templates,
)
from facevouch.storage.database import Database


class GalleryCache:
    """The templates of `database`, in memory. Thread-safe.

    A `connection` argument must be the writer's transaction or one that has read nothing yet, so that its
    snapshot is not older than the cache.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self.lock = threading.RLock()
        self._galleries: GallerySet | None = None
        self._matchers: Sequence[Matcher] = ()
        self._applied_change = Change()

    @property
    def matchers(self) -> Sequence[Matcher]:
        """The matchers of the latest `open`; empty if nothing is loaded."""
        return self._matchers

    @contextmanager
    def open(self, connection: Connection, matchers: Sequence[Matcher]) -> Iterator[GallerySet]:
        """Lock the cache, and yield the templates visible to `connection`, assigned to `matchers`."""
        with self.lock:
            yield self._synchronise(connection, matchers)

    def refresh(self) -> None:
        """Apply committed changes to loaded galleries. Errors are left for the next search to report."""
        if self._galleries is None:
            return
        with suppress(StorageError, TemplateError):
            with self._database.read() as connection:
                if get_latest_change(connection) == self._applied_change:
                    return
            with self._database.read() as connection, self.lock:
                if self._matchers:
                    self._synchronise(connection, self._matchers)

    def clear(self) -> None:
        """Free the galleries. The next search reloads them."""
        with self.lock:
            self._galleries, self._matchers = None, ()

    def _synchronise(self, connection: Connection, matchers: Sequence[Matcher]) -> GallerySet:
        """A call that fails midway can be repeated, because each row is discarded before it is loaded."""
        latest_change = get_latest_change(connection)
        galleries, applied_number = self._galleries, self._applied_change.number
        # Most calls find no new change, and need no second query to detect a restored backup.
        is_restored = (
            latest_change != self._applied_change
            and get_change(connection, applied_number) != self._applied_change
        )
        if (
            galleries is None
            or not galleries.can_assign(matchers)
            or is_restored
            or not applied_number  # a first load may have failed midway
        ):
            galleries, applied_number = GallerySet(), 0
        galleries.assign(matchers)
        if latest_change.number > applied_number:
            if applied_number:
                for key in select_changed_keys(connection, applied_number, latest_change.number):
                    galleries.discard(key)
            for templates in stream_templates(connection, applied_number):
                galleries.extend(list(templates), list(templates.values()))
        self._galleries, self._matchers, self._applied_change = galleries, matchers, latest_change
        return galleries
