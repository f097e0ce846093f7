"""Creates the SQLAlchemy engine for a SQLite path or a PostgreSQL URL."""

import os
import re
import sqlite3
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path
from sqlalchemy import URL, Engine, NullPool, QueuePool, create_engine, make_url
from sqlalchemy.exc import ArgumentError

from facevouch.errors import SetupError, StorageError

Location = str | os.PathLike[str] | URL | None

OWNER_ONLY = 0o600
_IN_MEMORY = ":memory:"
# Without these, an unreachable server blocks its callers for minutes.
_POSTGRESQL_TIMEOUTS = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "10"}
_PSYCOPG_OPTIONS = {
    "prepare_threshold": None,  # PgBouncer in transaction mode does not keep a client's prepared statements
    "client_encoding": "utf8",  # psycopg would return the text of a SQL_ASCII database as bytes
}
_LOCATION_REMEDY = "Give a path, or postgresql://USER:PASSWORD@HOST/NAME with any @ in the password as %40."


def resolve_url(location: Location) -> URL:
    """Return the normalised URL of `location`, a path or a URL.

    None means FACEVOUCH_DATABASE, or else a file in the user's data directory.
    """
    if location is None:
        location = os.environ.get("FACEVOUCH_DATABASE") or user_data_path("facevouch", False) / "facevouch.db"
    if isinstance(location, str) and re.search(r"^[\w+]{2,}:/|://|\bpassword=", location):
        location = _parse_url(location)
    if not isinstance(location, URL):
        if not os.fspath(location):
            raise StorageError("The database's name is empty.", _LOCATION_REMEDY)
        location = URL.create("sqlite", database=os.fspath(location))
    if location.get_backend_name() in ("postgresql", "postgres"):
        return location.set(
            drivername="postgresql+psycopg", query=_POSTGRESQL_TIMEOUTS | dict(location.query)
        )
    if location.get_backend_name() != "sqlite":
        raise StorageError(
            f"facevouch cannot use a {location.get_backend_name()} database.", _LOCATION_REMEDY
        )
    file = location.database or _IN_MEMORY
    return URL.create(
        "sqlite", database=file if file == _IN_MEMORY else str(Path(file).expanduser().resolve())
    )


def get_public_name(url: URL) -> str:
    """Return `url` for use in messages: without its password, and without its query, which may hold one."""
    if url.drivername == "sqlite":
        return str(url.database)
    return str(URL.create("postgresql", url.username, None, url.host, url.port, url.database))


def get_file_path(url: URL) -> Path | None:
    """Return the path of the SQLite file at `url`, or None for any other database."""
    return Path(str(url.database)) if url.drivername == "sqlite" and url.database != _IN_MEMORY else None


def open_engine(url: URL) -> Engine:
    """Create the engine for `url`. Its errors omit statement parameters, which hold names and templates."""
    if url.drivername != "sqlite":
        try:
            return create_engine(
                url, connect_args=_PSYCOPG_OPTIONS, pool_pre_ping=True, pool_timeout=10, hide_parameters=True
            )
        except ModuleNotFoundError as cause:
            raise SetupError.from_missing_extra("postgresql", cause) from cause
    if not (file := get_file_path(url)):
        pool_options = {"poolclass": QueuePool, "pool_size": 1, "max_overflow": 0}
        return create_engine(
            url, creator=lambda: _connect_sqlite(_IN_MEMORY), hide_parameters=True, **pool_options
        )
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        file.touch(OWNER_ONLY, exist_ok=False)  # SQLite gives its journal the same permissions
    # A pooled connection would keep reading a file that has been deleted or replaced.
    uri = f"{file.as_uri()}?mode=rw"
    return create_engine(url, creator=lambda: _connect_sqlite(uri), hide_parameters=True, poolclass=NullPool)


def _connect_sqlite(uri: str) -> sqlite3.Connection:
    """Keep the default rollback journal, since a write-ahead log would retain erased data."""
    connection = sqlite3.connect(uri, isolation_level=None, check_same_thread=False, uri=True)
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA page_size = 1024")  # a template would leave half of a default page empty
    return connection


def _parse_url(text: str) -> URL:
    # After a second @, part of the password would be parsed as the host and shown in errors.
    with suppress(ArgumentError, ValueError):
        if text.count("@") <= 1 or text.startswith("sqlite"):
            return make_url(text)
    raise StorageError("The database's URL cannot be read.", _LOCATION_REMEDY)
