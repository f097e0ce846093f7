"""A batch's output: its settings, and its rows in part files, each of which is written atomically.

The part files are the only record of progress, so no crash can make them disagree with a checkpoint.
"""

import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from facevouch.batch.job import Row, find_differences
from facevouch.batch.locations import LocalLocation, Location
from facevouch.errors import DataError

_SETTINGS_FILE = "batch.json"
_PART_PATTERN = re.compile(r"part-(\d+)\.jsonl")
_MAX_PART_ROWS = 2000
_MAX_PART_SECONDS = 60
_REMEDY = "Choose another --out."


class OutputDirectory:
    """The output directory at `location`, which need not exist yet."""

    def __init__(self, location: Location) -> None:
        self.location = location

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other drivers from a local directory. An object store has no locks."""
        names = self._list_names()
        if names and _SETTINGS_FILE not in names:
            raise DataError(f"{self.location} is neither empty nor the output of a batch.", _REMEDY)
        if not isinstance(self.location, LocalLocation):
            yield
            return
        try:
            lock = FileLock(self.location.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise DataError(f"Another batch is writing to {self.location}.", _REMEDY) from None
        with lock:
            yield

    def register_settings(self, settings: dict[str, object], input_prefix: str) -> str:
        """Store `settings` and `input_prefix` or, if there are rows, require the stored `settings`.

        Returns the prefix of the stored rows: a resumed run may spell the same directory differently.
        """
        settings_file = self.location / _SETTINGS_FILE
        if not self._list_part_indices():
            settings_file.write_bytes(
                json.dumps(settings | {"input_prefix": input_prefix}, indent=2).encode()
            )
            return input_prefix
        stored = _parse_object(settings_file.read_bytes(), "input_prefix", str(settings_file))
        if differences := find_differences(stored, settings):
            raise DataError(
                f"Cannot resume the batch in {self.location}: this run differs in {', '.join(differences)}.",
                f"Use the models and options in its {_SETTINGS_FILE}, or choose another --out.",
            )
        return stored["input_prefix"]

    def read_rows(self, delete_errors: bool = False) -> Iterator[Row]:
        """Yield the stored rows. With `delete_errors`, error rows are deleted instead."""
        for index in self._list_part_indices():
            part = self._get_part(index)
            rows = [
                _parse_object(line, "input", f"Line {number} of {part}")
                for number, line in enumerate(part.read_bytes().splitlines(), start=1)
                if line.strip()
            ]
            if delete_errors and any("error" in row for row in rows):
                rows = [row for row in rows if "error" not in row]
                self._write_part(index, rows)
            yield from rows

    def write_rows(self, rows: Iterable[Row]) -> None:
        """Store `rows` in new part files. Those received before an exception are stored too.

        A part spans a tenth of the time so far, from 1 to 60 seconds, which bounds what a kill repeats.
        """
        start_time = last_write_time = time.monotonic()
        index = max(self._list_part_indices(), default=0) + 1
        buffered: list[Row] = []
        try:
            for row in rows:
                buffered.append(row)
                now = time.monotonic()
                interval = min(max((now - start_time) / 10, 1), _MAX_PART_SECONDS)
                if len(buffered) >= _MAX_PART_ROWS or now - last_write_time >= interval:
                    self._write_part(index, buffered)
                    buffered = []  # first: after Ctrl-C at any point, these rows can only replace themselves
                    index, last_write_time = index + 1, now
        finally:
            if buffered:
                self._write_part(index, buffered)

    def _write_part(self, index: int, rows: list[Row]) -> None:
        self._get_part(index).write_bytes("".join(f"{json.dumps(row)}\n" for row in rows).encode())

    def _get_part(self, index: int) -> Location:
        return self.location / f"part-{index:06d}.jsonl"

    def _list_part_indices(self) -> list[int]:
        return sorted(int(match[1]) for match in map(_PART_PATTERN.fullmatch, self._list_names()) if match)

    def _list_names(self) -> list[str]:
        if not self.location.exists():
            return []
        if not self.location.is_directory():
            raise DataError(f"{self.location} is not a directory.", _REMEDY)
        return [name for name, _ in self.location.iterate_entries()]


def _parse_object(content: bytes, required_key: str, name: str) -> Row:
    try:
        fields = json.loads(content)
    except ValueError:
        fields = None
    if not isinstance(fields, dict) or not isinstance(fields.get(required_key), str):
        raise DataError(
            f"{name} is not a JSON object with `{required_key}`.",
            "Restore it. To compute a part file's rows again, delete that file.",
        )
    return fields
