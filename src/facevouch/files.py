"""Atomic file writes, checks of output paths, and content hashes."""

import glob
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

from facevouch.errors import DataError

_PRIVATE_MODE = 0o600
_STAGING_PREFIX = ".partial-"
_SYSTEM_NAMES = {
    "$recycle.bin",
    "@eadir",
    "__macosx",
    "desktop.ini",
    "ehthumbs.db",
    "icon\r",
    "lost+found",
    "system volume information",
    "thumbs.db",
}


@contextmanager
def stage_path(target: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `target` if the block succeeds.

    The block may create a file there, or a directory if `target` is absent or an empty directory.
    """
    target = target.resolve()
    with _create_staging_directory(target.parent) as staging_directory:
        yield staging_directory / target.name
        _commit_paths([staging_directory / target.name], target.parent)


@contextmanager
def stage_files(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory, and move its entries into `directory` if the block succeeds."""
    with _create_staging_directory(directory) as staging_directory:
        yield staging_directory
        _commit_paths(sorted(staging_directory.iterdir()), directory)


@contextmanager
def open_private_file(target: Path) -> Iterator[IO[bytes]]:
    """Yield a binary file for biometric data. If the block succeeds, it replaces `target` with mode 0600.

    The file has no name while it is written, so a process that is killed meanwhile leaves nothing on disk.
    """
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with _open_unnamed_file(target.parent) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
        with _create_staging_directory(target.parent) as staging_directory:
            staged = staging_directory / target.name
            _link_or_copy(file, staged)
            _prepare_commit(staged, target)
            staged.chmod(_PRIVATE_MODE)
            staged.replace(target)


def write_atomically(target: Path, content: bytes | str) -> None:
    """Replace `target` with `content`, encoding text as UTF-8. An existing file keeps its permissions."""
    with stage_path(target) as staged:
        staged.write_bytes(content.encode() if isinstance(content, str) else content)


def write_private_file(target: Path, content: bytes | str) -> None:
    """Replace `target` with `content`, encoding text as UTF-8, through `open_private_file`."""
    with open_private_file(target) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def delete_staged_copies(target: Path) -> None:
    """Delete the temporary copies of the file `target` that a process left when killed before the rename."""
    target = target.resolve()
    for staged in list(target.parent.glob(f"{_STAGING_PREFIX}*/{glob.escape(target.name)}")):
        with suppress(OSError):  # another user's, or another process deleted it first
            staged.unlink()
            staged.parent.rmdir()


def copy_access(original: Path, copy: Path) -> None:
    """Give `copy` the owner, group and mode of `original`."""
    if hasattr(os, "chown"):
        with suppress(OSError):  # only root may change a file's owner
            os.chown(copy, original.stat().st_uid, original.stat().st_gid)
    shutil.copymode(original, copy)


def require_empty_directory(output_directory: Path) -> None:
    """Raise `DataError` unless `output_directory` is absent or an empty directory."""
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise DataError(
            f"{output_directory} already exists and is not an empty directory.", "Choose another --out."
        )


def reject_input_overwrite(inputs: Iterable[Path | None], outputs: Iterable[Path]) -> None:
    """Raise `DataError` if any of `outputs` is the same file as one of `inputs`."""
    existing_outputs = [output for output in outputs if output.exists()]
    for path in inputs:
        if path and any(path.exists() and output.samefile(path) for output in existing_outputs):
            raise DataError(f"{path} is an input, and would be overwritten.", "Choose another --out.")


def is_system_file(name: str) -> bool:
    """Whether the directory entry `name` is hidden, or is metadata of an operating system or archiver."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES or name.endswith("Zone.Identifier")


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_fingerprint(*dependencies: object) -> str:
    """Return a cache key: the SHA-256 digest of the package version and `dependencies`.

    A `Path` is hashed by its content, not its modification time. Any other value is hashed by its `repr`.
    """
    from importlib.metadata import version  # slow to import, and inference does not need it

    digest = hashlib.sha256(version("facevouch").encode())
    for dependency in dependencies:
        value = _hash_content(dependency) if isinstance(dependency, Path) else dependency
        digest.update(f"\n{value!a}".encode())
    return digest.hexdigest()


def _hash_content(path: Path) -> object:
    try:
        if path.is_dir():
            files = filter(Path.is_file, sorted(path.rglob("*")))
            return [(file.relative_to(path).as_posix(), compute_sha256(file)) for file in files]
        return compute_sha256(path) if path.is_file() else None  # reading a pipe would block
    except OSError as error:
        return error.strerror  # the computation that reads the path reports the error


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=parent, prefix=_STAGING_PREFIX) as directory:
        yield Path(directory)


def _commit_paths(staged_paths: list[Path], directory: Path) -> None:
    for staged in staged_paths:  # the steps that can fail all precede the first rename
        _prepare_commit(staged, directory / staged.name)
    for staged in staged_paths:
        target = directory / staged.name
        if staged.is_dir() and target.is_dir():
            target.rmdir()  # Windows cannot rename over a directory, even an empty one
        staged.replace(target)


def _prepare_commit(staged: Path, target: Path) -> None:
    """Flush `staged` to disk, and give it the owner and mode of `target` if that exists."""
    for path in filter(Path.is_file, [staged, *staged.rglob("*")]):
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    if target.exists():
        copy_access(target, staged)


def _open_unnamed_file(directory: Path) -> IO[bytes]:
    if hasattr(os, "O_TMPFILE"):
        with suppress(OSError):  # not every file system supports it
            # `TemporaryFile` adds O_EXCL, which forbids linking the file later.
            return os.fdopen(os.open(directory, os.O_TMPFILE | os.O_RDWR, _PRIVATE_MODE), "w+b")
    return TemporaryFile(dir=directory)


def _link_or_copy(unnamed_file: IO[bytes], path: Path) -> None:
    try:
        os.link(f"/proc/self/fd/{unnamed_file.fileno()}", path, follow_symlinks=True)
    except (OSError, NotImplementedError):  # only a file opened with O_TMPFILE can be linked
        unnamed_file.seek(0)
        with path.open("wb") as copy:
            shutil.copyfileobj(unnamed_file, copy)
