"""The `Idempotency-Key` header: a repeated request gets the first response, and writes nothing."""

import hmac
import secrets
from base64 import urlsafe_b64encode
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Header, HTTPException, Request, Response
from sqlalchemy import Connection

from facevouch.service.http.error_handlers import AsciiJSONResponse
from facevouch.service.state import State
from facevouch.service.store import PoolName
from facevouch.storage.idempotency import StoredResponse, claim_key, store_response

__all__ = ["Idempotency", "IdempotentRequest", "StoredResponse"]

Write = Callable[[Connection], StoredResponse]
_KEY_HEADER = Header(
    alias="Idempotency-Key",
    min_length=1,
    max_length=255,
    description="For 24 hours, a repeat of this request with the same value gets the first response.",
)


class IdempotentRequest:
    """Runs the write of `request` on the store of `state`, at most once for each `idempotency_key`."""

    def __init__(self, request: Request, state: State, idempotency_key: str | None) -> None:
        self._request, self._state, self._has_key = request, state, idempotency_key is not None
        # The API key is part of it, so that one key's holder cannot obtain another's responses.
        credentials = request.headers.get("authorization", "").partition(" ")[2].strip()
        self._secret = hmac.digest(
            credentials.encode(), (idempotency_key or secrets.token_hex(32)).encode(), "sha256"
        )

    def derive_secret(self, nonce: str) -> str:
        """Return a secret for the random `nonce`. A repeat derives the same one, so it need not be stored."""
        return urlsafe_b64encode(self._sign(f"secret {nonce}")).decode().rstrip("=")

    async def run_once(self, write: Write, *, pool: PoolName, exclusive: bool = False) -> Response:
        """As `run_write`, with the same parameters, but return an HTTP response."""
        response = await self.run_write(write, pool=pool, exclusive=exclusive)
        return AsciiJSONResponse(response.body, response.status)

    async def run_write(self, write: Write, *, pool: PoolName, exclusive: bool = False) -> StoredResponse:
        """Return the first response, or else run `write` on `pool` and store its response atomically.

        The request's files must have been read. If `write` raises, the key stays unused.

        Args:
            exclusive: Whether the transaction takes the writers' lock.
        """
        store = self._state.store

        def run_transaction() -> StoredResponse:
            with store.database.begin(exclusive=exclusive) as connection:
                return self._replay_or_write(connection, write) if self._has_key else write(connection)

        return await store.run(run_transaction, pool=pool)

    def _replay_or_write(self, connection: Connection, write: Write) -> StoredResponse:
        key_hash, fingerprint = self._sign("key"), self._compute_fingerprint()
        earlier = claim_key(connection, key_hash, fingerprint)
        if earlier is None:
            response = write(connection)
            store_response(connection, key_hash, response)
            return response
        if earlier.fingerprint != fingerprint:
            raise HTTPException(422, "This Idempotency-Key was used for another route, query or file.")
        if earlier.body is None:
            raise HTTPException(410, "This request was processed, and a person in its response was erased.")
        return StoredResponse(earlier.status, earlier.body)

    def _compute_fingerprint(self) -> bytes:
        """The raw body is not used, since its multipart boundary differs between repeats."""
        request = self._request
        query, file_hashes = sorted(request.query_params.multi_items()), request.state.file_hashes
        return self._sign(f"request {(request.method, request.scope['path'], query, file_hashes)!a}")

    def _sign(self, text: str) -> bytes:
        return hmac.digest(self._secret, text.encode(), "sha256")


async def _create_idempotent_request(
    request: Request, state: State, idempotency_key: Annotated[str | None, _KEY_HEADER] = None
) -> IdempotentRequest:
    return IdempotentRequest(request, state, idempotency_key)


Idempotency = Annotated[IdempotentRequest, Depends(_create_idempotent_request)]
