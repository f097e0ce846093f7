"""The inputs of a batch: the files of a directory tree, or the rows of a CSV file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from facevouch.batch.locations import Location, parse_location, resolve_path
from facevouch.data.table import iterate_columns
from facevouch.errors import DataError


class BatchInput(NamedTuple):
    """One input. `path` is relative to the directory tree, or is a CSV cell, as `reference` is."""

    path: str
    reference: str = ""


@dataclass(frozen=True, slots=True)
class InputSource:
    """A directory tree or a CSV file. An output row's `input` is `prefix` followed by the input's path."""

    location: Location
    is_directory: bool
    prefix: str

    @classmethod
    def from_argument(cls, argument: str) -> "InputSource":
        """Return the source that the command-line `argument` names."""
        location = parse_location(argument)
        if not location.exists():
            raise DataError(f"Cannot read {location}: no such file or directory.")
        if not location.is_directory():
            return cls(location, False, "")
        name = str(location) if "://" in argument else PurePath(argument).as_posix()
        return cls(location, True, "" if name == "." else f"{name.rstrip('/')}/")

    def iterate_inputs(self, needs_reference: bool, output_directory: Location) -> Iterator[BatchInput]:
        """Yield every input outside `output_directory`, each with its reference if `needs_reference`."""
        if not self.is_directory:
            return self._iterate_rows(needs_reference)
        if needs_reference:
            raise DataError(
                f"{self.location} is a directory, which gives no references.",
                "For --task verify, pass a CSV file with the columns `path` and `reference`.",
            )
        return map(BatchInput, _walk_directory(self.location, (output_directory.resolve(),)))

    def locate_file(self, path: str) -> Location:
        """Return the location of `path`, a field of a `BatchInput`."""
        return self.location / path if self.is_directory else resolve_path(self.location.parent, path)

    def _iterate_rows(self, needs_reference: bool) -> Iterator[BatchInput]:
        columns = ("path", "reference") if needs_reference else ("path",)
        with self.location.open_local_copy() as path:
            yield from (BatchInput(*cells) for cells in iterate_columns(path, columns))


def _walk_directory(directory: Location, excluded: tuple[Location, ...]) -> Iterator[str]:
    """Yield the relative path of each file under `directory`, skipping the `excluded` directories."""
    resolved = directory.resolve()
    if resolved in excluded:
        return
    for name, is_directory in directory.iterate_entries():
        if is_directory:  # its ancestors are excluded, since a symbolic link can form a cycle
            yield from (f"{name}/{path}" for path in _walk_directory(directory / name, (*excluded, resolved)))
        else:
            yield name
