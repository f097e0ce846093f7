"""The first response to each idempotency key, stored in the transaction of the write that it reports."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, Row, bindparam, select, update
from sqlalchemy.dialects import postgresql, sqlite

from facevouch.storage.clock import DAY_SECONDS, NOW
from facevouch.storage.session_state import Record
from facevouch.storage.tables import hash_name, idempotent_responses

RETENTION_SECONDS = DAY_SECONDS

_CLAIM_BY_DIALECT = {
    name: dialect.insert(idempotent_responses)
    .values(time=NOW)
    .on_conflict_do_nothing()
    .execution_options(preserve_rowcount=True)
    for name, dialect in (("sqlite", sqlite), ("postgresql", postgresql))
}
_HAS_KEY = idempotent_responses.c.key_hash == bindparam("key")
_UPDATE_RESPONSE = update(idempotent_responses).where(_HAS_KEY)


class StoredResponse(NamedTuple):
    """An HTTP `status` and JSON `body`. `names` lists the people in `body`, so that erasure can find it."""

    status: int
    body: Record
    names: Collection[str] = ()


def claim_key(connection: Connection, key_hash: bytes, fingerprint: bytes) -> Row | None:
    """Claim `key_hash` in the write transaction `connection`, for the request with `fingerprint`.

    Returns None, or the row of an earlier claim. It waits for a concurrent claim to commit or roll back.
    """
    claim = _CLAIM_BY_DIALECT[connection.dialect.name]
    if connection.execute(claim, {"key_hash": key_hash, "fingerprint": fingerprint}).rowcount:
        return None
    return connection.execute(select(idempotent_responses).where(_HAS_KEY), {"key": key_hash}).one()


def store_response(connection: Connection, key_hash: bytes, response: StoredResponse) -> None:
    """Store `response` under `key_hash`, which the transaction `connection` has claimed."""
    name_hashes = " ".join(hash_name(name).hex() for name in response.names)
    values = {"status": response.status, "body": response.body, "name_hashes": name_hashes}
    connection.execute(_UPDATE_RESPONSE, {"key": key_hash, **values})
