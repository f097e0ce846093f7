"""The limit on failed attempts for a person or a subject."""

from contextlib import ExitStack

import pytest
from sqlalchemy import update

from facevouch.storage import session_repository
from facevouch.storage.audit_erasure import purge_old_rows
from facevouch.storage.lockout import FAILURE_RETENTION_SECONDS, LockedError, LockoutPolicy
from facevouch.storage.session_state import AttemptOutcome
from facevouch.storage.tables import locks
from tests.service.fakes import (
    ATTACK,
    ATTACK_LEVEL,
    DARK,
    LIVE,
    LIVE_LEVEL,
    NO_MOVE_LEVEL,
    PHOTO,
    WRONG_MOVE_LEVEL,
    make_frame,
)
from tests.service.harness import run_service, wait_until
from tests.service.people_requests import put_person
from tests.storage.templates import create_template


@pytest.fixture
def client(fake_verifier, database_url):
    with run_service(fake_verifier, database=database_url) as client:
        put_person(client, "user-1", 0)
        yield client


def make_attempt(client, media, reference=None, **parameters):
    """Upload `media` in a new session, and return its decision."""
    path, token_headers = client.create_session(reference, challenge=False, **parameters)
    client.upload("/v1/capture", token_headers, media=media).raise_for_status()
    return client.delete(path).json()["result"]["decision"]


def count_failures(client, name="user-1"):
    return client.get("/v1/lock", params={"name": name}).json()["failed_attempts"]


def advance_clock(client, seconds):
    with client.store.database.begin() as connection:
        connection.execute(update(locks).values(locked_until=locks.c.locked_until - seconds))


@pytest.mark.parametrize("parameter", ["person", "subject"])
def test_fifth_failure_locks_new_and_open_sessions_until_the_backend_unlocks(client, parameter):
    parameters = {parameter: "user-1"}
    path, token_headers = client.create_session(challenge=False, **parameters)
    for media in (ATTACK, DARK, ATTACK, DARK, ATTACK):
        make_attempt(client, media, **parameters)

    creation = client.post("/v1/sessions", params=parameters)
    upload = client.upload("/v1/capture", token_headers, media=LIVE)
    stream_error = client.capture(token_headers, LIVE_LEVEL)
    state = client.get("/v1/capture", headers=token_headers).json()

    assert (creation.status_code, upload.status_code, stream_error["code"]) == (429, 429, "locked")
    delays = [int(response.headers["Retry-After"]) for response in (creation, upload)]
    assert all(0 < delay <= 60 for delay in (*delays, stream_error["retry_after"], state["retry_after"]))
    assert (state["status"], state["tries_left"]) == ("pending", 3)
    assert make_attempt(client, LIVE, subject="user-2") == "live"
    assert client.delete("/v1/locks/user-1").status_code == 204
    client.upload("/v1/capture", token_headers, media=LIVE)
    assert client.delete(path).json()["result"]["decision"] in ("accept", "live")
    (started,) = client.list_events("lock.started")
    assert (started[parameter], started["failed_attempts"], started["retry_after"]) == ("user-1", 5, 60)
    assert [event["person"] for event in client.list_events("lock.removed")] == ["user-1"]


def test_each_failure_after_a_lock_doubles_it_and_a_pass_clears_the_count(client):
    for _ in range(4):
        make_attempt(client, ATTACK, person="user-1")
    for _ in range(3):
        make_attempt(client, ATTACK, person="user-1")
        advance_clock(client, 240)

    assert [event["retry_after"] for event in client.list_events("lock.started")] == [60, 120, 240]
    assert make_attempt(client, LIVE, person="user-1") == "accept"
    assert count_failures(client) == 0


def test_lock_duration_is_capped_at_a_day():
    durations = [LockoutPolicy().compute_lock_seconds(count) for count in (4, 5, 15, 16, 10**6)]
    assert durations == [0, 60, 61_440, 86_400, 86_400]


def test_pass_that_does_not_prove_the_identity_keeps_the_count(client, fake_verifier):
    fake_verifier.face = create_template(1)  # a live impostor
    assert make_attempt(client, LIVE, person="user-1") == "reject"

    assert make_attempt(client, LIVE, subject="user-1") == "live"
    assert make_attempt(client, LIVE, PHOTO, subject="user-1") == "accept"

    assert count_failures(client) == 1


def test_hang_up_counts_only_after_a_direction_was_shown(client):
    _, token_headers = client.create_session(person="user-1")
    counts = []
    for prompt in ("centre", "left"):
        with client.open_stream(token_headers) as camera:
            camera.send_frames(NO_MOVE_LEVEL, until=prompt)
        wait_until(lambda: not client.get("/v1/capture", headers=token_headers).json()["is_checking"])
        counts.append(count_failures(client))

    assert counts == [0, 1]
    (event,) = client.list_events("attempt.interrupted")
    assert (event["person"], event["tries_left"]) == ("user-1", 3)


def test_exhausted_session_counts_each_attempt_and_reports_the_last_reason(client):
    path, token_headers = client.create_session(person="user-1")
    for _ in range(3):
        client.capture(token_headers, WRONG_MOVE_LEVEL)

    session = client.delete(path).json()

    assert (session["status"], session["guidance"][0]["reason"]) == ("exhausted", "wrong_move")
    assert count_failures(client) == 3


def test_deleting_a_session_during_its_challenge_still_counts(client):
    path, token_headers = client.create_session(person="user-1")
    with client.open_stream(token_headers) as camera:
        camera.send_frames(NO_MOVE_LEVEL, until="left")
        client.delete(path)

    wait_until(lambda: count_failures(client) == 1)


def test_parallel_attempts_share_the_allowance(client):
    make_attempt(client, ATTACK, person="user-1")
    tokens = [client.create_session(person="user-1")[1] for _ in range(6)]
    with ExitStack() as stack:
        cameras = [stack.enter_context(client.open_stream(token_headers)) for token_headers in tokens]
        assert [camera.last_message.get("code") for camera in cameras] == [None] * 4 + ["locked"] * 2
        end_messages = [camera.send_frames(ATTACK_LEVEL) for camera in cameras[:4]]

    assert count_failures(client) == 5
    assert end_messages[-1]["retry_after"] == 0  # the lock must not reveal the verdict


def test_unreadable_upload_and_invalid_frame_do_not_count(client):
    _, token_headers = client.create_session(person="user-1", challenge=False)
    client.upload("/v1/capture", token_headers, media=b"not a video")
    with client.open_stream(token_headers) as camera:
        assert camera.exchange(make_frame(LIVE_LEVEL, image_format="PNG"))["code"] == "frame"

    assert count_failures(client) == 0


def test_attempt_that_outlived_its_lease_cannot_pass_while_locked(client, monkeypatch):
    sessions = client.store.sessions
    path, token_headers = client.create_session(person="user-1")
    with monkeypatch.context() as patch:
        patch.setattr(session_repository, "LEASE_SECONDS", 0)
        stalled = sessions.acquire_lease(sessions.get_by_token(token_headers["Authorization"].split()[1]))
    for _ in range(5):
        make_attempt(client, ATTACK, person="user-1")

    with pytest.raises(LockedError):
        sessions.finish_attempt(stalled, AttemptOutcome(cost="try", result={"decision": "accept"}))

    assert client.get(path).json()["result"] is None


def test_old_failures_are_purged(client):
    make_attempt(client, ATTACK, subject="..")
    counts = []
    for seconds in (FAILURE_RETENTION_SECONDS - 60, 120):
        advance_clock(client, seconds)
        purge_old_rows(client.store.database, 1e9)
        counts.append(count_failures(client, ".."))

    assert counts == [1, 0]


@pytest.mark.parametrize("parameters", [{"person": "user-1", "subject": "other"}, {"subject": ""}])
def test_ambiguous_subject_is_rejected(client, parameters):
    assert client.post("/v1/sessions", params=parameters).status_code == 422
