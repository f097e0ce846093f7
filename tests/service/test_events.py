"""The audit log."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import TypeAdapter
from sqlalchemy import text, update

from facevouch.errors import StorageError
from facevouch.service.event_schemas import Event
from facevouch.storage import audit_erasure
from facevouch.storage.api_keys import add_key
from facevouch.storage.clock import DAY_SECONDS
from facevouch.storage.events import record_event, record_person_events
from facevouch.storage.tables import events, hash_name
from tests.service.fakes import ATTACK, LIVE, LIVE_LEVEL, PHOTO, WRONG_MOVE_LEVEL
from tests.service.harness import create_client, run_service, wait_until
from tests.service.people_requests import get_person_url, put_person

NAME = "<Zoë\0/name>"


@pytest.fixture
def client(fake_verifier, database_url):
    with run_service(fake_verifier, database=database_url) as client:
        yield client
        for event in client.list_events():  # OpenAPI must describe every field
            TypeAdapter(Event).validate_python(event, extra="forbid")


def test_session_decision_records_who_when_and_why(client):
    put_person(client, NAME, 0)
    secret = add_key(client.store.database, "sign-in", ["verify"])
    with create_client(client.base_url, secret) as backend:
        path, token_headers = backend.create_session(person=NAME, keep_picture=True, keep_template=True)
    client.capture(token_headers, WRONG_MOVE_LEVEL)
    client.capture(token_headers, LIVE_LEVEL, additional_headers={"X-Request-Id": "request-7"})
    session = client.delete(path).json()

    retry, accept = client.list_events("decision", person=NAME)

    assert (retry["decision"], retry["reasons"], retry["status"]) == ("retry", ["wrong_move"], "pending")
    assert abs(datetime.fromisoformat(accept.pop("time")) - datetime.now(UTC)) < timedelta(hours=1)
    verdict_fields = ("decision", "reasons", "liveness", "match", "rules", "decided_by")
    assert accept == {field: session["result"][field] for field in verdict_fields} | {
        "id": retry["id"] + 1,
        "type": "decision",
        "request_id": "request-7",
        "key": "sign-in",
        "person": NAME,
        "subject": None,
        "route": "session",
        "session": session["id"],
        "challenge": True,
        "status": "decided",
        "tries_left": 1,
    }
    assert (session["person"], session["challenge"], session["result"]["kind"]) == (
        NAME,
        True,
        "verification",
    )
    assert session["decided_at"] >= retry["time"]


def test_each_route_records_its_decision_without_the_file_name(client):
    put_person(client, NAME, 0)
    video = ("passport-of-someone.webm", LIVE)
    responses = [
        client.upload("/v1/check", media=ATTACK),
        client.upload("/v1/verify", media=video, reference=PHOTO),
        client.upload("/v1/identify", media=video),
        client.upload("/v1/compare", a=PHOTO, b=PHOTO),
    ]

    recorded = client.list_events("decision")

    assert [(event["route"], event["decision"], event["person"]) for event in recorded] == [
        ("check", "attack", None),
        ("verify", "accept", None),
        ("identify", "accept", NAME),
        ("compare", "match", None),
    ]
    assert [event["request_id"] for event in recorded] == [each.headers["X-Request-Id"] for each in responses]
    assert recorded[0]["liveness"]["score"] == responses[0].json()["score"]
    assert recorded[3]["match"]["threshold"] == responses[3].json()["threshold"]
    assert "passport" not in json.dumps(recorded)
    metrics = client.get("/metrics").text
    assert 'facevouch_decisions_total{decision="accept",route="verify"} 1.0' in metrics
    assert 'facevouch_score_bucket{kind="liveness",le="0.25",route="check"} 1.0' in metrics
    assert 'facevouch_score_count{kind="match",route="identify"} 1.0' in metrics


def test_decision_is_neither_stored_nor_returned_without_its_event(client, monkeypatch):
    def fail(*_):
        raise StorageError("The disk is full.")

    path, token_headers = client.create_session(enroll=NAME, challenge=False)
    monkeypatch.setattr("facevouch.storage.events._insert_rows", fail)

    assert client.upload("/v1/capture", token_headers, media=LIVE).status_code == 503
    assert client.upload("/v1/check", media=LIVE).status_code == 503
    assert (client.get(path).json()["result"], client.get("/v1/people").json()["total"]) == (None, 0)


def test_erasure_removes_the_name_and_keeps_the_events(client):
    client.put(get_person_url(NAME), files={"photos": PHOTO}, headers={"Idempotency-Key": "1"})
    for parameters in ({"person": NAME}, {"subject": NAME}, {"identify": True}, {"subject": "other"}):
        _, token_headers = client.create_session(challenge=False, **parameters)
        client.upload("/v1/capture", token_headers, media=LIVE if "identify" in parameters else ATTACK)
    assert len(client.list_events(person=NAME)) == 4

    client.delete(get_person_url(NAME))

    remaining = client.list_events()
    assert [event["type"] for event in remaining] == ["person.added", *["decision"] * 4, "person.erased"]
    assert {event[field] for event in remaining for field in ("person", "subject")} == {None, "other"}
    assert client.list_events(person=NAME) == []
    if file := client.store.database.file:
        traces = (b"/name>", hash_name(NAME), hash_name(NAME).hex().encode())
        assert [trace for trace in traces if trace in file.read_bytes()] == []


def test_person_erased_during_an_identification_is_not_named(client, fake_verifier):
    put_person(client, NAME, 0)
    fake_verifier.gate.clear()
    with ThreadPoolExecutor(1) as pool:
        upload = pool.submit(client.upload, "/v1/identify", media=LIVE)
        wait_until(lambda: fake_verifier.call_count)
        client.delete(get_person_url(NAME))
        fake_verifier.gate.set()

    assert upload.result().status_code == 200
    assert [event["person"] for event in client.list_events("decision")] == [None]


def test_pages_cover_a_name_as_person_and_as_subject(client):
    with client.store.database.begin() as connection:
        for person, subject in [("a", None), ("b", None), (None, "a"), ("a", "a"), ("a", "b"), (None, "a")]:
            record_event(connection, "lock.removed", person=person, subject=subject)

    def list_pages(**parameters):
        page = client.get("/v1/events", params={"limit": 2, **parameters}).json()
        ids = [event["id"] for event in page["events"]]
        return [ids, *list_pages(**parameters | {"after": page["next"]})] if page["next"] else [ids]

    assert list_pages() == [[1, 2], [3, 4], [5, 6]]
    assert list_pages(person="a") == [[1, 3], [4, 5], [6]]


def test_later_event_is_not_visible_before_an_earlier_one_commits(client):
    def record(name):
        with client.store.database.begin() as connection:
            record_event(connection, "person.added", person=name)

    second_writer = threading.Thread(target=record, args=("second",))
    with client.store.database.begin() as connection:
        record_event(connection, "person.added", person="first")
        second_writer.start()
        second_writer.join(0.3)
        assert client.list_events() == []
    second_writer.join()

    assert [event["person"] for event in client.list_events()] == ["first", "second"]


def test_old_events_are_purged_and_their_ids_are_not_reused(fake_verifier, database_url, monkeypatch):
    monkeypatch.setattr("facevouch.service.background.PURGE_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(audit_erasure, "_PURGE_BATCH_SIZE", 2)
    with run_service(fake_verifier, database=database_url, event_days=7) as client:
        with client.store.database.begin() as connection:
            record_person_events(connection, "person.added", "abcd")
            connection.execute(update(events).values(time=events.c.time - 6.9 * DAY_SECONDS))
            connection.execute(update(events).where(events.c.id > 1).values(time=events.c.time - DAY_SECONDS))
        wait_until(lambda: len(client.list_events()) == 1)
        put_person(client, NAME, 0)

        assert [event["id"] for event in client.list_events()] == [1, 5]


def test_token_that_expires_during_an_attempt_ends_the_session_with_one_expiry_event(client):
    path, token_headers = client.create_session(subject=NAME)
    with client.open_stream(token_headers) as camera:
        with client.store.database.begin() as connection:
            connection.execute(text("UPDATE sessions SET expires = expires - 301"))
        end_message = camera.send_frames(WRONG_MOVE_LEVEL)
    for _ in range(2):
        client.store.sessions.purge_expired()

    assert (end_message["status"], end_message["expires_in"]) == ("expired", 0)
    (event,) = client.list_events("session.expired")
    assert (event["subject"], event["session"]) == (NAME, client.get(path).json()["id"])
