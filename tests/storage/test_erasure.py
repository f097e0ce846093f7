"""`People.remove` erases the person from sessions, from the SQLite file and from every process's memory."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import text

from facevouch import People
from facevouch.recognition.gallery import Gallery
from facevouch.recognition.matcher import get_matcher
from facevouch.storage.session_repository import SessionRepository
from facevouch.storage.session_state import AttemptOutcome
from facevouch.storage.tables import hash_name
from tests.storage.templates import create_similar_template, create_template

PICTURE = b"<picture>" * 500
TEMPLATE = create_similar_template(create_template(0), 0.9).to_bytes()
ACCEPTED = {"decision": "accept"}


@pytest.fixture
def people(database_url):
    with People(database_url) as opened:
        opened.add("alice", create_template(0))
        yield opened


@pytest.fixture
def sessions(people):
    return SessionRepository(people.database)


def get_subject(people, name):
    return {"name": name, "key": people.get(name).key}


def start_attempt(sessions, task, **options):
    """Return the new session's id, and the session with its lease."""
    session_id, token = sessions.create_session({}, task, lifetime_seconds=300, max_attempts=3, **options)
    return session_id, sessions.acquire_lease(sessions.get_by_token(token))


def dump_sessions(database):
    with database.read() as connection:
        return repr([row[:] for row in connection.execute(text("SELECT * FROM sessions"))])


def read_files(directory):
    return b"".join(file.read_bytes() for file in directory.iterdir())


@pytest.mark.parametrize("is_replaced", [False, True])
def test_erasure_redacts_stored_sessions_that_contain_the_name(people, sessions, is_replaced):
    subject = get_subject(people, "alice")
    duplicate = {"enrolled": False, "error": "enrolled as 'alice'", "matches": [{"person": "alice"}]}
    for task, options, outcome_fields in [
        ({"person": "alice"}, {"subject": subject}, {}),
        ({"enroll": "alice"}, {}, {}),
        ({"identify": True}, {}, {"subject": subject}),
        ({"enroll": "second account"}, {}, {"write_enrolment": lambda _: duplicate}),
    ]:
        _, leased = start_attempt(sessions, task, **options)
        sessions.finish_attempt(
            leased, AttemptOutcome(cost="try", result=ACCEPTED, picture=PICTURE, **outcome_fields)
        )
    assert dump_sessions(people.database).count(PICTURE.decode()) == 4

    if is_replaced:
        people.add("alice", create_template(1), replace=True)
    else:
        people.remove("alice")

    assert "alice" not in dump_sessions(people.database)
    assert "<picture>" not in dump_sessions(people.database)


def test_remove_redacts_sessions_by_face_but_not_those_of_other_people(people, sessions):
    people.add("twin", create_template(0), force=True)
    options = [
        {"reference": TEMPLATE},
        {"reference": create_template(1).to_bytes()},
        {"reference": b"corrupt"},
    ]
    session_ids = [start_attempt(sessions, {}, **each)[0] for each in options]
    for subject in (None, get_subject(people, "twin")):
        session_id, leased = start_attempt(sessions, {}, subject=subject)
        sessions.finish_attempt(leased, AttemptOutcome(cost="try", result=ACCEPTED, template=TEMPLATE))
        session_ids.append(session_id)

    people.remove("alice")

    statuses = [sessions.get_by_id(session_id).status for session_id in session_ids]
    assert statuses == ["expired", "pending", "pending", "expired", "decided"]


def test_session_written_after_removal_does_not_store_the_name(people, sessions):
    subject = get_subject(people, "alice")
    _, leased = start_attempt(sessions, {"identify": True})
    people.remove("alice")

    sessions.finish_attempt(
        leased, AttemptOutcome(cost="try", result=ACCEPTED | {"person": "alice"}, subject=subject)
    )
    sessions.create_session({}, {"person": "alice"}, subject=subject, lifetime_seconds=300, max_attempts=3)

    assert "alice" not in dump_sessions(people.database)


def test_sessions_created_concurrently_with_removal_do_not_store_the_name(people, sessions):
    subject = get_subject(people, "alice")

    def create_or_remove(index):
        if index == 12:
            return people.remove("alice")
        return sessions.create_session(
            {}, {"person": "alice"}, subject=subject, lifetime_seconds=300, max_attempts=3
        )

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(create_or_remove, range(24)))

    assert "alice" not in dump_sessions(people.database)


def test_adding_a_photo_keeps_the_persons_sessions(people, sessions):
    session_id, _ = start_attempt(sessions, {"person": "alice"}, subject=get_subject(people, "alice"))

    people.add("alice", create_similar_template(create_template(0), 0.9))

    assert sessions.get_by_id(session_id).status == "pending"


def test_unredacted_session_of_a_removed_person_reads_as_expired(people, sessions):
    session_id, leased = start_attempt(sessions, {"person": "alice"}, subject=get_subject(people, "alice"))
    sessions.finish_attempt(leased, AttemptOutcome(cost="try", result=ACCEPTED))
    with people.database.begin() as connection:
        connection.execute(text("DELETE FROM people"))  # release 0.3 did not touch the sessions

    for session in (sessions.get_by_id(session_id), sessions.pop_session(session_id)):
        assert (session.status, session.result) == ("expired", None)


@pytest.mark.parametrize("journal_mode", ["DELETE", "WAL"])
def test_remove_leaves_no_fragment_in_free_pages_or_write_ahead_log(tmp_path, journal_mode):
    people = People(tmp_path / "people.db")
    with closing(sqlite3.connect(tmp_path / "people.db", isolation_level=None)) as other_program:
        other_program.execute(f"PRAGMA journal_mode = {journal_mode}")
        other_program.execute("PRAGMA secure_delete = OFF")
        people.add("alice", create_template(0))
        # A deterministic substitute for the stale copies that B-tree rebalancing occasionally leaves.
        other_program.executescript(
            "CREATE TABLE copy AS SELECT * FROM people, templates, (SELECT zeroblob(50000)); DROP TABLE copy"
        )

        people.remove("alice")

        content = read_files(tmp_path)
    fragments = [
        b"alice",
        hash_name("alice"),
        *(row.tobytes() for row in create_template(0).vector.reshape(-1, 4)),
    ]
    assert [fragment for fragment in fragments if fragment in content] == []


@pytest.fixture
def eviction(monkeypatch):
    """An event that is set when a gallery in memory has discarded its last person."""
    event, discard = threading.Event(), Gallery.discard

    def discard_and_notify(gallery, key):
        discard(gallery, key)
        if len(gallery) == 0:
            event.set()

    monkeypatch.setattr(Gallery, "discard", discard_and_notify)
    return event


def test_remove_evicts_the_vector_from_its_own_cache_before_returning(people, eviction):
    people.load(get_matcher(create_template(0)))

    people.remove("alice")

    assert eviction.is_set()


def test_idle_replica_evicts_a_removed_vector_without_a_search(people, database_url, eviction):
    people.load(get_matcher(create_template(0)))

    with People(database_url) as writer:
        writer.remove("alice")

    assert eviction.wait(30)
