import hmac
import json
from base64 import b64encode
from contextlib import contextmanager

import pytest
from sqlalchemy import select, update

from facevouch.service import webhooks
from facevouch.storage import outbox
from facevouch.storage.clock import DAY_SECONDS, read_clock
from facevouch.storage.database import Database
from facevouch.storage.events import record_person_events
from facevouch.storage.tables import events
from tests.service.fakes import LIVE_LEVEL, FakeVerifier
from tests.service.harness import run_service, wait_until
from tests.service.people_requests import put_person
from tests.service.webhook_receiver import WEBHOOK_KEY, WEBHOOK_SECRET, run_receiver


@pytest.fixture
def run_sender(database_url, monkeypatch):
    @contextmanager
    def run(receiver):
        monkeypatch.setattr(webhooks, "POLL_SECONDS", 0.02)
        monkeypatch.setattr(outbox, "FIRST_RETRY_SECONDS", 0.01)
        settings = {"database": database_url, "webhook_url": receiver.url, "webhook_secret": WEBHOOK_SECRET}
        with run_service(FakeVerifier(), **settings) as client:
            yield client

    return run


@pytest.fixture
def database(database_url):
    database = Database(database_url)
    with database.begin() as connection:
        record_person_events(connection, "person.added", ["old", "new"])
    yield database
    database.close()


def wait_for_empty_outbox(client):
    wait_until(lambda: "facevouch_webhooks_pending 0.0" in client.get("/metrics").text)


def test_webhook_is_the_signed_event_and_holds_no_face(run_sender):
    with run_receiver() as receiver, run_sender(receiver) as client:
        _, token_headers = client.create_session(enroll="Zoë", keep_picture=True, keep_template=True)
        client.capture(token_headers, LIVE_LEVEL)
        wait_for_empty_outbox(client)
        added, decided = client.list_events()

    payloads = sorted(
        (json.loads(body) for *_, body in receiver.requests), key=lambda each: each["data"]["id"]
    )
    assert payloads == [
        {"type": each["type"], "timestamp": each["time"], "data": each} for each in (added, decided)
    ]
    assert (decided["person"], decided["enrolled"], decided["status"]) == ("Zoë", True, "decided")
    for _, headers, body in receiver.requests:
        signed_content = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        signature = b64encode(hmac.digest(WEBHOOK_KEY, signed_content, "sha256")).decode()
        assert headers["webhook-signature"] == f"v1,{signature}"


def test_failed_delivery_is_retried_under_one_id_and_never_redirected(run_sender):
    with run_receiver(500, 307) as receiver, run_sender(receiver) as client:
        put_person(client, "user-1", 0)
        wait_for_empty_outbox(client)
        assert 'facevouch_webhooks_total{outcome="failed"} 2.0' in client.get("/metrics").text

    assert [path for path, *_ in receiver.requests] == ["/hook"] * 3
    assert len({headers["webhook-id"] for _, headers, _ in receiver.requests}) == 1


def test_events_from_before_the_start_are_sent_unless_days_old(run_sender, database):
    with database.begin() as connection:
        overdue = events.c.webhook_due - 4 * DAY_SECONDS
        connection.execute(update(events).where(events.c.id == 1).values(webhook_due=overdue))
    with run_receiver() as receiver, run_sender(receiver) as client:
        wait_for_empty_outbox(client)

    assert [json.loads(body)["data"]["person"] for *_, body in receiver.requests] == ["new"]


def test_claim_is_exclusive_until_it_expires(database, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(outbox, "CLAIM_SECONDS", -1)
        abandoned = outbox.claim_deliveries(database, 10)

    assert sorted(outbox.claim_deliveries(database, 10)) == sorted(abandoned)
    assert (len(abandoned), outbox.claim_deliveries(database, 10)) == (2, [])


def test_retries_end_after_about_three_days(database):
    delays = []
    while deliveries := outbox.claim_deliveries(database, 10):
        outbox.finish_deliveries(database, deliveries, [False, False])
        with database.begin() as connection:
            now, due = read_clock(connection), connection.scalar(select(events.c.webhook_due).limit(1))
            if due:
                delays.append(due - now)
                connection.execute(update(events).values(webhook_due=now - 1))

    assert len(delays) == outbox.MAX_ATTEMPTS - 1
    assert sum(delays) / DAY_SECONDS == pytest.approx(2.7, abs=0.1)
    assert outbox.count_pending(database) == 0
