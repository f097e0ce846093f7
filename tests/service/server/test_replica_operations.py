"""The lockout, events, webhooks and keys on two service processes and one PostgreSQL."""

import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from uuid import uuid4

import httpx
import pytest

from facevouch.storage.api_keys import add_key, remove_key
from facevouch.storage.database import Database
from tests.service.fakes import ATTACK, ATTACK_LEVEL, LIVE, PHOTO
from tests.service.harness import wait_until
from tests.service.people_requests import put_person
from tests.service.server.processes import run_replica
from tests.service.webhook_receiver import WEBHOOK_SECRET, run_receiver
from tests.storage.databases import create_empty_database

pytestmark = pytest.mark.postgresql

KILL_COUNT = 8


@pytest.fixture(scope="module")
def database():
    with create_empty_database("postgresql", None) as url:
        yield url


@pytest.fixture(scope="module")
def replicas(database):
    variables = {"FACEVOUCH_SERVE_CAPTURES": "50", "FACEVOUCH_SERVE_QUEUE": "50"}
    with run_replica(database, **variables) as first, run_replica(database, **variables) as second:
        yield first, second


def list_all_events(client):
    recorded = client.list_events()
    while recorded and (page := client.list_events(after=recorded[-1]["id"])):
        recorded += page
    return recorded


def test_fifty_parallel_sessions_get_five_attempts(replicas):
    def make_attempt(index):
        client, (_, token_headers) = replicas[index % 2], sessions[index]
        barrier.wait()
        if index % 4 < 2:
            return client.capture(token_headers, ATTACK_LEVEL).get("code", "scored")
        return {200: "scored", 429: "locked"}[
            client.upload("/v1/capture", token_headers, media=ATTACK).status_code
        ]

    put_person(replicas[0], "target", 0)
    sessions = [replicas[index % 2].create_session(person="target", challenge=False) for index in range(50)]
    barrier = threading.Barrier(50)
    with ThreadPoolExecutor(50) as pool:
        outcomes = Counter(pool.map(make_attempt, range(50)))

    assert outcomes == {"scored": 5, "locked": 45}
    assert len(replicas[1].list_events("decision", person="target")) == 5
    assert [client.post("/v1/sessions?person=target").status_code for client in replicas] == [429, 429]


def test_revoked_key_fails_on_both_replicas_at_once(replicas, database):
    def list_statuses():
        headers = {"Authorization": f"Bearer {secret}"}
        return [client.post("/v1/sessions", headers=headers).status_code for client in replicas]

    with closing(Database(database)) as connected:
        secret = add_key(connected, "backend", ["verify"])
        assert list_statuses() == [201, 201]
        remove_key(connected, "backend")
        assert list_statuses() == [401, 401]


def test_repeats_on_both_replicas_open_one_session(replicas):
    def create_session(index):
        return replicas[index % 2].post("/v1/sessions", headers={"Idempotency-Key": "1"}).json()["token"]

    with ThreadPoolExecutor(20) as pool:
        assert len(set(pool.map(create_session, range(20)))) == 1


def test_every_decision_has_one_event_and_a_webhook_after_random_kills():
    def sign_in_continuously(client):
        with suppress(httpx.TransportError):
            while killed.process.poll() is None:
                subject = uuid4().hex
                path, token_headers = client.create_session(PHOTO, challenge=False, subject=subject)
                session_paths.append(path)
                client.upload("/v1/capture", token_headers, media=LIVE).raise_for_status()

    def start_replica():
        variables = {"FACEVOUCH_WEBHOOK_URL": receiver.url, "FACEVOUCH_WEBHOOK_SECRET": WEBHOOK_SECRET}
        return stack.enter_context(run_replica(database, lease_seconds=3, **variables))

    generator, session_paths = random.Random(0), []
    with (
        create_empty_database("postgresql", None) as database,
        run_receiver() as receiver,
        ExitStack() as stack,
    ):
        survivor = start_replica()
        for _ in range(KILL_COUNT):
            killed = start_replica()
            with ThreadPoolExecutor(6) as pool:
                workers = pool.map(sign_in_continuously, [survivor] + [killed] * 5)
                time.sleep(generator.uniform(0.5, 2))
                killed.process.kill()
                list(workers)
        wait_until(lambda: "facevouch_webhooks_pending 0.0" in survivor.get("/metrics").text, 120)
        sessions = [survivor.get(path).json() for path in session_paths]
        decisions = [event for event in list_all_events(survivor) if event["type"] == "decision"]

    decided_ids = [session["id"] for session in sessions if session["result"]]
    delivered_ids = [json.loads(body)["data"]["id"] for *_, body in receiver.requests]
    print(f"{len(sessions)} sessions, {len(decided_ids)} decided, {len(delivered_ids)} webhooks")
    assert KILL_COUNT < len(decided_ids) < len(sessions)  # the kills interrupted some sessions
    assert sorted(event["session"] for event in decisions) == sorted(decided_ids)
    assert {event["id"] for event in decisions} <= set(delivered_ids)
