"""Opens and maintains the pgvector search indexes of one database."""

import logging
import time
from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from facevouch.errors import StorageError, TemplateError
from facevouch.recognition.gallery import BaseGallery, Gallery
from facevouch.recognition.matcher import Matcher
from facevouch.storage.change_log import Change, get_latest_change
from facevouch.storage.database import Database
from facevouch.storage.index_tables import IndexSpec, IndexState, list_index_specs, read_index_states
from facevouch.storage.index_writer import apply_changes, build_index, drop_index, has_pgvector
from facevouch.storage.indexed_gallery import Backlog, GallerySummary, IndexedGallery, IndexedGallerySet
from facevouch.storage.tables import people

MIN_INDEXED_SIZE = 10_000  # people; for fewer, the exact search is quicker and needs little memory
MAX_BACKLOG = 5000  # changes; every search scores the people whom they concern
_BULK_WRITE_CHANGES = 100  # between two polls; building after an import is quicker than following it
_RECHECK_SECONDS, _RETRY_SECONDS = 30.0, 300.0  # after finding that no index is needed; after a failed build

log = logging.getLogger(__name__)


class SearchIndex:
    """The indexes in the PostgreSQL `database`. Thread-safe.

    A `matchers` argument holds the recogniser in use, and then previous ones.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._specs: dict[str, IndexSpec] = {}  # by name: those that this process has searched
        self._summaries: dict[str, GallerySummary] = {}
        self._polled_number = 0
        self._retry_time = 0.0

    def open(self, connection: Connection, matchers: Sequence[Matcher]) -> IndexedGallerySet | None:
        """Return the galleries of `matchers` in `connection`, or None if one lacks a usable index."""
        specs = {spec.name: spec for spec in list_index_specs(matchers)}
        self._specs = self._specs | specs
        if not (states := read_index_states(connection)):
            return None
        latest_change = get_latest_change(connection)
        usable = {name: state for name, state in states.items() if _is_usable(state, latest_change)}
        if not usable:
            return None
        # Any index can count everyone.
        names = usable.keys() & specs.keys() or {max(usable, key=lambda name: usable[name].change)}
        backlogs = {name: Backlog(connection, name, usable[name], latest_change) for name in names}
        counts = next(iter(backlogs.values())).counts
        galleries: dict[str, BaseGallery] = {}
        for name, spec in specs.items():
            gallery: BaseGallery = Gallery(spec.matcher)
            if name in backlogs:
                summary = self._summaries.get(name, GallerySummary()).advance(connection, latest_change)
                self._summaries[name] = summary
                gallery = IndexedGallery(connection, spec, backlogs[name], summary)
            elif any(counts[tag] for tag in spec.tags):
                return None
            galleries |= dict.fromkeys(spec.tags, gallery)
        return IndexedGallerySet(galleries, counts.total())

    def update(self, matchers: Sequence[Matcher], *, prune: bool = False) -> None:
        """Build or update the indexes of `matchers` now. With `prune`, delete every other index."""
        with self._database.read() as connection:
            if not has_pgvector(connection):
                raise StorageError(
                    f"The server of {self._database.name} lacks pgvector 0.8 or later.",
                    "Install it, or keep the exact search, which needs no index.",
                )
            other_names = set(read_index_states(connection))
        for spec in list_index_specs(matchers):
            self._rebuild(spec, is_foreground=True)
            other_names.discard(spec.name)
        self.apply_changes(matchers)
        if prune:
            for name in other_names:
                drop_index(self._database, name)

    def is_needed(self) -> bool:
        """Return whether the server has pgvector, and the database has enough people to benefit."""
        keys = select(people.c.id).limit(MIN_INDEXED_SIZE).subquery()
        with self._database.read() as connection:
            person_count = connection.execute(select(func.count()).select_from(keys)).scalar_one()
            return person_count >= MIN_INDEXED_SIZE and has_pgvector(connection)

    def apply_changes(self, matchers: Sequence[Matcher]) -> None:
        """Bring those indexes of `matchers` that exist up to date."""
        states, latest_change = self._read_states()
        for spec in list_index_specs(matchers):
            if not _needs_build(states.get(spec.name), latest_change):
                apply_changes(self._database, spec, latest_change.number)

    def maintain(self) -> None:
        """Update the indexes that this process has searched, and build those that are needed. Call often."""
        specs = list(self._specs.values())
        states, latest_change = self._read_states()
        is_bulk_write = latest_change.number - self._polled_number > _BULK_WRITE_CHANGES
        self._polled_number = latest_change.number
        missing = [spec for spec in specs if _needs_build(states.get(spec.name), latest_change)]
        for spec in specs:
            if spec not in missing and states[spec.name].change != latest_change:
                apply_changes(self._database, spec, latest_change.number)
        if not missing or is_bulk_write or time.monotonic() < self._retry_time:
            return
        try:
            if not self.is_needed():
                self._retry_time = time.monotonic() + _RECHECK_SECONDS
                return
            for spec in missing:
                self._rebuild(spec, is_foreground=False)
        except (StorageError, TemplateError) as error:
            self._retry_time = time.monotonic() + _RETRY_SECONDS
            log.warning(
                "The search index was not built, so each process keeps the gallery in memory. %s", error
            )

    def _read_states(self) -> tuple[dict[str, IndexState], Change]:
        with self._database.read() as connection:
            return read_index_states(connection), get_latest_change(connection)

    def _rebuild(self, spec: IndexSpec, *, is_foreground: bool) -> None:
        """Build the index `spec`, unless it exists and applying its backlog is quicker."""
        states, latest_change = self._read_states()
        if _needs_build(states.get(spec.name), latest_change):
            if spec.name in states:
                drop_index(self._database, spec.name)
            build_index(self._database, spec, is_foreground=is_foreground)


def _is_usable(state: IndexState, latest_change: Change) -> bool:
    return not state.has_diverged and latest_change.number - state.change.number <= MAX_BACKLOG


def _needs_build(state: IndexState | None, latest_change: Change) -> bool:
    if state is None or state.has_diverged:
        return True
    return latest_change.number - state.change.number > max(MAX_BACKLOG, sum(state.counts.values()))
