import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from sqlalchemy import text

from facevouch.storage import session_repository, session_state
from facevouch.storage.database import Database
from facevouch.storage.session_repository import SessionRepository
from facevouch.storage.session_state import FREE_INTERRUPTIONS, AttemptOutcome

LINK = {"return_url": "https://app.example/back"}
REFERENCE, PICTURE, TEMPLATE = b"<reference>" * 200, b"<picture>" * 9000, b"<template>" * 200
ACCEPTED = AttemptOutcome(cost="try", result={"decision": "accept"}, picture=PICTURE, template=TEMPLATE)
RETRY = AttemptOutcome(cost="try", result={"decision": "retry"}, guidance=("too_dark",), picture=PICTURE)


@pytest.fixture
def database(database_url):
    database = Database(database_url)
    yield database
    database.close()


@pytest.fixture
def sessions(database):
    return SessionRepository(database)


def create_session(sessions, seconds=300):
    return sessions.create_session(
        LINK, {"person": "<name>\0"}, reference=REFERENCE, lifetime_seconds=seconds, max_attempts=3
    )


def claim_attempt(sessions, token):
    return sessions.acquire_lease(sessions.get_by_token(token))


def dump_storage(database):
    """Return the SQLite file's bytes or, on PostgreSQL, the values of the first session row."""
    if database.file:
        return database.file.read_bytes()
    with database.read() as connection:
        return repr(connection.execute(text("SELECT * FROM sessions")).all()[0][:]).encode()


def run_concurrently(call, call_count=16):
    with ThreadPoolExecutor(8) as pool:
        return [result for result in pool.map(lambda _: call(), range(call_count)) if result]


def test_token_is_hashed_and_not_interchangeable_with_the_id(sessions, database):
    session_id, token = create_session(sessions)

    assert sessions.get_by_id(session_id) == SessionRepository(database).get_by_token(token)
    assert sessions.get_by_id(session_id).task == {"person": "<name>\0"}
    assert (
        sessions.get_by_id(token)
        is sessions.get_by_token(session_id)
        is sessions.get_by_id("\0\udc80")
        is None
    )
    assert token[4:].encode() not in dump_storage(database)


def test_claim_finish_and_take_each_succeed_once_under_concurrency(sessions):
    session_id, token = create_session(sessions)

    (leased,) = run_concurrently(lambda: claim_attempt(sessions, token))
    assert len(run_concurrently(lambda: sessions.finish_attempt(leased, ACCEPTED))) == 1
    (taken,) = run_concurrently(lambda: sessions.pop_session(session_id))

    assert (taken.status, taken.tries_left, taken.picture) == ("decided", 2, PICTURE)


def test_lost_lease_cannot_renew_or_finish(sessions, monkeypatch):
    _, token = create_session(sessions)
    with monkeypatch.context() as patch:
        patch.setattr(session_repository, "LEASE_SECONDS", 0)
        stale = claim_attempt(sessions, token)

    leased = claim_attempt(sessions, token)

    assert (
        sessions.renew_lease(stale)
        is sessions.finish_attempt(stale, replace(ACCEPTED, write_enrolment=lambda _: 1 / 0))
        is None
    )
    assert sessions.finish_attempt(leased, RETRY).tries_left == 2


def test_expired_unclaimed_lease_can_be_renewed(sessions, monkeypatch):
    _, token = create_session(sessions)
    with monkeypatch.context() as patch:
        patch.setattr(session_repository, "LEASE_SECONDS", 0)
        leased = claim_attempt(sessions, token)
    assert not sessions.get_by_token(token).is_checking

    assert sessions.renew_lease(leased).is_checking
    assert claim_attempt(sessions, token) is None


def test_claim_rejects_stale_snapshot(sessions):
    _, token = create_session(sessions)
    snapshot = sessions.get_by_token(token)
    sessions.finish_attempt(sessions.acquire_lease(snapshot), RETRY)

    assert sessions.acquire_lease(snapshot) is None


def test_attempt_outlasts_token_only_while_leased(sessions, database):
    _, token = create_session(sessions)
    leased = claim_attempt(sessions, token)

    def backdate_column(column):
        with database.begin() as connection:
            connection.execute(text(f"UPDATE sessions SET {column} = {column} - 301"))

    backdate_column("expires")
    assert sessions.get_by_token(token).status == "pending"
    backdate_column("lease_ends")
    assert sessions.get_by_token(token).status == "expired"
    assert sessions.finish_attempt(leased, ACCEPTED) is None


def test_expiry_ignores_process_clock(sessions, monkeypatch):
    _, token = create_session(sessions)
    monkeypatch.setattr(time, "time", lambda: 4e9)

    assert sessions.get_by_token(token).status == "pending"


def test_interruptions_cost_a_try_after_the_free_limit(sessions):
    _, token = sessions.create_session(LINK, {}, reference=REFERENCE, lifetime_seconds=300, max_attempts=3)

    states = [
        sessions.finish_attempt(claim_attempt(sessions, token), AttemptOutcome(cost="interruption"))
        for _ in range(FREE_INTERRUPTIONS + 3)
    ]

    assert [state.tries_left for state in states] == [3] * FREE_INTERRUPTIONS + [2, 1, 0]
    assert (states[-1].status, states[-1].reference) == ("exhausted", None)


def test_session_deleted_during_attempt_is_never_decided(sessions):
    session_id, token = create_session(sessions)
    leased = claim_attempt(sessions, token)

    assert sessions.pop_session(session_id).status == "pending"

    assert sessions.finish_attempt(leased, ACCEPTED) is None
    assert sessions.get_by_token(token).status == "expired"


def test_biometric_data_is_deleted_at_each_transition(sessions, database):
    def list_stored_markers():
        with (
            database.begin() as connection
        ):  # events keep the name and the decision, and have their own tests
            connection.execute(text("DELETE FROM events"))
        markers = (b"<reference>", b"<picture>", b"<template>", b"<name>", b"accept")
        return [marker.decode().strip("<>") for marker in markers if marker in dump_storage(database)]

    session_id, token = create_session(sessions)
    sessions.finish_attempt(claim_attempt(sessions, token), RETRY)
    assert list_stored_markers() == ["reference", "name"]
    sessions.finish_attempt(claim_attempt(sessions, token), ACCEPTED)
    assert list_stored_markers() == ["picture", "template", "name", "accept"]
    sessions.pop_session(session_id)
    assert list_stored_markers() == []
    assert (sessions.get_by_token(token).status, sessions.get_by_token(token).link) == ("decided", LINK)


def test_purge_deletes_reference_then_session_then_link(sessions, database, monkeypatch):
    def purge_after(seconds):
        with database.begin() as connection:
            assignments = f"expires = expires - {seconds}, sweep_at = sweep_at - {seconds}"
            connection.execute(text(f"UPDATE sessions SET {assignments}"))
        run_concurrently(lambda: sessions.purge_expired(), 3)

    monkeypatch.setattr(session_repository, "_PURGE_BATCH_SIZE", 2)
    (session_id, token), *_ = [create_session(sessions) for _ in range(5)]

    purge_after(290)
    assert b"<reference>" in dump_storage(database)
    purge_after(10)
    assert (b"<reference>" in dump_storage(database), sessions.get_by_id(session_id).status) == (
        False,
        "expired",
    )
    purge_after(session_state.RESULT_RETENTION_SECONDS)
    with database.read() as connection:
        assert connection.scalars(text("SELECT task FROM sessions")).all() == [None] * 5
        assert connection.scalars(text("SELECT type FROM events")).all() == ["session.expired"] * 5
    assert (len(sessions), sessions.get_by_token(token).link) == (0, LINK)
    purge_after(session_state.LINK_RETENTION_SECONDS)
    assert sessions.get_by_token(token) is None
