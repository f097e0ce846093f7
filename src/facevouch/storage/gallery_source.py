"""Chooses between the search index and the in-memory gallery, and keeps both up to date."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from sqlalchemy import Connection

from facevouch.errors import StorageError, TemplateError
from facevouch.recognition.gallery_set import BaseGallerySet, index_by_tag
from facevouch.recognition.matcher import Matcher
from facevouch.storage.database import Database
from facevouch.storage.gallery_cache import GalleryCache
from facevouch.storage.search_index import SearchIndex

REFRESH_INTERVAL_SECONDS = 2.0  # bounds how long an idle process keeps an erased person's vector


class GallerySource:
    """The galleries of `database`. Thread-safe.

    Attributes:
        index: None for SQLite, or with `exact_search`, whose default is FACEVOUCH_EXACT_SEARCH=1.
    """

    def __init__(self, database: Database, exact_search: bool | None = None) -> None:
        if exact_search is None:
            exact_search = os.environ.get("FACEVOUCH_EXACT_SEARCH", "").lower() not in ("", "0", "false")
        self.index = None if exact_search or database.is_sqlite else SearchIndex(database)
        self.cache = GalleryCache(database)
        self._database = database
        self._matchers_by_tag: dict[str, Matcher] = {}
        self._lock = threading.Lock()
        self._threads: dict[Callable, threading.Thread] = {}  # by job

    def get_assigned_matcher(self, tag: str) -> Matcher | None:
        """Return the matcher with which the templates with `tag` were last searched, if any."""
        return self._matchers_by_tag.get(tag)

    @contextmanager
    def open(self, connection: Connection, matchers: Sequence[Matcher]) -> Iterator[BaseGallerySet]:
        """Yield the galleries of `matchers` in `connection`, which must be as `GalleryCache` requires."""
        with self._lock:
            self._matchers_by_tag = self._matchers_by_tag | index_by_tag(matchers)
            self._start_job(GallerySource._refresh_cache)
            if self.index:  # on its own thread, since a build must not delay the erasure of cached vectors
                self._start_job(GallerySource._maintain_index)
        # The connection's first query takes its snapshot, which must not be older than the cache.
        with self.cache.lock:
            indexed = self.index.open(connection, matchers) if self.index else None
            if indexed is None:
                with self.cache.open(connection, matchers) as galleries:
                    yield galleries
                return
        yield indexed

    def close(self) -> None:
        """Free the cached templates and stop the background jobs. The next `open` restarts them."""
        with self._lock:
            self._threads, self._matchers_by_tag = {}, {}
        self.cache.clear()

    def _refresh_cache(self) -> None:
        if self.index and (matchers := self.cache.matchers):
            with self._database.read() as connection:
                is_indexed = self.index.open(connection, matchers) is not None
            if is_indexed:
                self.cache.clear()
        self.cache.refresh()

    def _maintain_index(self) -> None:
        if self.index:
            self.index.maintain()

    def _start_job(self, job: Callable[["GallerySource"], None]) -> None:
        if job in self._threads and self._threads[job].is_alive():  # false in a forked child
            return
        self._threads[job] = threading.Thread(
            target=_repeat_job, args=(weakref.ref(self), job), name="facevouch-gallery", daemon=True
        )
        self._threads[job].start()


def _repeat_job(reference: weakref.ref[GallerySource], job: Callable[[GallerySource], None]) -> None:
    """Run `job` until its source is closed or garbage-collected. The next search reports any error."""
    while True:
        time.sleep(REFRESH_INTERVAL_SECONDS)
        source = reference()
        if source is None or source._threads.get(job) is not threading.current_thread():
            return
        with suppress(StorageError, TemplateError):
            job(source)
        del source  # a strong reference must not outlive the iteration
