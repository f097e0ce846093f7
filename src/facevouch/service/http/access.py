"""Access control: API keys and their scopes, session tokens, and the rules on origins and hosts."""

import re
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request, Security
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer, SecurityScopes
from starlette.requests import HTTPConnection

from facevouch.service.settings import is_loopback
from facevouch.service.state import State
from facevouch.storage.api_keys import API_KEY_VARIABLE, KEY_PREFIX, SCOPES, Scope
from facevouch.storage.events import active_key_name
from facevouch.storage.session_repository import TOKEN_PREFIX

Bearer = HTTPAuthorizationCredentials | None
_KEY_SCHEME = HTTPBearer(
    scheme_name="key",
    description=f"A key from `facevouch keys add`, or {API_KEY_VARIABLE}.",
    auto_error=False,
)
_TOKEN_SCHEME = HTTPBearer(scheme_name="token", description="A session's token.", auto_error=False)


def require_scopes(*scopes: Scope) -> Any:
    """Return the route dependency that raises 401 without a valid key, and 403 unless it has all `scopes`."""
    return Security(_authorise_key, scopes=scopes)


def require_further_scope(request: Request, scope: str) -> None:
    """Raise 403 unless the key of `request`, which `require_scopes` has accepted, has `scope`."""
    if scope not in request.state.scopes:
        challenge = f'Bearer error="insufficient_scope", scope="{scope}"'
        raise HTTPException(403, f"This needs a key with the scope {scope}.", {"WWW-Authenticate": challenge})


async def _authorise_key(
    required: SecurityScopes, request: Request, state: State, bearer: Annotated[Bearer, Depends(_KEY_SCHEME)]
) -> None:
    credentials = bearer.credentials if bearer else ""
    key = await state.authenticator.resolve_key(credentials)
    # Even a service with no key rejects a revoked key or a session's token.
    is_wrong_credential = credentials.startswith((KEY_PREFIX, TOKEN_PREFIX))
    if key is None and (is_wrong_credential or await state.authenticator.is_key_required()):
        raise _create_unauthorized_error("Send a valid API key as `Authorization: Bearer KEY`.")
    active_key_name.set(key.name if key else None)
    request.state.scopes = key.scopes if key else SCOPES
    for scope in required.scopes:
        require_further_scope(request, scope)


async def _get_token(bearer: Annotated[Bearer, Depends(_TOKEN_SCHEME)]) -> str:
    if bearer is None:
        raise _create_unauthorized_error("Send the session's token as `Authorization: Bearer TOKEN`.")
    return bearer.credentials


Token = Annotated[str, Depends(_get_token)]


async def reject_disallowed_origin(request: HTTPConnection, state: State) -> None:
    """Raise 403 if the settings of `state` do not allow the origin or the host of `request`.

    CORS headers only hide a response from another site; this prevents its request from running.
    """
    headers, origin = request.headers, request.headers.get("origin")
    if not is_local(request) and not await state.authenticator.is_key_required():
        message = f"Without {API_KEY_VARIABLE} or a named key, only requests to localhost are accepted."
        raise HTTPException(403, message)
    if origin is None or origin in state.settings.allow_origin:
        return
    if headers.get("sec-fetch-site") != "same-origin" and origin.partition("://")[2] != headers.get("host"):
        raise HTTPException(403, "This origin is not allowed. Start the service with --allow-origin.")


def is_local(request: HTTPConnection) -> bool:
    """Return whether `request` came over loopback, and neither through a proxy nor by DNS rebinding."""
    host = re.sub(r":\d+$", "", request.headers.get("host", "")).strip("[]").lower()
    is_proxied = any(name in request.headers for name in ("forwarded", "x-forwarded-for", "x-real-ip"))
    return bool(request.client and is_loopback(request.client.host)) and is_loopback(host) and not is_proxied


def _create_unauthorized_error(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
