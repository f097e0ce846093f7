"""Erasure of a person's data outside the `people` and `templates` tables."""

import logging
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress

from facevouch.errors import TemplateError
from facevouch.recognition.matcher import Matcher, get_matcher
from facevouch.recognition.template import Template
from facevouch.storage.database import Database
from facevouch.storage.person import Person
from facevouch.storage.session_state import Session

MAX_VACUUM_BYTES = 16 << 20  # about 7,000 people; VACUUM blocks all other access while it rewrites the file

log = logging.getLogger(__name__)


def holds_face(
    session: Session, person: Person, get_cached_matcher: Callable[[str], Matcher | None], gallery_size: int
) -> bool:
    """Whether the reference or kept template of `session` matches `person`.

    `get_cached_matcher` returns the matcher in use for a template's tag, if there is one.
    The threshold is that of a search among `gallery_size` templates, which limits false matches overall.
    """
    for content in filter(None, (session.reference, session.template)):
        with suppress(TemplateError):  # a corrupt or incompatible template must not prevent the removal
            enrolled, stored = person.template, Template.from_bytes(content)
            matcher = get_matcher(enrolled, get_cached_matcher(enrolled.model))
            threshold = matcher.get_search_threshold(enrolled.masked + stored.masked, gallery_size)
            if matcher.score(enrolled, stored) >= threshold:
                return True
    return False


def scrub_sqlite_file(database: Database) -> None:
    """Overwrite the copies of deleted rows that `secure_delete` misses, if `database` is a SQLite file.

    B-tree rebalancing occasionally leaves a fragment of a row in a page's unused space, and a file that
    another program has put in WAL mode keeps old pages until a checkpoint.
    """
    if not database.file:
        return
    try:
        with closing(database.engine.raw_connection()) as connection:
            cursor = connection.cursor()
            if database.file.stat().st_size <= MAX_VACUUM_BYTES:
                cursor.execute("PRAGMA temp_store = MEMORY")  # or VACUUM would copy the templates to /tmp
                cursor.execute("VACUUM")
            is_blocked = cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
    except (OSError, sqlite3.Error):  # the erasure is committed, so the caller must not see a failure
        is_blocked = True
    if is_blocked:
        log.warning("Could not compact %s, so fragments of erased rows may remain in it.", database.name)
