"""Transactions on a database whose schema has been migrated to this release."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, func, inspect, select, text
from sqlalchemy.exc import DBAPIError, IntegrityError, SQLAlchemyError

from facevouch.errors import StorageError
from facevouch.storage.commit_guard import CommitGuard, active_guard
from facevouch.storage.engines import (
    OWNER_ONLY,
    Location,
    get_file_path,
    get_public_name,
    open_engine,
    resolve_url,
)

VERSION_TABLE = "facevouch_version"
DEFAULT_TIMEOUT_SECONDS = 60.0  # for a statement or an idle writer; a lock is awaited for half of it
_IDLE_READER_MS = 600_000  # a reader may wait for another thread to load a large gallery
_MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")
_WRITERS_LOCK_ID = int.from_bytes(b"facevouc")  # PostgreSQL identifies advisory locks by 64-bit integers
_open_lock = threading.Lock()  # Alembic keeps a migration's state in globals


class Database:
    """A SQLite file or a PostgreSQL database, created or upgraded on opening. Safe to share between threads.

    Args:
        location: A path or a URL. By default FACEVOUCH_DATABASE, or else a file in the user's data
            directory.
    """

    def __init__(self, location: Location = None) -> None:
        url = resolve_url(location)
        self.name = get_public_name(url)
        self.file = get_file_path(url)  # None for PostgreSQL and for an in-memory database
        self.is_sqlite = url.drivername == "sqlite"
        try:
            with _open_lock:
                self.engine = open_engine(url)
                self._migrate()
        except OSError as cause:
            raise StorageError(f"Cannot use the database {self.name}: {cause.strerror}.") from cause

    def __repr__(self) -> str:
        return f"Database({self.name!r})"

    @contextmanager
    def begin(self, *, exclusive: bool = False) -> Iterator[Connection]:
        """Open a write transaction, which commits on exit unless the active `CommitGuard` was cancelled.

        Args:
            exclusive: Take the writers' lock, which serialises such transactions. SQLite always does.
        """
        guard = active_guard.get() or CommitGuard(DEFAULT_TIMEOUT_SECONDS)
        with self._open_connection() as connection:
            self._start_transaction(connection, guard.timeout_seconds, is_write=True)
            if exclusive:
                self.lock_writers(connection)
            yield connection
            guard.start_commit()
            try:
                connection.commit()
            except DBAPIError as error:
                if not error.connection_invalidated:  # on a lost connection, the commit may have succeeded
                    guard.record_failed_commit()
                raise

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Open a read transaction. It sees one snapshot of the database, taken at its first query."""
        guard = active_guard.get() or CommitGuard(DEFAULT_TIMEOUT_SECONDS)
        with self._open_connection() as connection:
            self._start_transaction(connection, guard.timeout_seconds, is_write=False)
            yield connection

    def lock_writers(self, connection: Connection) -> None:
        """Take the writers' lock for the rest of the write transaction `connection`."""
        if not self.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_WRITERS_LOCK_ID)))

    def ping(self) -> None:
        """Raise `StorageError` unless the database responds."""
        with self.read() as connection:
            _read_version(connection)

    def close(self) -> None:
        """Close the pooled connections. A later transaction opens new ones."""
        self.engine.dispose()

    def _start_transaction(self, connection: Connection, timeout_seconds: float, *, is_write: bool) -> None:
        timeout_ms = math.ceil(1000 * timeout_seconds)
        lock_timeout_ms = math.ceil(timeout_ms / 2)  # expires first, so that the error names the lock
        if self.is_sqlite:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {lock_timeout_ms}")
            connection.exec_driver_sql("BEGIN IMMEDIATE" if is_write else "BEGIN")
            return
        # PgBouncer in transaction mode rejects these as connection options, and would pass a session-level
        # SET on to other clients. Unlike `SELECT set_config(...)`, SET LOCAL takes no snapshot.
        connection.exec_driver_sql(
            f"SET TRANSACTION ISOLATION LEVEL {'READ COMMITTED' if is_write else 'REPEATABLE READ'}; "
            f"SET LOCAL lock_timeout = {lock_timeout_ms}; "
            f"SET LOCAL statement_timeout = {timeout_ms}; "
            f"SET LOCAL idle_in_transaction_session_timeout = {timeout_ms if is_write else _IDLE_READER_MS}"
        )

    @contextmanager
    def _open_connection(self) -> Iterator[Connection]:
        """Yield a connection that rolls back on exit, and convert its errors to `StorageError`."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except IntegrityError:
            raise  # not an outage, and the caller may handle it
        except SQLAlchemyError as cause:
            message = str(getattr(cause, "orig", None) or cause).partition("\n")[0].rstrip(".")
            raise StorageError(f"Cannot use the database {self.name}: {message}.") from cause

    def _migrate(self) -> None:
        with self.read() as connection:
            if self._is_current(connection):
                return
        from alembic import command, config  # slow to import, and seldom needed

        with self.begin(exclusive=True) as connection:
            if self._is_current(connection):
                return  # another process has migrated it
            if self.file and not inspect(connection).get_table_names():
                self.file.chmod(OWNER_ONLY)  # the user may have created the empty file
            alembic_config = config.Config(
                attributes={"connection": connection, "version_table": VERSION_TABLE}
            )
            alembic_config.set_main_option("script_location", "facevouch.storage:migrations")
            command.upgrade(alembic_config, "head")

    def _is_current(self, connection: Connection) -> bool:
        tables = inspect(connection).get_table_names()
        if not tables:
            return False
        if VERSION_TABLE not in tables:
            raise StorageError(
                f"The database {self.name} holds another program's tables, such as {tables[0]!r}.",
                "Give facevouch a database of its own.",
            )
        known_versions = sorted(
            file.name.partition("_")[0] for file in _MIGRATIONS_DIRECTORY.glob("versions/[0-9]*.py")
        )
        version = _read_version(connection)
        if version not in known_versions:
            raise StorageError(
                f"The database {self.name} was written by a newer facevouch.", "Upgrade facevouch to open it."
            )
        return version == known_versions[-1]


def _read_version(connection: Connection) -> str | None:
    return connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
