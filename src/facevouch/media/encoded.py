"""An encoded video or image, on disk or in memory."""

import os
import re
from io import BytesIO, TextIOBase
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from facevouch.errors import MediaError, OutOfMemoryError
from facevouch.media.limits import MAX_BYTES, check_limit

_DECODER_OVERHEAD_BYTES = 64 * 2**20  # threads and tables; independent of the image size
_BASE64_PATTERN = re.compile(r"data:[\w/+.-]*[;,].*|[A-Za-z0-9+/_\s-]{256,}=*\s*", re.DOTALL)


class NamedBytes(bytes):
    """A file's content, with the `name` that error messages use for it."""

    name: str


class EncodedMedia:
    """Gives decoders `media` as an open file, never as a name that they could take for a URL or a pattern."""

    def __init__(self, media: object) -> None:
        self._content = content = _to_path_or_bytes(read_if_stream(media))
        self.name = str(content) if isinstance(content, Path) else getattr(content, "name", "the media")
        with self.open() as file:
            self.header = file.read(64)
            self.size = file.seek(0, 2)
        if not self.header:
            raise self.create_error("the file is empty")
        check_limit(self.name, self.size, MAX_BYTES, "bytes")

    def open(self) -> BinaryIO:
        """Open the content for binary reading, at offset 0."""
        if isinstance(self._content, bytes):
            return BytesIO(self._content)
        try:
            if self._content.is_file():  # opening a FIFO would block indefinitely
                return self._content.open("rb")
            raise self.create_error("it is not a regular file" if self._content.exists() else "no such file")
        except OSError as cause:
            raise self.create_error(str(cause.strerror)) from cause

    def create_error(self, reason: str, remedy: str | None = None) -> MediaError:
        """Return a `MediaError` that names this input, with `reason` and `remedy`."""
        return MediaError(f"Cannot read {self.name}: {reason}.", remedy)

    def create_decoder_error(self, reason: str, required_bytes: int) -> MediaError | OutOfMemoryError:
        """Return the error for a failed decode: `reason`, unless `required_bytes` cannot be allocated.

        Decoders report a failed allocation as invalid data, so the allocation is tested here.
        """
        try:
            np.empty(required_bytes + _DECODER_OVERHEAD_BYTES, np.uint8)
        except MemoryError:
            return self.create_memory_error()
        return self.create_error(reason)

    def create_memory_error(self) -> OutOfMemoryError:
        """Return an `OutOfMemoryError` that names this input."""
        return OutOfMemoryError(f"There is not enough memory to decode {self.name}.")


def read_if_stream(media: Any) -> Any:
    """Return the content of `media` as bytes if it is an open file or a buffer, otherwise `media`."""
    if isinstance(media, bytearray | memoryview):
        return bytes(media)
    if not hasattr(media, "read"):
        return media
    name = media.name if isinstance(getattr(media, "name", None), str) else "the open file"
    if isinstance(media, TextIOBase):
        raise MediaError(f"Cannot read {name}: it is open as text.", 'Open it with the mode "rb".')
    try:
        if hasattr(media, "seekable") and media.seekable():
            check_limit(name, media.seek(0, os.SEEK_END) or 0, MAX_BYTES, "bytes")
            media.seek(0)  # it may just have been written, or read by an earlier call
        content = NamedBytes(media.read())
    except (OSError, ValueError, TypeError) as cause:
        raise MediaError(f"Cannot read {name}: {str(cause).rstrip('.')}.") from cause
    content.name = name
    return content


def is_base64(text: str) -> bool:
    """Return whether `text` is base64 or a data URL, and not an existing path."""
    return bool(_BASE64_PATTERN.fullmatch(text)) and not os.path.lexists(text)


def _to_path_or_bytes(media: object) -> Path | bytes:
    if isinstance(media, bytes):
        return media
    if isinstance(media, str) and is_base64(media):
        raise MediaError(
            "Cannot read the media: it is base64 text or a data URL, not a path.",
            "Decode it with base64.b64decode, and pass the bytes.",
        )
    if isinstance(media, str) and re.match(r"\w{2,}://", media):
        raise MediaError(f"Cannot read {media}: a URL is never fetched.", "Download it and pass the file.")
    if isinstance(media, str | os.PathLike):
        return Path(media)
    raise MediaError(
        "Media must be a path, bytes, an open file, a PIL image, an RGB array or a sequence of them, "
        f"not {type(media).__name__}."
    )
