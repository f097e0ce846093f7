"""Reads the log of changes to people, and the templates that it refers to."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import ARRAY, BigInteger, Connection, Row, any_, bindparam, select

from facevouch.errors import StorageError, TemplateError
from facevouch.recognition.template import Template
from facevouch.storage.engines import get_public_name
from facevouch.storage.tables import changes, decode_name, people, people_with_templates, templates

STREAM_BATCH_SIZE = 2000
_LATEST_CHANGE = select(changes.c.number, changes.c.stamp).order_by(changes.c.number.desc()).limit(1)
_TEMPLATES = select(people.c.id, people.c.name, templates.c.content).select_from(people_with_templates)

# Both conditions, since the planner does not infer one from the other and might scan a whole table.
_ANY_KEY = any_(bindparam("keys", type_=ARRAY(BigInteger)))
_TEMPLATES_BY_KEY = _TEMPLATES.where(people.c.id == _ANY_KEY, templates.c.person == _ANY_KEY)


class Change(NamedTuple):
    """The identity of one entry in the change log."""

    number: int = 0
    stamp: int = 0


def get_latest_change(connection: Connection) -> Change:
    """Return the last entry of the change log visible to `connection`, or zeros if the log is empty."""
    return Change(*connection.execute(_LATEST_CHANGE).first() or ())


def get_change(connection: Connection, number: int) -> Change:
    """Return the entry `number`. It differs from an earlier result after a backup is restored."""
    return Change(number, connection.scalar(select(changes.c.stamp).where(changes.c.number == number)) or 0)


def select_changed_keys(connection: Connection, after: int, last: int) -> list[int]:
    """Return the keys of the people added, changed or removed by the changes from `after` + 1 to `last`."""
    query = select(changes.c.person).where(changes.c.number > after, changes.c.number <= last)
    return list(set(connection.scalars(query)))


def select_templates(connection: Connection, keys: Sequence[int]) -> dict[int, Template]:
    """Return the templates of those of `keys` who are enrolled in the PostgreSQL `connection`, by key."""
    rows = connection.execute(_TEMPLATES_BY_KEY, {"keys": list(keys)}).all() if keys else []
    return {row.id: _parse_row(connection, row) for row in rows}


def stream_templates(connection: Connection, after: int = 0) -> Iterator[dict[int, Template]]:
    """Yield batches of the templates written after the change numbered `after`, by key."""
    query = _TEMPLATES.where(people.c.change > after).execution_options(yield_per=STREAM_BATCH_SIZE)
    with connection.execute(query) as rows:
        for batch in rows.partitions():
            yield {row.id: _parse_row(connection, row) for row in batch}


def _parse_row(connection: Connection, row: Row) -> Template:
    try:
        return Template.from_bytes(row.content)
    except TemplateError as cause:
        raise StorageError(
            f"The template of {decode_name(row.name)!r} in {get_public_name(connection.engine.url)} "
            "cannot be read.",
            "Remove that person, and enroll them again.",
        ) from cause
