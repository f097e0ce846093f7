"""The database's clock, which all replicas share. Times are Unix seconds."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Double, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.expression import FunctionElement

DAY_SECONDS = 86_400


class _CurrentTime(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(_CurrentTime, "sqlite")
def _compile_for_sqlite(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400)"


@compiles(_CurrentTime)
def _compile_for_postgresql(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


NOW = _CurrentTime()  # a SQL expression for either database
_SELECT_NOW = select(NOW)


def read_clock(connection: Connection) -> float:
    """Return the current time of the database of `connection`."""
    return connection.execute(_SELECT_NOW).scalar_one()


def format_time(timestamp: float) -> str:
    """Format `timestamp` as RFC 3339 in UTC, with milliseconds."""
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds")
