"""Files and directories, either local or on a file system that PyArrow opens, as Ray Data's readers do."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from facevouch.errors import DataError, SetupError
from facevouch.files import is_system_file, write_private_file
from facevouch.media.limits import MAX_BYTES, check_limit

_URI_PATTERN = re.compile(r"(?P<scheme>[a-z][a-z0-9+]+)://(?P<authority>[^/?]*)(?P<path>.*)", re.DOTALL)
# A CSV cell can name only these, and has no options, so it cannot select an HTTP server.
_STORAGE_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs")


@dataclass(frozen=True, slots=True)
class LocalLocation:
    """An absolute `path`, which must name the same file on every node."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, relative_path: str) -> Self:
        return replace(self, path=self.path / relative_path)

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.parent)

    def exists(self) -> bool:
        return self.path.exists()

    def is_directory(self) -> bool:
        return self.path.is_dir()

    def resolve(self) -> Self:
        """Return this location without symbolic links."""
        return replace(self, path=self.path.resolve())

    def iterate_entries(self) -> Iterator[tuple[str, bool]]:
        """Yield the name of each entry that is no system file, and whether it is a directory."""
        with os.scandir(self.path) as entries:
            yield from ((entry.name, entry.is_dir()) for entry in entries if not is_system_file(entry.name))

    def read_bytes(self) -> bytes:
        return self.path.read_bytes()

    def write_bytes(self, content: bytes) -> None:
        """Replace the file with `content` atomically, readable only by its owner."""
        write_private_file(self.path, content)

    def to_media(self) -> Path:
        """Return the path, so that a decoder reads only what it needs."""
        return self.path

    def open_local_copy(self) -> AbstractContextManager[Path]:
        return nullcontext(self.path)


@dataclass(frozen=True, slots=True)
class RemoteLocation:
    """A `path` under `root`, such as "s3://bucket". `options` is the URI's query, such as "region=..."."""

    root: str
    path: str  # empty, or starting with a slash; never percent-encoded
    options: str = ""

    def __str__(self) -> str:
        return self.root + self.path

    def __truediv__(self, relative_path: str) -> Self:
        segments: list[str] = []
        for segment in f"{self.path}/{relative_path}".split("/"):  # object stores do not resolve dots
            if segment == "..":
                del segments[-1:]
            elif segment not in ("", "."):
                segments.append(segment)
        return replace(self, path="".join(f"/{segment}" for segment in segments))

    @property
    def parent(self) -> Self:
        return self / ".."

    def exists(self) -> bool:
        return self._get_info().type.name != "NotFound"

    def is_directory(self) -> bool:
        return self._get_info().type.name == "Directory"

    def resolve(self) -> Self:
        return self

    def iterate_entries(self) -> Iterator[tuple[str, bool]]:
        """Yield the name of each entry that is no system file, and whether it is a directory."""
        file_system, path = self._open()
        for info in file_system.get_file_info(_import_file_systems().FileSelector(path)):
            if not is_system_file(info.base_name):
                yield info.base_name, info.type.name == "Directory"

    def read_bytes(self) -> bytes:
        file_system, path = self._open()
        with file_system.open_input_file(path) as file:
            check_limit(str(self), file.size(), MAX_BYTES, "bytes")
            return file.read()

    def write_bytes(self, content: bytes) -> None:
        """Replace the file with `content` atomically."""
        file_system, directory = self.parent._open()
        staged_path = f"{directory}/.partial-{secrets.token_hex(8)}"
        if not self.parent.exists():
            file_system.create_dir(directory)
        with file_system.open_output_stream(staged_path) as file:
            file.write(content)
        file_system.move(staged_path, self._open()[1])

    def to_media(self) -> bytes:
        """Return the file's content, so that no copy of it reaches the node's disk."""
        from facevouch.media.encoded import NamedBytes  # imports NumPy

        content = NamedBytes(self.read_bytes())
        content.name = str(self)
        return content

    @contextmanager
    def open_local_copy(self) -> Iterator[Path]:
        """Yield the path of a temporary copy of the file."""
        file_system, path = self._open()
        with TemporaryDirectory() as directory:
            copy = Path(directory, self.path.rpartition("/")[2])
            _import_file_systems().copy_files(path, str(copy), source_filesystem=file_system)
            yield copy

    def _get_info(self) -> Any:
        file_system, path = self._open()
        return file_system.get_file_info(path)

    def _open(self) -> tuple[Any, str]:
        """Return the PyArrow file system, and this location's path in it."""
        file_system, root_path = _open_file_system(self.root, self.options)
        return file_system, root_path.rstrip("/") + self.path


type Location = LocalLocation | RemoteLocation


def parse_location(argument: str) -> Location:
    """Parse the command-line `argument`, which is a path or a URI."""
    match = _URI_PATTERN.fullmatch(argument)
    if not match:
        return LocalLocation(Path(argument).absolute())
    if match["scheme"] == "file":
        return LocalLocation(Path.from_uri(argument))
    if re.search(r":.*@", match["authority"]):  # it would be written into every output row
        raise DataError("A URI must not contain a password.", "Set the credentials in the environment.")
    path, _, options = match["path"].partition("?")
    return RemoteLocation(f"{match['scheme']}://{match['authority']}", "", options) / path


def resolve_path(directory: Location, path: str) -> Location:
    """Return the location of `path`, which is a storage URI, an absolute path, or relative to `directory`."""
    if match := _URI_PATTERN.fullmatch(path):
        root = f"{match['scheme']}://{match['authority']}"
        if isinstance(directory, RemoteLocation) and root == directory.root:
            return replace(directory, path="") / match["path"]
        if match["scheme"] not in _STORAGE_SCHEMES:
            raise DataError(f"Cannot read {path}: its scheme is not one of {', '.join(_STORAGE_SCHEMES)}.")
        return RemoteLocation(root, "") / match["path"]
    if isinstance(directory, RemoteLocation) and path.startswith("/"):
        directory = replace(directory, path="")
    return directory / path


def _import_file_systems() -> Any:
    try:
        from pyarrow import fs
    except ModuleNotFoundError as cause:
        raise SetupError.from_missing_extra("batch", cause) from cause
    return fs


@cache
def _open_file_system(root: str, options: str) -> tuple[Any, str]:
    try:
        return _import_file_systems().FileSystem.from_uri(f"{root}/?{options}" if options else f"{root}/")
    except (ValueError, ImportError, NotImplementedError) as cause:
        raise DataError(f"Cannot open the file system of {root}: {cause}.") from cause
