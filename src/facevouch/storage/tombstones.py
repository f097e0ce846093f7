"""Salted digests of erased names, by which an import detects that it would restore one."""

import hmac
from collections.abc import Iterable

from sqlalchemy import Connection, delete, insert, select

from facevouch.storage.tables import encode_name, tombstone_salt, tombstones


def add_tombstone(connection: Connection, name: str) -> None:
    """Record in the write transaction `connection` that the enrolled person `name` was erased."""
    delete_tombstones(connection, [name])
    (digest,) = _index_by_digest(connection, [name])
    connection.execute(insert(tombstones).values(digest=digest))


def delete_tombstones(connection: Connection, names: Iterable[str]) -> None:
    """Delete the tombstones of `names`, which are being enrolled in the write transaction `connection`."""
    connection.execute(delete(tombstones).where(tombstones.c.digest.in_(_index_by_digest(connection, names))))


def find_erased_names(connection: Connection, names: Iterable[str]) -> set[str]:
    """Return those of `names` that have a tombstone in the transaction `connection`."""
    names_by_digest = _index_by_digest(connection, names)
    query = select(tombstones.c.digest).where(tombstones.c.digest.in_(names_by_digest))
    return {names_by_digest[digest] for digest in connection.scalars(query)}


def _index_by_digest(connection: Connection, names: Iterable[str]) -> dict[bytes, str]:
    salt = connection.execute(select(tombstone_salt.c.salt)).scalar_one()
    return {hmac.digest(salt, encode_name(name), "sha256"): name for name in names}
