"""The limits that the database server enforces, directly and through PgBouncer."""

import pytest
from sqlalchemy import text

from facevouch import People
from facevouch.errors import StorageError
from facevouch.storage import database as database_module
from facevouch.storage.database import Database
from tests.storage.databases import create_empty_database
from tests.storage.pgbouncer import run_pgbouncer
from tests.storage.templates import create_template

INSERT_CHANGE = text("INSERT INTO people_changes VALUES (1, 1, 1)")
COUNT_CHANGES = text("SELECT count(*) FROM people_changes")


@pytest.fixture
def postgresql_url():
    with create_empty_database("postgresql", None) as url:
        yield url


@pytest.fixture(params=["direct", "pgbouncer"])
def server_url(request, postgresql_url):
    if request.param == "direct":
        yield postgresql_url
    else:
        with run_pgbouncer(postgresql_url, pool_size=2) as url:
            yield url


def set_timeout(monkeypatch, seconds):
    monkeypatch.setattr(database_module, "DEFAULT_TIMEOUT_SECONDS", seconds)


def test_lock_wait_times_out(database_url, monkeypatch):
    database = Database(database_url)

    with database.begin(exclusive=True):
        set_timeout(monkeypatch, 1)
        with pytest.raises(StorageError, match=r"lock timeout|is locked"), database.begin(exclusive=True):
            pass


@pytest.mark.postgresql
def test_server_cancels_slow_statement(server_url, monkeypatch):
    database = Database(server_url)
    set_timeout(monkeypatch, 0.2)

    with pytest.raises(StorageError, match="statement timeout"), database.read() as connection:
        connection.execute(text("SELECT pg_sleep(30)"))


@pytest.mark.postgresql
def test_server_rolls_back_idle_writer_and_releases_its_lock(server_url, monkeypatch):
    database = Database(server_url)
    set_timeout(monkeypatch, 1)
    idle_transaction = database.begin(exclusive=True)
    idle_transaction.__enter__().execute(INSERT_CHANGE)
    set_timeout(monkeypatch, 60)

    with database.begin(exclusive=True) as connection:
        assert connection.scalar(COUNT_CHANGES) == 0
    with pytest.raises(StorageError):
        idle_transaction.__exit__(None, None, None)


@pytest.mark.postgresql
def test_clients_share_one_pgbouncer_connection_and_leave_no_state_on_it(postgresql_url):
    with run_pgbouncer(postgresql_url, pool_size=1) as url, People(url) as first, People(url) as second:
        for index in range(8):  # psycopg would prepare a statement on its sixth execution
            first.add(f"first-{index}", create_template(index))
            second.add(f"second-{index}", create_template(100 + index))

        assert len(first) == len(second) == 16
        with first.database.engine.connect() as connection:
            assert connection.scalar(text("SHOW lock_timeout")) == "0"
