"""Whitespace-separated list files without a header or quoting, as the benchmarks publish them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from facevouch.data.table import read_text
from facevouch.errors import DataError

_MAX_DIGITS = 9


@dataclass(frozen=True, slots=True)
class Line:
    """The fields of one line, with its location for error messages."""

    path: Path
    line_number: int  # from 1
    fields: list[str]

    def create_error(self, message: str) -> DataError:
        """Create an error from `message` that names the file and the line."""
        return DataError(
            f"{self.path}, line {self.line_number}: {message}.", "Check the file against --format."
        )

    def expect_fields(self, layout: str) -> list[str]:
        """Return the fields, which must be as many as the words in `layout`."""
        if len(self.fields) != len(layout.split()):
            raise self.create_error(f"expected `{layout}`, found {len(self.fields)} fields")
        return self.fields

    def parse_integer(self, field: str) -> int:
        """Parse `field` as a non-negative integer of at most nine digits."""
        if not field.isdecimal() or len(field) > _MAX_DIGITS:
            raise self.create_error(f"{field[:40]!r} is not an integer of at most {_MAX_DIGITS} digits")
        return int(field)


def read_lines(path: Path, split_commas: bool = False) -> Iterator[Line]:
    """Yield the non-blank lines of `path`, split at whitespace and, if `split_commas`, at commas."""
    for line_number, text in enumerate(read_text(path).splitlines(), start=1):
        if fields := (text.replace(",", " ") if split_commas else text).split():
            yield Line(path, line_number, fields)
