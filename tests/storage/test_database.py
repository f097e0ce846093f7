import socket
import sqlite3
import stat
import subprocess
import sys
import traceback
from contextlib import closing

import pytest
from sqlalchemy import inspect, text

from facevouch import People
from facevouch.errors import StorageError
from facevouch.storage.database import VERSION_TABLE, Database
from facevouch.storage.engines import open_engine, resolve_url
from facevouch.storage.session_repository import SessionRepository
from tests.storage.databases import create_empty_database, simulate_outage
from tests.storage.templates import create_template

INSERT_CHANGE = text("INSERT INTO people_changes VALUES (1, 1, 1)")


def test_concurrent_processes_migrate_an_empty_database(database_url):
    program = (
        "import sys, alembic.command; from facevouch.storage.database import Database; "
        "print(flush=True); input(); Database(sys.argv[1]).ping()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", program, database_url], **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.close()

    assert [process.wait(60) for process in processes] == [0, 0, 0]


def test_failed_transaction_is_rolled_back(database_url):
    database = Database(database_url)

    with pytest.raises(KeyError), database.begin() as connection:  # noqa: PT012
        connection.execute(INSERT_CHANGE)
        raise KeyError

    with database.read() as connection:
        assert connection.scalar(text("SELECT count(*) FROM people_changes")) == 0


def test_outage_raises_storage_error_and_recovers(database_url):
    database = Database(database_url)

    with simulate_outage(database_url), pytest.raises(StorageError, match="Cannot use the database"):
        database.ping()

    database.ping()


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_sqlite_is_opened_without_deprecated_arguments(tmp_path):
    with Database(tmp_path / "facevouch.db").read() as connection:
        assert connection.scalar(text("PRAGMA busy_timeout")) == 30_000


@pytest.mark.postgresql
@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_any_server_encoding_stores_any_text(encoding):
    name = "Zoë 王"
    with create_empty_database("postgresql", None, encoding) as url, People(url) as people:
        people.add(name, create_template(0))
        sessions = SessionRepository(people.database)
        session_id, _ = sessions.create_session({}, {"enroll": name}, lifetime_seconds=60, max_attempts=1)

        assert (list(people), sessions.get_by_id(session_id).task) == ([name], {"enroll": name})


def test_newer_schema_is_rejected(database_url):
    with Database(database_url).begin() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))

    with pytest.raises(StorageError, match="newer facevouch"):
        Database(database_url)


def test_foreign_database_is_rejected_and_unchanged(database_url):
    engine = open_engine(resolve_url(database_url))
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE people (name TEXT)"))

    with pytest.raises(StorageError, match="another program's tables"):
        Database(database_url)

    assert inspect(engine).get_table_names() == ["people"]


def test_non_database_path_is_rejected_and_unchanged(tmp_path):
    photo = tmp_path / "photo.jpg"
    photo.write_bytes(b"\xff\xd8" * 999)

    for location in (photo, tmp_path, photo / "below.db", ""):
        with pytest.raises(StorageError):
            Database(location)

    assert photo.read_bytes() == b"\xff\xd8" * 999


@pytest.mark.parametrize("exists", [False, True])
def test_file_and_journal_are_readable_only_by_the_owner(tmp_path, exists):
    file = tmp_path / "100% #1?.db"
    if exists:
        file.touch(0o644)

    with Database(file).begin() as connection:
        connection.execute(INSERT_CHANGE)
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}

    assert modes == {file.name: 0o600, f"{file.name}-journal": 0o600}
    with closing(sqlite3.connect(file)) as raw_connection:
        assert raw_connection.execute("SELECT count(*) FROM people_changes").fetchone() == (1,)


def test_default_location_is_the_variable_then_the_data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("FACEVOUCH_DATABASE", str(tmp_path / "named.db"))
    assert Database().file == tmp_path / "named.db"

    monkeypatch.delenv("FACEVOUCH_DATABASE")
    assert Database().file == tmp_path / "facevouch" / "facevouch.db"


@pytest.mark.parametrize(
    "url_template",
    [
        "postgresql://user:{secret}@{host}/name",
        "postgres://user@{host}/name?password={secret}",
        "postgresql://user:a@{secret}@{host}/name",
        "postgresql://user:{secret}/name",
        "postgresql:/user:{secret}@{host}/name",
        "mysql://user:{secret}@{host}/name",
        "host={host} password={secret}",
    ],
)
def test_errors_omit_the_password(url_template):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        url = url_template.format(secret="hunter2", host=f"127.0.0.1:{unused_socket.getsockname()[1]}")
        with pytest.raises(StorageError) as raised:
            Database(url)

    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
