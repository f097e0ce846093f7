"""Bulk enrolment from a directory of photos or from an export.

Each person is written atomically, and one who is already enrolled is skipped, so an import can be resumed.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from facevouch.concurrency import map_parallel
from facevouch.errors import DataError, DuplicateError, FaceError, MediaError, TemplateError
from facevouch.files import is_system_file
from facevouch.progress import track_progress
from facevouch.recognition.enrolment import merge_templates
from facevouch.recognition.gallery import Match, Query
from facevouch.recognition.matcher import Matcher, get_template_status, select_matcher
from facevouch.recognition.template import Template
from facevouch.storage.change_log import get_latest_change
from facevouch.storage.events import record_event, record_person_events
from facevouch.storage.export_file import ExportRecord, read_export
from facevouch.storage.people import People
from facevouch.storage.person import Person, insert_people, select_by_key, select_by_name, update_person
from facevouch.storage.tombstones import find_erased_names

_BATCH_SIZE = 500


class ImportResult(NamedTuple):
    """The result for one person or, with `bad_photo`, for one of their photos."""

    person: str
    result: Literal["added", "upgraded", "skipped", "refused", "bad_photo"]
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Importer:
    """Enrolls many people.

    Args:
        people: The destination database.
        matcher: Scores templates for the duplicate checks.
        force: Enroll a face even if it is enrolled under another name, or no recogniser can check it.
        restore_erased: Enroll a name even if it was erased from this database.
        previous: The previous recognisers.
    """

    people: People
    matcher: Matcher
    force: bool = False
    restore_erased: bool = False
    previous: Sequence[Matcher] = ()

    @property
    def matchers(self) -> list[Matcher]:
        return [self.matcher, *self.previous]

    def import_directory(self, directory: Path, enroll: Callable[[Path], Template]) -> Iterator[ImportResult]:
        """Enroll each NAME.jpg or NAME/PHOTO.jpg in `directory`. `enroll` computes one photo's template."""
        self.people.load(*self.matchers)
        photos = _group_photos_by_name(directory)
        computed = map_parallel(lambda name: self._compute_template(name, photos[name], enroll), list(photos))
        progress = track_progress(computed, "Enrolling", len(photos))
        for name, (template, failures) in zip(photos, progress, strict=True):
            yield from failures
            if template:
                person = Person(name, datetime.now(UTC), template.to_bytes())
                yield from self.write_batch([person], lambda _: True, [template])

    def import_export(self, path: Path) -> Iterator[ImportResult]:
        """Enroll the people of the export at `path`. Nobody is enrolled if any line is invalid.

        People of one export are not compared with each other: they were checked, or forced as twins, at
        their first enrolment.
        """
        self.people.load(*self.matchers)
        snapshots, digests, record_count = set(), set(), 0
        for record in read_export(path, () if self.force else self.matchers):
            snapshots.add(record.snapshot)
            digests.add(_hash_record(record))
            record_count += 1

        def is_foreign(enrolled: Person, snapshot: str) -> bool:
            return _hash_record(ExportRecord(enrolled, snapshot)) not in digests

        # A search is O(people), so it is omitted while the database holds only people of this one export.
        expected_change = self._get_change_number()
        needs_search = len(snapshots) > 1 or any(
            is_foreign(enrolled, snapshot) for snapshot in snapshots for enrolled in self.people.everyone()
        )
        records = iter(track_progress(read_export(path), "Importing", record_count))
        while self.force or not needs_search:
            batch = [record.person for record in islice(records, _BATCH_SIZE)]
            if not batch:
                return
            results = self.write_batch(batch)
            yield from results
            expected_change += sum(result.result == "added" for result in results)
            needs_search = self._get_change_number() != expected_change  # another process has written
        for person, snapshot in records:
            yield from self.write_batch([person], partial(is_foreign, snapshot=snapshot))

    def write_batch(
        self,
        batch: Sequence[Person],
        is_duplicate: Callable[[Person], bool] | None = None,
        templates: Sequence[Template] = (),
    ) -> list[ImportResult]:
        """Enroll the acceptable people of `batch` in one transaction, and return a result for each person.

        Args:
            batch: At least one person. Their faces are not searched for among each other.
            is_duplicate: Whether a match with this enrolled person rejects a face. None omits the search.
            templates: Those of `batch` with their equivalents, if they were computed from photos.
        """
        names, results, accepted = [person.name for person in batch], [], []
        self.people.purge_expired()
        templates = templates or [person.template for person in batch]
        with self.people.database.begin(exclusive=True) as connection:
            self._require_equal_lengths(connection, templates)
            enrolled = select_by_name(connection, names)
            erased = set() if self.restore_erased else find_erased_names(connection, names)
            for person, template in zip(batch, templates, strict=True):
                if person.name in enrolled:
                    results.append(self._compare_with_enrolled(connection, template, enrolled[person.name]))
                elif person.has_expired:
                    error = f"Cannot enroll {person.name!r}: their enrolment expired at {person.expires}."
                    results.append(ImportResult(person.name, "refused", error))
                elif person.name in erased:
                    error = (
                        f"Cannot enroll {person.name!r}: that person was erased from this database. "
                        "To enroll them again, add --restore-erased."
                    )
                    results.append(ImportResult(person.name, "refused", error))
                elif is_duplicate and (
                    duplicates := self._find_duplicates(connection, template, is_duplicate)
                ):
                    error = str(DuplicateError.from_matches(person.name, duplicates))
                    results.append(ImportResult(person.name, "refused", error))
                else:
                    enrolled[person.name] = person
                    accepted.append(person)
                    results.append(ImportResult(person.name, "added"))
            if accepted:
                insert_people(connection, accepted)
                record_person_events(connection, "person.added", [person.name for person in accepted])
        if index := self.people.galleries.index:  # a long backlog would slow every replica's searches
            index.apply_changes(self.matchers)
        return results

    def _require_equal_lengths(self, connection: Connection, templates: Sequence[Template]) -> None:
        with self.people.galleries.open(connection, self.matchers) as galleries:
            for template in templates:
                galleries.require_dimension(template)
        for matcher in self.matchers:
            matcher.require_compatible(*filter(matcher.can_score, templates))

    def _compare_with_enrolled(
        self, connection: Connection, template: Template, enrolled: Person
    ) -> ImportResult:
        """Skip the `enrolled` person, unless `template` is current and theirs is not."""
        name, content = enrolled.name, template.to_bytes()
        if content == enrolled.content:
            return ImportResult(name, "skipped")
        stored_status = get_template_status(self.matchers, enrolled.model)
        try:
            if stored_status != "unusable":
                self.people.require_same_person(connection, self.matchers, enrolled, template)
            elif not self.force:
                problem = "no available model can score their stored template. To replace it, add --force."
                return ImportResult(name, "refused", f"Cannot enroll {name!r}: {problem}")
        except DuplicateError:
            error = (
                f"Cannot enroll {name!r}: that name belongs to another face, or one not similar enough. "
                "Rename one of the two people, and import again."
            )
            return ImportResult(name, "refused", error)
        is_stored = enrolled.key > 0  # false for an earlier person of the same batch
        if stored_status == "current" or template.model not in self.matcher.tags or not is_stored:
            return ImportResult(name, "skipped")
        update_person(connection, replace(enrolled, content=content, weight=1))
        record_event(connection, "person.upgraded", person=name, model=template.model)
        return ImportResult(name, "upgraded")

    def _find_duplicates(
        self, connection: Connection, template: Template, is_duplicate: Callable[[Person], bool]
    ) -> list[Match]:
        if self.force:
            return []
        with self.people.galleries.open(connection, self.matchers) as galleries:
            neighbours = galleries.find_nearest(self.matchers, template, Query(is_duplicate_check=True))
        duplicates = []
        for neighbour in neighbours:
            if neighbour.is_match and is_duplicate(enrolled := select_by_key(connection, neighbour.key)):
                duplicates.append(Match(enrolled.name, neighbour.score))
        return duplicates

    def _compute_template(
        self, name: str, photos: list[Path], enroll: Callable[[Path], Template]
    ) -> tuple[Template | None, list[ImportResult]]:
        """Return the mean template of the usable `photos`, and a result for each failure."""
        templates, failures = {}, []
        for photo in photos:
            try:
                templates[str(photo)] = enroll(photo)
            except (FaceError, MediaError, TemplateError) as error:
                failures.append(ImportResult(name, "bad_photo", str(error)))
        if templates:
            try:
                matcher = select_matcher(self.matchers, *templates.values())
                equivalents = list(map(matcher.select_equivalent, templates.values()))
                return merge_templates(matcher, equivalents, list(templates)), failures
            except (FaceError, TemplateError) as error:
                failures.append(ImportResult(name, "refused", str(error)))
        elif name in self.people:
            failures.append(ImportResult(name, "skipped"))
        else:
            failures.append(ImportResult(name, "refused", f"Cannot enroll {name!r}: no photo can be used."))
        return None, failures

    def _get_change_number(self) -> int:
        with self.people.database.read() as connection:
            return get_latest_change(connection).number


def _hash_record(record: ExportRecord) -> bytes:
    return hashlib.sha256(
        ascii((record.snapshot, record.person.name)).encode() + record.person.content
    ).digest()


def _group_photos_by_name(directory: Path) -> dict[str, list[Path]]:
    photos: dict[str, list[Path]] = defaultdict(list)
    for entry in _list_entries(directory):
        if entry.is_dir():
            photos[entry.name] += filter(Path.is_file, _list_entries(entry))
        elif entry.is_file():
            photos[entry.stem].append(entry)
    if not any(photos.values()):
        raise DataError(
            f"{directory} holds no photos.", "Put NAME.jpg in it, or NAME/PHOTO.jpg, for each person."
        )
    return photos


def _list_entries(directory: Path) -> list[Path]:
    return sorted(entry for entry in directory.iterdir() if not is_system_file(entry.name))
