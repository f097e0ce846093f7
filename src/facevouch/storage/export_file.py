"""The export format: JSON Lines, with one person on each line."""

import json
from base64 import b64decode
from collections.abc import Iterator, Sequence
from itertools import batched
from math import inf
from pathlib import Path
from typing import NamedTuple

from facevouch.errors import DataError, FacevouchError
from facevouch.files import delete_staged_copies, open_private_file
from facevouch.progress import track_progress
from facevouch.recognition.matcher import Matcher, select_matcher
from facevouch.storage.change_log import get_latest_change
from facevouch.storage.people import People
from facevouch.storage.person import Person, parse_time, select_by_name, validate_metadata, validate_name
from facevouch.storage.tombstones import find_erased_names

_BATCH_SIZE = 500


class ExportRecord(NamedTuple):
    """One line of an export."""

    person: Person
    snapshot: str  # the same on every line of one export; empty in those of release 0.3


def write_export(people: People, path: Path, replace: bool = False) -> int:
    """Export `people` to `path`, with mode 0600. Returns the number of people written.

    Raises:
        DataError: `path` exists and is not an export; or, unless `replace`, is another database's export.
    """
    if path.exists():
        _check_overwrite(people, path, replace)
    delete_staged_copies(path)
    with people.database.read() as connection:
        snapshot = f"{get_latest_change(connection).stamp:016x}"
    count = 0
    with open_private_file(path) as file:
        for person in track_progress(people.everyone(), "Exporting", len(people)):
            file.write(json.dumps(person.to_export_record() | {"snapshot": snapshot}).encode() + b"\n")
            count += 1
    return count


def read_export(path: Path, matchers: Sequence[Matcher] = ()) -> Iterator[ExportRecord]:
    """Yield the records of the export at `path`, or of several exports that were concatenated into it.

    Raises:
        DataError: A line is not a valid record, or none of `matchers`, if any, can score its template.
    """
    if not path.is_file():  # a pipe could not be read twice
        raise DataError(f"{path} is neither a directory of photos nor an export of people.")
    try:
        with path.open(encoding="utf-8") as lines:
            for line_number, line in enumerate(lines, start=1):
                if text := line.removeprefix("\ufeff").strip():  # each concatenated export may have a BOM
                    yield _parse_record(text, f"Line {line_number} of {path}", matchers)
    except UnicodeDecodeError as cause:
        raise DataError(f"{path} is not UTF-8 text.", "If it is an export, save it as UTF-8.") from cause


def _parse_record(text: str, location: str, matchers: Sequence[Matcher]) -> ExportRecord:
    try:
        fields = json.loads(text)
        person = Person(
            name=validate_name(fields["person"]),
            added=parse_time(fields["added"]),
            content=b64decode(fields["template"]),
            weight=float(fields["weight"]),
            metadata=validate_metadata(fields.get("metadata") or {}),
            expires=parse_time(fields["expires"]) if fields.get("expires") else None,
        )
        if not 0 < person.weight < inf:
            raise ValueError(f"`weight` must be positive and finite; got {person.weight}")
        template = person.template
        if matchers:
            select_matcher(matchers, template).require_compatible(template)
    except FacevouchError as cause:
        raise DataError(f"{location} cannot be imported. {cause.message}", cause.remedy) from cause
    except KeyError as cause:
        raise DataError(f"{location} is not an exported person: it has no key {cause}.") from cause
    except (ValueError, TypeError, OverflowError) as cause:
        raise DataError(
            f"{location} is corrupt or truncated: {cause}.",
            "An export has one JSON object on each line, as `people export` writes it.",
        ) from cause
    return ExportRecord(person, str(fields.get("snapshot", "")))


def _check_overwrite(people: People, path: Path, replace: bool) -> None:
    """An earlier export of this database lists at least one person who is enrolled in it or was erased."""
    try:
        names = [record.person.name for record in read_export(path)]
    except DataError as cause:
        raise DataError(f"{path} exists and is not an export of people.", "Choose another --out.") from cause
    if replace or not names:
        return
    for batch in batched(names, _BATCH_SIZE):
        with people.database.read() as connection:
            if select_by_name(connection, batch) or find_erased_names(connection, batch):
                return
    raise DataError(
        f"{path} is an export of {len(names):,} people, none of whom is in {people.database.name}.",
        "Check --db, choose another --out, or add --replace.",
    )
