"""The service while its database is locked or slow."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from sqlalchemy import event, text

from facevouch.errors import StorageError
from facevouch.service import store as store_module
from facevouch.storage.database import Database
from tests.service.fakes import LIVE, LIVE_LEVEL
from tests.service.harness import run_service, wait_until
from tests.service.people_requests import put_person
from tests.storage.templates import create_template

INSERT_CHANGE = text("INSERT INTO people_changes VALUES (1, 1, 1)")


def set_timeout(monkeypatch, seconds):
    monkeypatch.setattr(store_module, "CALL_TIMEOUT_SECONDS", seconds)


def get_store(client):
    return client.server.config.app.state.service.store


@contextmanager
def lock_all_writes(database_url):
    database = Database(database_url)
    with database.begin(exclusive=True) as connection:
        if not database.is_sqlite:
            connection.execute(text("LOCK TABLE sessions IN EXCLUSIVE MODE"))
        yield
    database.close()


@contextmanager
def pause_at(database, event_name):
    """Block each call that reaches the SQLAlchemy event until the yielded `threading.Event` is set."""
    resume = threading.Event()
    event.listen(database.engine, event_name, lambda *_: resume.wait(30))
    try:
        yield resume
    finally:
        resume.set()


@contextmanager
def time_out_during_commit(database, monkeypatch, timeout_count):
    """Pause the next commit on `database` while `timeout_count` of its caller's waits expire."""
    is_committing, wait = threading.Event(), asyncio.wait

    async def wait_or_expire(futures, timeout):
        nonlocal timeout_count
        while not (futures[0].done() or is_committing.is_set()):
            await asyncio.sleep(0.01)
        if futures[0].done():
            return
        timeout_count -= 1
        if timeout_count < 0:
            resume.set()
            await wait(futures, timeout=timeout)

    event.listen(database.engine, "commit", lambda _: is_committing.set())
    with pause_at(database, "commit") as resume, monkeypatch.context() as patch:
        patch.setattr(asyncio, "wait", wait_or_expire)
        yield


def count_changes(database):
    with database.read() as connection:
        return connection.scalar(text("SELECT count(*) FROM people_changes"))


@pytest.mark.parametrize("cause", ["lock", "slow call"])
def test_write_that_returned_503_never_commits(fake_verifier, database_url, monkeypatch, cause):
    with run_service(fake_verifier, database=database_url) as client:
        put_person(client, "user-0", 0)
        path, token_headers = client.create_session(challenge=False)
        client.capture(token_headers, LIVE_LEVEL)
        _, pending_browser = client.create_session(challenge=False)
        database = get_store(client).database
        with (
            monkeypatch.context() as patch,
            lock_all_writes(database_url) if cause == "lock" else pause_at(database, "engine_connect"),
        ):
            set_timeout(patch, 0.1)
            responses = [
                client.delete(path),
                client.post("/v1/sessions"),
                put_person(client, "user-1", 1),
                client.delete("/v1/people/user-0"),
                client.upload("/v1/capture", pending_browser, media=LIVE),
            ]
        assert [response.status_code for response in responses] == [503] * 5

    # Stopping the service has waited for every database call.
    with run_service(fake_verifier, database=database_url) as client:
        assert client.get("/v1/capture", headers=pending_browser).json()["is_checking"] is False
        assert "facevouch_sessions 2.0" in client.get("/metrics").text
        assert [person["name"] for person in client.get("/v1/people").json()["people"]] == ["user-0"]
        assert client.delete(path).json()["result"]["decision"] == "live"


def test_read_routes_work_while_writes_wait_for_a_lock(fake_verifier, database_url, monkeypatch):
    set_timeout(monkeypatch, 120)
    with run_service(fake_verifier, database=database_url) as client, ThreadPoolExecutor(18) as executor:
        put_person(client, "user-0", 0)
        path, token_headers = client.create_session()
        store = get_store(client)
        pending_calls, run = [], store.run
        monkeypatch.setattr(
            store, "run", lambda *args, **kwargs: pending_calls.append(args) or run(*args, **kwargs)
        )
        with lock_all_writes(database_url):
            writes = [executor.submit(client.post, "/v1/sessions") for _ in range(6)]
            writes += [executor.submit(client.delete, "/v1/people/nobody") for _ in range(6)]
            writes += [executor.submit(client.delete, "/v1/sessions/unknown") for _ in range(6)]
            wait_until(lambda: len(pending_calls) >= len(writes))
            paths = ("/readyz", path, "/v1/people", "/v1/people/user-0")
            responses = [client.get(path, timeout=20) for path in paths]
            responses.append(client.get("/v1/capture", headers=token_headers))
            responses.append(client.upload("/v1/search", media=create_template(0).to_bytes()))

        assert [response.status_code for response in responses] == [200] * 6
        assert [write.result().status_code for write in writes] == [201] * 6 + [404] * 12


def test_commit_in_progress_at_the_timeout_is_reported_as_success(fake_verifier, database_url, monkeypatch):
    with (
        run_service(fake_verifier, database=database_url) as client,
        time_out_during_commit(get_store(client).database, monkeypatch, timeout_count=1),
    ):
        response = client.post("/v1/sessions")
        assert response.status_code == 201
        assert client.get(f"/v1/sessions/{response.json()['id']}").status_code == 200


def test_unconfirmed_commit_returns_504(fake_verifier, database_url, monkeypatch):
    with (
        run_service(fake_verifier, database=database_url) as client,
        time_out_during_commit(get_store(client).database, monkeypatch, timeout_count=2),
    ):
        assert client.post("/v1/sessions").status_code == 504


def test_commit_that_sqlite_rejects_is_a_plain_failure(tmp_path, monkeypatch):
    def insert_change():
        with store.database.begin() as connection:
            connection.execute(INSERT_CHANGE)

    store = store_module.open_store(str(tmp_path / "facevouch.db"))
    set_timeout(monkeypatch, 1)
    with store.database.read() as reader, pytest.raises(StorageError) as raised:  # noqa: PT012
        reader.execute(text("SELECT * FROM people_changes"))  # its shared lock blocks the commit
        asyncio.run(store.run(insert_change, pool="people"))

    assert type(raised.value) is StorageError
    assert count_changes(store.database) == 0
