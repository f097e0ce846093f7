"""Named API keys and their scopes. Only a key's hash is stored."""

import re
import secrets
from collections.abc import Collection
from typing import Literal, NamedTuple, get_args

from sqlalchemy import Row, bindparam, delete, insert, select

from facevouch.errors import SetupError
from facevouch.storage.clock import NOW, format_time
from facevouch.storage.database import Database
from facevouch.storage.events import record_event
from facevouch.storage.tables import api_keys, hash_secret

Scope = Literal["verify", "people:read", "people:write", "events", "metrics"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
KEY_PREFIX = "fvk_"
API_KEY_VARIABLE = "FACEVOUCH_API_KEY"  # also the name that events give to the key in that variable
_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_SELECT_KEY = select(api_keys).where(api_keys.c.secret_hash == bindparam("secret_hash"))


class ApiKey(NamedTuple):
    name: str
    scopes: list[Scope]
    added: str  # RFC 3339


def add_key(database: Database, name: str, scopes: Collection[str]) -> str:
    """Create the key `name` with `scopes` in `database`. Returns its secret, which is not stored."""
    if not _NAME_PATTERN.fullmatch(name) or name == API_KEY_VARIABLE:
        raise SetupError(
            f"A key cannot be named {name!r}.",
            f"Use 1 to 64 ASCII letters, digits, '_', '.' or '-', other than {API_KEY_VARIABLE}.",
        )
    if not scopes or not set(scopes) <= set(SCOPES):
        raise SetupError(f"The scopes must be one or more of {', '.join(SCOPES)}; got {list(scopes)}.")
    secret = KEY_PREFIX + secrets.token_urlsafe(32)
    ordered_scopes = [scope for scope in SCOPES if scope in scopes]
    with database.begin(exclusive=True) as connection:
        if connection.scalar(select(api_keys.c.name).where(api_keys.c.name == name)):
            raise SetupError(
                f"A key named {name!r} exists.",
                "To rotate it, add a key under another name, deploy that, and then remove this one.",
            )
        connection.execute(
            insert(api_keys).values(
                name=name, secret_hash=hash_secret(secret), scopes=ordered_scopes, added=NOW
            )
        )
        record_event(connection, "key.added", key_name=name, scopes=ordered_scopes)
    return secret


def remove_key(database: Database, name: str) -> bool:
    """Revoke the key `name` in `database`. Returns whether it existed."""
    if not _NAME_PATTERN.fullmatch(name):
        return False
    with database.begin() as connection:
        if not connection.execute(delete(api_keys).where(api_keys.c.name == name)).rowcount:
            return False
        record_event(connection, "key.removed", key_name=name)
    return True


def list_keys(database: Database) -> list[ApiKey]:
    """Return the keys in `database`, oldest first."""
    with database.read() as connection:
        return list(map(_from_row, connection.execute(select(api_keys).order_by(api_keys.c.added))))


def find_key(database: Database, secret: str) -> ApiKey | None:
    """Return the key in `database` that has `secret`. Nothing is cached, so a revocation is immediate."""
    with database.read() as connection:
        row = connection.execute(_SELECT_KEY, {"secret_hash": hash_secret(secret)}).first()
    return None if row is None else _from_row(row)


def _from_row(row: Row) -> ApiKey:
    return ApiKey(row.name, row.scopes, format_time(row.added))
