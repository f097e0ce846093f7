"""Multipart uploads, held in memory only and bounded in size and time as they arrive."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException, Request
from starlette.formparsers import MultiPartException, MultiPartParser

from facevouch.media.encoded import NamedBytes
from facevouch.service.settings import ServiceSettings

_MAX_PART_COUNT = 16
_MAX_FILENAME_LENGTH = 120
IDLE_TIMEOUT_SECONDS = 10.0  # an upload that sends nothing for this long loses its slot


class _MemoryParser(MultiPartParser):
    spool_max_size = 0  # never spill to a temporary file


@dataclass(frozen=True, slots=True)
class UploadForm:
    """The file fields of a route. Any other field is rejected, so that a misspelt one is not ignored."""

    fields: tuple[str, ...]
    optional: bool = False
    repeated: bool = False

    @property
    def openapi(self) -> dict[str, Any]:
        """The route's `openapi_extra`."""
        # OpenAPI 3.1 gives raw bytes no `type`. With "string", generated clients would reject a Blob.
        file = {"contentMediaType": "application/octet-stream", "format": "binary"}
        field = {"type": "array", "items": file, "maxItems": _MAX_PART_COUNT} if self.repeated else file
        required = [] if self.optional else list(self.fields)
        schema = {"type": "object", "properties": dict.fromkeys(self.fields, field), "required": required}
        content = {"multipart/form-data": {"schema": schema}}
        return {"requestBody": {"required": not self.optional, "content": content}}

    async def read_files(self, request: Request, settings: ServiceSettings) -> list[bytes]:
        """Return the files of `request` in the order of `fields`, within the limits of `settings`."""
        try:
            async with asyncio.timeout(settings.upload_seconds):
                parts = await self._parse_parts(request, settings.max_upload_mb)
        except TimeoutError:
            raise HTTPException(408, f"The upload took over {settings.upload_seconds:g} seconds.") from None
        except MultiPartException as cause:
            raise HTTPException(400, cause.message) from None
        names = [name for name, _ in parts]
        received_fields = sorted(set(names) if self.repeated else names)
        if received_fields != sorted(self.fields) and (received_fields or not self.optional):
            raise HTTPException(422, f"{self._usage} The form has: {', '.join(names)[:200] or 'nothing'}.")
        files = [content for _, content in sorted(parts, key=lambda part: self.fields.index(part[0]))]
        if "idempotency-key" in request.headers:  # for the request's fingerprint
            request.state.file_hashes = await asyncio.to_thread(_hash_files, files) if files else []
        return files

    @property
    def _usage(self) -> str:
        return f"Send multipart/form-data with these files: {', '.join(self.fields)}."

    async def _parse_parts(self, request: Request, max_mb: float) -> list[tuple[str, bytes]]:
        body = _stream_body(request, max_mb)
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            if await anext(body, b""):
                raise HTTPException(415, f"{self._usage} In JavaScript, pass a FormData as the body.")
            return []
        parser = _MemoryParser(request.headers, body, max_files=_MAX_PART_COUNT, max_fields=_MAX_PART_COUNT)
        form = await parser.parse()
        parts: list[tuple[str, bytes]] = []
        try:
            for name, part in form.multi_items():
                if isinstance(part, str):
                    raise HTTPException(422, f"{self._usage} Text, such as a path or a URL, is never read.")
                await part.seek(0)
                content = NamedBytes(await part.read())
                content.name = _describe_upload(name, part.filename)
                parts.append((name, content))
        finally:
            await form.close()
        return parts


def _hash_files(files: list[bytes]) -> list[str]:
    return [hashlib.sha256(content).hexdigest() for content in files]


def _describe_upload(field: str, filename: str | None) -> str:
    printable_name = "".join(filter(str.isprintable, filename or ""))[:_MAX_FILENAME_LENGTH]
    return f"{printable_name} (the upload `{field}`)" if printable_name else f"the upload `{field}`"


async def _stream_body(request: Request, max_mb: float) -> AsyncGenerator[bytes, None]:
    def check_size(byte_count: int) -> None:
        if byte_count > max_mb * 1e6:
            raise HTTPException(413, f"The upload exceeds the limit of {max_mb:g} MB.")

    check_size(int(request.headers.get("content-length", 0)))
    received_bytes = 0
    chunks = request.stream()
    while chunk := await _read_chunk(chunks):
        received_bytes += len(chunk)
        check_size(received_bytes)
        yield chunk


async def _read_chunk(chunks: AsyncGenerator[bytes, None]) -> bytes:
    try:
        async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
            return await anext(chunks, b"")
    except TimeoutError:
        raise HTTPException(408, f"The upload sent nothing for {IDLE_TIMEOUT_SECONDS:g} seconds.") from None
