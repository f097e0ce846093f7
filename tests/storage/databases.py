"""An empty database of each kind. Import `database_url` into a test module, or into its conftest."""

import os
from contextlib import contextmanager
from uuid import uuid4

import pytest
from sqlalchemy import NullPool, create_engine

from facevouch.storage.engines import resolve_url

KINDS = ["sqlite", pytest.param("postgresql", marks=pytest.mark.postgresql)]


def execute_as_admin(statement):
    """Execute `statement` on the server at FACEVOUCH_TEST_POSTGRESQL."""
    engine = create_engine(_get_server_url(), isolation_level="AUTOCOMMIT", poolclass=NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(statement)


@contextmanager
def create_empty_database(kind, directory, encoding="UTF8"):
    """Yield the URL of a new database of `kind`: a file in `directory`, or PostgreSQL with `encoding`."""
    if kind == "sqlite":
        yield f"sqlite:///{directory / 'facevouch.db'}"
        return
    name = f"facevouch_test_{uuid4().hex}"
    execute_as_admin(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'")
    try:
        yield (
            _get_server_url()
            .set(drivername="postgresql", database=name)
            .render_as_string(hide_password=False)
        )
    finally:
        execute_as_admin(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def simulate_outage(database_url):
    """Make the database at `database_url` unreachable until the context exits."""
    url = resolve_url(database_url)
    if url.drivername == "sqlite":
        os.rename(url.database, f"{url.database}.away")  # noqa: PTH104
        try:
            yield
        finally:
            os.rename(f"{url.database}.away", url.database)  # noqa: PTH104
        return
    execute_as_admin(f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS false")
    execute_as_admin(
        f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{url.database}'"
    )
    try:
        yield
    finally:
        execute_as_admin(f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS true")


@pytest.fixture(params=KINDS)
def database_url(request, tmp_path):
    with create_empty_database(request.param, tmp_path) as url:
        yield url


def _get_server_url():
    return resolve_url(os.environ["FACEVOUCH_TEST_POSTGRESQL"])
