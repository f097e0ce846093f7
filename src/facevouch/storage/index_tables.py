"""The tables of the pgvector search indexes.

They hold only derived data, and exist only where pgvector does, so no migration creates them.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    MetaData,
    Table,
    Text,
    any_,
    func,
    literal,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.types import UserDefinedType

from facevouch.recognition.gallery_set import get_encoding_identity, index_by_tag
from facevouch.recognition.matcher import Matcher
from facevouch.recognition.signatures import SIGNATURE_BITS, compute_signatures
from facevouch.storage.change_log import Change
from facevouch.storage.tables import changes

_FORMAT_VERSION = 1  # raise it when the signatures or the columns change

search_indexes = Table(
    "search_indexes",
    MetaData(),
    Column("name", Text, primary_key=True),  # of the index's own table
    Column("change", BigInteger, nullable=False),  # the index reflects the change log up to this number
    Column("stamp", BigInteger, nullable=False),  # of that change
    Column("counts", JSON, nullable=False),  # the number of its rows, by tag
)

# Every search runs these, and constructing a statement takes longer than executing it.
_HAS_STATES = select(func.to_regclass(search_indexes.name).is_not(None))
_LOGGED_STAMP = select(changes.c.stamp).where(changes.c.number == search_indexes.c.change)
_STATES = select(search_indexes, _LOGGED_STAMP.scalar_subquery().label("logged_stamp"))


class SignatureType(UserDefinedType):
    """A bit string, which is written in PostgreSQL's hexadecimal notation."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return f"bit({SIGNATURE_BITS})"


@dataclass(frozen=True, slots=True)
class IndexSpec:
    """The index in which `matcher` searches the templates that have one of `tags`."""

    matcher: Matcher
    tags: tuple[str, ...]

    @property
    def name(self) -> str:
        """The name of its table. It covers all that the rows depend on, so a stale index is never found."""
        identity = repr((_FORMAT_VERSION, self.tags, get_encoding_identity(self.matcher)))
        return f"search_index_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


class IndexState(NamedTuple):
    """A row of `search_indexes`."""

    change: Change
    counts: dict[str, int]
    has_diverged: bool  # the change log lacks `change`, as after a partial restore


def list_index_specs(matchers: Sequence[Matcher]) -> list[IndexSpec]:
    """Return an index for each gallery of `matchers`: the recogniser in use, then previous ones."""
    tags: dict[Matcher, list[str]] = {matcher: [] for matcher in matchers}
    for tag, matcher in index_by_tag(matchers).items():
        tags[matcher].append(tag)
    return [IndexSpec(matcher, tuple(sorted(own_tags))) for matcher, own_tags in tags.items() if own_tags]


@cache
def get_index_table(name: str) -> Table:
    """Return the table of the index `name`. It has a row for every person, so that it can count them."""
    return Table(
        name,
        MetaData(),
        Column("person", BigInteger, primary_key=True, autoincrement=False),
        Column("tag", Text, nullable=False),
        Column("sample_rank", BigInteger, nullable=False),  # `hash_keys` of `person`
        Column("signature", SignatureType()),  # NULL for another gallery's template, or once it is erased
    )


def read_index_states(connection: Connection) -> dict[str, IndexState]:
    """Return the state of every index that is visible to `connection`, by name."""
    if connection.dialect.name != "postgresql" or not connection.scalar(_HAS_STATES):
        return {}
    rows = connection.execute(_STATES)
    return {
        row.name: IndexState(Change(row.change, row.stamp), row.counts, (row.logged_stamp or 0) != row.stamp)
        for row in rows
    }


def erase_signatures(connection: Connection, keys: Sequence[int]) -> None:
    """Erase the people with `keys` from every index, in use or not, in the writer's `connection`."""
    for table in map(get_index_table, read_index_states(connection)):
        connection.execute(update(table).where(is_any_of(table.c.person, keys)).values(signature=None))


def format_signatures(directions: np.ndarray) -> list[str]:
    """Return the values of `SignatureType` for the unit vectors `directions` (N, D)."""
    return [f"x{signature.tobytes().hex()}" for signature in compute_signatures(directions)]


def to_key_array(keys: Sequence[int]) -> ColumnElement:
    """Return `keys` as one array parameter, which is quicker to compile and send than a parameter each."""
    return literal(list(keys), ARRAY(BigInteger))


def is_any_of(column: ColumnElement, keys: Sequence[int]) -> ColumnElement[bool]:
    """Return the condition that `column` is one of `keys`."""
    return column == any_(to_key_array(keys))
