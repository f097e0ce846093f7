"""The enrolment database."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from types import EllipsisType
from typing import Any, NamedTuple, Self

import numpy as np
from sqlalchemy import Connection, func, select

from facevouch.decision import TemplateUpgrade
from facevouch.errors import DuplicateError, PersonError, RecogniserError, StorageError, TemplateError
from facevouch.recognition.enrolment import require_safe_update
from facevouch.recognition.gallery import (
    GalleryStatistics,
    Match,
    Neighbour,
    Query,
    RankedCandidate,
    select_best_candidate,
)
from facevouch.recognition.gallery_set import list_matchers
from facevouch.recognition.matcher import Matcher, TemplateStatus, get_matcher, select_matcher
from facevouch.recognition.template import Template
from facevouch.storage import tables
from facevouch.storage.audit_erasure import erase_name
from facevouch.storage.database import Database
from facevouch.storage.duplicates import DuplicatePair, find_duplicate_pairs
from facevouch.storage.engines import Location
from facevouch.storage.erasure import holds_face, scrub_sqlite_file
from facevouch.storage.events import EventType, list_person_events, record_event
from facevouch.storage.gallery_source import GallerySource
from facevouch.storage.lockout import read_lock
from facevouch.storage.person import (
    Person,
    delete_person,
    insert_people,
    is_unexpired,
    select_by_key,
    select_by_name,
    select_expired,
    select_names,
    select_people,
    update_person,
    validate_expiry,
    validate_metadata,
)
from facevouch.storage.session_repository import SessionRepository
from facevouch.storage.session_state import Session
from facevouch.storage.tombstones import add_tombstone

_PAGE_SIZE = 1000
_ENROLMENT_QUERY = Query(nearest_count=100, is_duplicate_check=True)  # limits `possible_duplicates`


class Candidate(NamedTuple):
    """The best candidate of a search, whether or not they reach the threshold."""

    person: Person
    neighbour: Neighbour
    is_ambiguous: bool  # whether the runner-up's score is too close for an identification


class EnrolmentResult(NamedTuple):
    """The result of `People.upsert_person`."""

    person: Person
    is_new: bool
    possible_duplicates: list[Match]  # the other people who reach the 1:1 threshold, best first


class People:
    """Names and their templates; never a photo. Threads, processes and machines may share one database.

    Args:
        database: A SQLite file or a SQLAlchemy URL. By default FACEVOUCH_DATABASE, or else a file in the
            user's data directory.
        exact_search: Score everyone in memory even where PostgreSQL has pgvector. By default, whether
            FACEVOUCH_EXACT_SEARCH is 1.

    Example:
        people = People("people.db")
        people.add("user-17", verifier.enroll("id.jpg"))
        verifier.identify("selfie.mp4", people).person
    """

    def __init__(self, database: Location | Database = None, *, exact_search: bool | None = None) -> None:
        self.database = database if isinstance(database, Database) else Database(database)
        self.galleries = GallerySource(self.database, exact_search)
        self._sessions = SessionRepository(self.database)
        self.purge_expired()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        with self.database.read() as connection:
            return connection.execute(
                select(func.count()).select_from(tables.people).where(is_unexpired())
            ).scalar_one()

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def __iter__(self) -> Iterator[str]:
        return (person.name for person in self.everyone())

    def close(self) -> None:
        """Free the cached templates and the connections. A later call reopens them."""
        self.galleries.close()
        self.database.close()

    def get(self, name: str) -> Person | None:
        """Return the person enrolled as `name`, or None."""
        with self.database.read() as connection:
            return _select_unexpired(connection, name)

    def create_not_enrolled_error(self, name: str) -> PersonError:
        """Return the error for a `name` that had to be enrolled, and is not."""
        return PersonError(f"Nobody is enrolled as {name!r} in {self.database.name}.")

    def page(self, after: int = 0, limit: int = _PAGE_SIZE) -> list[Person]:
        """Return up to `limit` people whose key is greater than `after`, in enrolment order."""
        with self.database.read() as connection:
            return select_people(connection, (tables.people.c.id > after) & is_unexpired(), limit)

    def everyone(self) -> Iterator[Person]:
        """Yield every person in enrolment order. No lock is held between pages."""
        after = 0
        while page := self.page(after):
            yield from page
            after = page[-1].key

    def add(
        self,
        name: str,
        template: Template,
        *,
        replace: bool = False,
        force: bool = False,
        metadata: Mapping[str, str] | None = None,
        expires: datetime | None = None,
        connection: Connection | None = None,
    ) -> bool:
        """Enroll a person, or average `template` into their stored one. Returns whether `name` is new.

        Args:
            name: Any non-empty string.
            template: The result of `Verifier.enroll`.
            replace: Erase the template stored under `name`, and redact the sessions that contain `name`.
            force: Skip the duplicate search, as for twins, and the update threshold.
            metadata: Strings to keep with the person, such as a consent reference. None keeps any stored.
            expires: When to erase the person. None keeps any stored expiry.
            connection: The caller's `database.begin(exclusive=True)` transaction, to join its commit.
                Call `prepare_upsert` before it, and `purge_copies` after a replacement.

        Raises:
            DuplicateError: The face is enrolled under another name, or it does not reach the update
                threshold with the template stored under `name`.
        """
        return self.upsert_person(
            name,
            template,
            replace=replace,
            force=force,
            metadata=metadata,
            expires=expires,
            connection=connection,
        ).is_new

    def upsert_person(
        self,
        name: str,
        template: Template,
        *,
        replace: bool = False,
        force: bool = False,
        metadata: Mapping[str, str] | None = None,
        expires: datetime | None = None,
        connection: Connection | None = None,
    ) -> EnrolmentResult:
        """As `add`, with the same parameters, but also return the person and their possible duplicates."""
        changes = _validate_changes(
            ... if metadata is None else metadata, ... if expires is None else expires
        )
        if connection is not None:
            return self._write_person(connection, name, template, changes, replace, force)
        self.prepare_upsert(template)
        with self.database.begin(exclusive=True) as connection:
            result = self._write_person(connection, name, template, changes, replace, force)
        if replace and not result.is_new:
            self.purge_copies()
        return result

    def update(
        self,
        name: str,
        *,
        metadata: Mapping[str, str] | EllipsisType = ...,
        expires: datetime | EllipsisType | None = ...,
    ) -> Person | None:
        """Replace the `metadata` or `expires` of `name`, where given. Returns the person, if enrolled."""
        changes = _validate_changes(metadata, expires)
        with self.database.begin(exclusive=True) as connection:
            if (person := _select_unexpired(connection, name)) is None:
                return None
            update_person(connection, dataclasses.replace(person, **changes))
            record_event(connection, "person.updated", person=name)
            return select_by_key(connection, person.key)

    def remove(self, name: str) -> bool:
        """Erase the person `name`, and redact their sessions. Returns whether they were enrolled.

        A session is theirs if it contains `name`, even as a pending enrolment, or a template of their face.
        """
        session_count = len(self._sessions)
        with self.database.begin(exclusive=True) as connection:
            person = select_by_name(connection, [name]).get(name)
            has_changed = self._erase_people(connection, {name: person}, "person.erased", session_count)
        if has_changed:
            self.purge_copies()
        return person is not None

    def purge_expired(self) -> int:
        """Erase, as `remove` does, the people whose expiry has passed. Returns their number."""
        erased_count = 0
        while self._has_expired_people():
            session_count = len(self._sessions)
            with self.database.begin(exclusive=True) as connection:
                expired = {person.name: person for person in select_expired(connection)}
                self._erase_people(connection, expired, "person.expired", session_count)
            erased_count += len(expired)
        if erased_count:
            self.purge_copies()
        return erased_count

    def prepare_upsert(self, template: Template) -> None:
        """Do the slow work of enrolling `template` that should precede the writers' lock."""
        self.purge_expired()
        self.load(*list_matchers(self._get_matcher(template), template))

    def purge_copies(self) -> None:
        """Remove erased data from this process's memory and from the unused space of a SQLite file."""
        self.galleries.cache.refresh()
        scrub_sqlite_file(self.database)

    def export_person(self, name: str) -> dict[str, Any] | None:
        """Return what is stored about `name` as JSON fields, or None if they are not enrolled."""
        with self.database.read() as connection:
            if (person := _select_unexpired(connection, name)) is None:
                return None
            history = {
                "events": list_person_events(connection, name),
                "lock": read_lock(connection, name).to_dict(),
            }
        return person.to_export_record() | history

    def upgrade_template(
        self, name: str, upgrade: TemplateUpgrade, connection: Connection | None = None
    ) -> bool:
        """Replace the template of `name` as a verdict's `upgrade` permits. Returns whether it did.

        Nothing changes if that person has since been erased, or has another template than the one verified.
        See `add` for `connection`.
        """
        with nullcontext(connection) if connection else self.database.begin(exclusive=True) as connection:
            person = select_by_name(connection, [name]).get(name)
            if person is None or person.content != upgrade.old.to_bytes():
                return False
            update_person(connection, dataclasses.replace(person, content=upgrade.new.to_bytes(), weight=1))
            record_event(connection, "person.upgraded", person=name, model=upgrade.new.model)
        return True

    def load(self, matcher: Matcher, *previous: Matcher) -> None:
        """Prepare to search with `matcher` and the `previous` recognisers now, not in the first search."""
        self.count_templates(matcher, *previous)

    def update_index(self, matcher: Matcher, *previous: Matcher, prune: bool = False) -> None:
        """Build or update the pgvector indexes of `matcher` and the `previous` recognisers now.

        With `prune`, also delete the indexes of all other recognisers.
        """
        if self.galleries.index is None:
            raise StorageError(
                f"{self.database.name} is searched exactly, so it has no index.",
                "An index needs PostgreSQL with pgvector, and FACEVOUCH_EXACT_SEARCH unset.",
            )
        self.galleries.index.update([matcher, *previous], prune=prune)

    def find_duplicates(
        self, matcher: Matcher, *previous: Matcher, threshold: float | None = None
    ) -> list[DuplicatePair]:
        """Return the pairs of enrolled people who look like one person, best first.

        Args:
            matcher: The recogniser in use.
            previous: The previous recognisers. Two people are compared only if one recogniser scores both.
            threshold: The lowest score to return, instead of the 1:1 thresholds in force.
        """
        self.purge_expired()
        return find_duplicate_pairs(self.database, [matcher, *previous], threshold)

    def count_templates(self, matcher: Matcher, *previous: Matcher) -> dict[TemplateStatus, int]:
        """Return the number of people with each template status, under `matcher` and `previous` ones."""
        matchers = [matcher, *previous]
        with self.database.read() as connection, self.galleries.open(connection, matchers) as galleries:
            return galleries.count_templates(matchers)

    def compute_statistics(self, matcher: Matcher) -> GalleryStatistics:
        """Return the false match rate of `matcher` among the enrolled people, and the thresholds in force."""
        return self.compute_statistics_by_model([matcher])[matcher.model]

    def compute_statistics_by_model(self, matchers: Sequence[Matcher]) -> dict[str, GalleryStatistics]:
        """As `compute_statistics` for each of `matchers`, keyed by its `model`."""
        with self.database.read() as connection, self.galleries.open(connection, matchers) as galleries:
            return galleries.compute_statistics(matchers)

    def find_matches(self, matcher: Matcher, template: Template, min_threshold: float = -1) -> list[Match]:
        """Return the matches of `template` by `matcher`, best first. None scores under `min_threshold`."""
        candidates = self.find_candidates(matcher, template, 1, min_threshold)
        return [Match(candidate.person, candidate.score) for candidate in candidates if candidate.is_match]

    def find_candidates(
        self, matcher: Matcher, template: Template, count: int, min_threshold: float = -1
    ) -> list[RankedCandidate]:
        """Return the `count` people nearest to `template` by `matcher`, and any further matches, best first.

        No threshold is under `min_threshold`.
        """
        self.purge_expired()
        with self.database.read() as connection:
            neighbours = self._find_nearest(connection, matcher, template, Query(min_threshold, count))
            names = select_names(connection, [neighbour.key for neighbour in neighbours])
        return [
            RankedCandidate(names[neighbour.key], neighbour.score, neighbour.threshold, neighbour.is_match)
            for index, neighbour in enumerate(neighbours)
            if neighbour.key in names and (index < count or neighbour.is_match)
        ]

    def find_best_candidate(
        self, matcher: Matcher, template: Template, min_threshold: float = -1
    ) -> Candidate | None:
        """Return `matcher`'s best candidate for `template`, or None if it can be compared with nobody.

        The candidate's threshold is the search threshold, or `min_threshold` if that is higher.
        """
        self.purge_expired()
        with self.database.read() as connection:
            neighbours = self._find_nearest(connection, matcher, template, Query(min_threshold))
            if not neighbours:
                return None
            best, is_ambiguous = select_best_candidate(neighbours)
            return Candidate(select_by_key(connection, best.key), best, is_ambiguous)

    def _find_nearest(
        self, connection: Connection, matcher: Matcher, template: Template, query: Query
    ) -> list[Neighbour]:
        """Run `query` on the people in `connection`, for `template` by `matcher` and for its equivalents."""
        matchers = list_matchers(matcher, template)
        with self.galleries.open(connection, matchers) as galleries:
            return galleries.find_nearest(matchers, template, query)

    def require_same_person(
        self, connection: Connection, matchers: Sequence[Matcher], enrolled: Person, template: Template
    ) -> None:
        """Raise `DuplicateError` unless `template` reaches the update threshold with `enrolled`.

        The first of `matchers` that can score both does so, at its thresholds in force in `connection`.
        """
        try:
            matcher = select_matcher(matchers, enrolled.template, template)
        except RecogniserError as cause:
            raise DuplicateError(
                f"Cannot enroll {enrolled.name!r}: no available model can compare the face with their "
                f"stored template, which model {enrolled.template.model[:12]} made.",
                "To enroll them again, replace that template (--replace).",
            ) from cause
        with self.galleries.open(connection, matchers) as galleries:
            thresholds = galleries.compute_statistics(matchers)[matcher.model].pair_thresholds
        require_safe_update(matcher, enrolled.name, enrolled.template, template, thresholds)

    def _has_expired_people(self) -> bool:
        with self.database.read() as connection:
            return bool(select_expired(connection))

    def _erase_people(
        self,
        connection: Connection,
        people: Mapping[str, Person | None],
        event_type: EventType,
        session_count: int,
    ) -> bool:
        """Erase each name in `people`, whose value is None unless enrolled. Returns whether a row changed."""
        enrolled = [person for person in people.values() if person]

        def is_affected(session: Session) -> bool:
            if session.person_names & people.keys():
                return True
            if session.subject:  # another enrolled person's session, such as a twin's
                return False
            get_assigned_matcher = self.galleries.get_assigned_matcher
            return any(
                holds_face(session, person, get_assigned_matcher, session_count) for person in enrolled
            )

        for person in enrolled:
            delete_person(connection, person.key)
            add_tombstone(connection, person.name)
        redacted_count = self._sessions.redact_matching(connection, is_affected)
        had_audit_rows = [erase_name(connection, name) for name in people]  # the audit lock is taken last
        for _ in enrolled:
            record_event(connection, event_type)
        return bool(enrolled or redacted_count or any(had_audit_rows))

    def _get_matcher(self, template: Template) -> Matcher:
        if not isinstance(template, Template):
            raise TemplateError(
                f"`template` must be a Template; got {type(template).__name__}.",
                "Create one with `Verifier.enroll`.",
            )
        return get_matcher(template, self.galleries.get_assigned_matcher(template.model))

    def _write_person(
        self,
        connection: Connection,
        name: str,
        template: Template,
        changes: dict[str, Any],
        replace: bool,
        force: bool,
    ) -> EnrolmentResult:
        matcher, enrolled = self._get_matcher(template), select_by_name(connection, [name]).get(name)
        neighbours = [
            neighbour
            for neighbour in self._find_nearest(connection, matcher, template, _ENROLMENT_QUERY)
            if neighbour.score >= neighbour.pair_threshold
            and not (enrolled and neighbour.key == enrolled.key)
        ]
        duplicates = _to_matches(connection, [neighbour for neighbour in neighbours if neighbour.is_match])
        if duplicates and not force:
            raise DuplicateError.from_matches(name, duplicates)
        is_new = enrolled is None or enrolled.has_expired
        event_type: EventType = "person.added" if is_new else "person.replaced"
        if enrolled and not (replace or is_new):
            event_type = "person.updated"
            if not force:
                self.require_same_person(connection, list_matchers(matcher, template), enrolled, template)
            update_person(
                connection, dataclasses.replace(_average_templates(matcher, enrolled, template), **changes)
            )
        else:
            if enrolled:
                delete_person(connection, enrolled.key)
                self._sessions.redact_matching(connection, lambda session: name in session.person_names)
            insert_people(connection, [Person(name, datetime.now(UTC), template.to_bytes(), **changes)])
        person = select_by_name(connection, [name])[name]
        record_event(connection, event_type, person=name, model=person.model, forced=force)
        return EnrolmentResult(person, is_new, _to_matches(connection, neighbours))


def _select_unexpired(connection: Connection, name: str) -> Person | None:
    person = select_by_name(connection, [name]).get(name)
    return None if person is None or person.has_expired else person


def _validate_changes(
    metadata: Mapping[str, str] | EllipsisType, expires: datetime | EllipsisType | None
) -> dict[str, Any]:
    """Return the fields of `Person` to set: those that are not `...`."""
    changes: dict[str, Any] = {}
    if metadata is not ...:
        changes["metadata"] = validate_metadata(metadata)
    if expires is not ...:
        changes["expires"] = None if expires is None else validate_expiry(expires)
    return changes


def _average_templates(matcher: Matcher, person: Person, template: Template) -> Person:
    """Return `person` with the mean of `template` and all that `matcher`'s model made of them before."""
    mean, weight = template, 1.0
    if matcher.can_score(person.template):
        mean, weight = matcher.average_templates([person.template, template], np.array([person.weight, 1]))
    return dataclasses.replace(person, content=mean.to_bytes(), weight=weight)


def _to_matches(connection: Connection, neighbours: Sequence[Neighbour]) -> list[Match]:
    names = select_names(connection, [neighbour.key for neighbour in neighbours])
    return [
        Match(names[neighbour.key], neighbour.score) for neighbour in neighbours if neighbour.key in names
    ]
