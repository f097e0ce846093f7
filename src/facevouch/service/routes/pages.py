"""The HTML pages, and what the capture component needs beyond `static/`.

The pages are outside `static/`, because the try-it page is served only on loopback.
"""

from typing import Annotated
from urllib.parse import urljoin

import segno
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse
from pydantic import AnyHttpUrl, UrlConstraints

from facevouch.service.http.access import Token, is_local
from facevouch.service.page_assets import PAGES_DIRECTORY, PageAssets
from facevouch.service.sessions.attempt_lease import require_pending
from facevouch.service.settings import is_loopback
from facevouch.service.state import State

_MAX_SERVICE_URL_LENGTH = 300  # a longer link makes a QR code too dense to scan from a screen

router = APIRouter(include_in_schema=False)


async def _get_page_assets(request: Request) -> PageAssets:
    return request.app.state.page_assets


Assets = Annotated[PageAssets, Depends(_get_page_assets)]
ServiceUrl = Annotated[AnyHttpUrl, UrlConstraints(max_length=_MAX_SERVICE_URL_LENGTH), Query()]


@router.get("/capture")
async def get_capture_page() -> Response:
    """Return the page that a session's link opens."""
    return FileResponse(PAGES_DIRECTORY / "capture.html")


@router.get("/")
async def get_try_page(request: Request, state: State) -> Response:
    """Return the try-it page, if `request` is local and the service of `state` listens on loopback."""
    if not (is_loopback(state.settings.host) and is_local(request)):
        raise HTTPException(404, "The try-it page is served on loopback only.")
    return FileResponse(PAGES_DIRECTORY / "try.html")


@router.get("/component/config.js")
async def get_component_config(assets: Assets) -> Response:
    """Return the module with the brand and the languages of `assets`."""
    return Response(assets.config_script, media_type="text/javascript")


@router.get("/component/logo")
async def get_logo(assets: Assets) -> Response:
    """Return the logo of `assets`."""
    if assets.logo is None:
        raise HTTPException(404, "The service has no logo.")
    return Response(assets.logo, media_type=assets.logo_media_type)


@router.get("/component/qr")
async def get_qr_code(token: Token, state: State, service_url: ServiceUrl) -> dict[str, list[str]]:
    """Return the QR code of the capture page for `token`, as rows of "0" and "1".

    The browser supplies `service_url`, since a proxy hides the public address from the service.
    """
    require_pending(await state.store.run(state.store.sessions.get_by_token, token))
    link = urljoin(str(service_url), f"capture?handoff#{token}")
    return {"rows": ["".join(map(str, row)) for row in segno.make_qr(link).matrix]}
