"""Resolves a bearer credential to an API key: the one in the environment, or a named one."""

import secrets

from facevouch.errors import SetupError
from facevouch.service.settings import ServiceSettings, is_loopback
from facevouch.service.store import Store
from facevouch.storage.api_keys import API_KEY_VARIABLE, KEY_PREFIX, SCOPES, ApiKey, find_key, list_keys
from facevouch.storage.tables import hash_secret


class Authenticator:
    """Checks credentials against the key in `settings` and the named keys in `store`.

    Raises:
        SetupError: There is no key, and the host in `settings` is not a loopback address.
    """

    def __init__(self, settings: ServiceSettings, store: Store | None) -> None:
        self._store = store
        self._environment_key_hash = settings.api_key and hash_secret(settings.api_key.get_secret_value())
        # It never reverts, so that removing the last key does not open a running service.
        self._is_key_required = bool(settings.api_key or (store and list_keys(store.database)))
        if not self._is_key_required and not is_loopback(settings.host):
            raise SetupError(
                f"Serving on {settings.host!r} needs an API key.",
                f"Run `facevouch keys add`, set {API_KEY_VARIABLE} to a long random string, "
                "or leave --host at 127.0.0.1.",
            )

    async def is_key_required(self) -> bool:
        """Return whether any key has existed since the service started."""
        if self._store and not self._is_key_required:
            named_keys = await self._store.run(list_keys, self._store.database)
            self._is_key_required |= bool(named_keys)
        return self._is_key_required

    async def resolve_key(self, credentials: str) -> ApiKey | None:
        """Return the key whose secret is `credentials`, or None."""
        # Digests have equal lengths, so the comparison's duration does not leak the key's length.
        expected_hash = self._environment_key_hash
        if expected_hash and secrets.compare_digest(hash_secret(credentials), expected_hash):
            return ApiKey(API_KEY_VARIABLE, list(SCOPES), added="")
        if self._store and credentials.startswith(KEY_PREFIX):
            return await self._store.run(find_key, self._store.database, credentials)
        return None
