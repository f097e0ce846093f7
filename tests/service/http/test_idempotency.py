from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from facevouch.storage.api_keys import add_key
from facevouch.storage.audit_erasure import purge_old_rows
from facevouch.storage.idempotency import RETENTION_SECONDS
from facevouch.storage.tables import idempotent_responses
from tests.service.fakes import LIVE_LEVEL, PHOTO
from tests.service.harness import run_service
from tests.storage.templates import create_template

KEY_HEADER = {"Idempotency-Key": "request-1"}


@pytest.fixture
def client(fake_verifier, database_url):
    with run_service(fake_verifier, database=database_url) as client:
        yield client


def send_concurrently(send):
    """Return the response that eight concurrent calls of `send` must all get."""
    with ThreadPoolExecutor(8) as pool:
        first, *others = pool.map(lambda _: send(), range(8))
    assert {(other.status_code, other.content) for other in others} == {(first.status_code, first.content)}
    return first


def enroll(client, name="user-1", seed=0, **parameters):
    files = {"photos": create_template(seed).to_bytes()}
    return client.put(f"/v1/people/{name}", files=files, params=parameters, headers=KEY_HEADER)


def test_repeated_request_opens_one_session_whose_token_is_not_stored(client):
    response = send_concurrently(lambda: client.upload("/v1/sessions", KEY_HEADER, reference=PHOTO))

    token = response.json()["token"]
    assert (response.status_code, len(client.store.sessions)) == (201, 1)
    assert client.capture({"Authorization": f"Bearer {token}"}, LIVE_LEVEL)["status"] == "decided"
    if file := client.store.database.file:
        assert token[4:].encode() not in file.read_bytes()


def test_repeated_enrolment_is_stored_once(client):
    assert send_concurrently(lambda: enroll(client)).status_code == 201

    assert client.store.people.get("user-1").weight == 1
    assert [event["type"] for event in client.list_events()] == ["person.added"]


@pytest.mark.parametrize("difference", [{"name": "user-2"}, {"seed": 1}, {"force": True}])
def test_key_reused_for_another_request_is_rejected(client, difference):
    enroll(client)

    assert enroll(client, **difference).status_code == 422
    assert len(client.list_events()) == 1


def test_failed_request_leaves_its_key_unused(client):
    def create_session():
        return client.post("/v1/sessions", params={"person": "user-1"}, headers=KEY_HEADER)

    assert create_session().status_code == 404
    client.store.people.add("user-1", create_template(0))
    assert create_session().status_code == 201


def test_repeat_after_erasure_does_not_restore_the_person(client):
    enroll(client)
    client.delete("/v1/people/user-1")

    assert (enroll(client).status_code, len(client.store.people)) == (410, 0)


def test_key_belongs_to_one_api_key_for_one_day(client):
    def get_token(headers=None):
        return client.post("/v1/sessions", headers=KEY_HEADER | (headers or {})).json()["token"]

    database = client.store.database
    first_token = get_token()
    assert get_token({"Authorization": f"Bearer {add_key(database, 'other', ['verify'])}"}) != first_token
    assert get_token() == first_token
    with database.begin() as connection:
        earlier = idempotent_responses.c.time - RETENTION_SECONDS - 1
        connection.execute(update(idempotent_responses).values(time=earlier))
    purge_old_rows(database, 1e9)
    assert get_token() != first_token
