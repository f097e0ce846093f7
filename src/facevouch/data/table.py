"""CSV files: the reader accepts spreadsheet dialects, and the writer escapes formulas."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from facevouch.errors import DataError
from facevouch.files import stage_path

_DELIMITERS = ",;\t|"
_MAX_HEADER_ROW = 50
_MISSING_VALUES = frozenset({"", "-", "na", "n/a", "#n/a", "none", "null"})
_THOUSANDS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")
# Text that a spreadsheet would evaluate is prefixed with an apostrophe. So is text that already looks
# escaped, so that the reader can always remove exactly one.
_FORMULA_PATTERN = re.compile(r"(?![+-]\d+(\.\d+)?([eE][+-]?\d+)?\Z)'*[=+\-@\s]")


@dataclass(frozen=True, slots=True)
class Table:
    """The cells of a CSV file, by column name in `lower_snake_case`."""

    path: Path
    columns: dict[str, list[str]]
    row_numbers: list[int]  # of each record, from 1, as a spreadsheet displays them

    def __len__(self) -> int:
        return len(self.row_numbers)

    def get_column(self, name: str) -> list[str]:
        """Return the cells of column `name`, or empty strings if the file has no such column."""
        return self.columns.get(name) or [""] * len(self)

    def parse_numbers(self, name: str) -> NDArray[np.float64]:
        """Parse column `name`, with decimal points or decimal commas, into (N,). A missing value is NaN."""
        cells = self.get_column(name)
        self._reject_ambiguous_separator(name, cells)
        values = np.full(len(cells), np.nan)
        for index, cell in enumerate(cells):
            try:
                values[index] = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
            except ValueError:
                if cell.lower() not in _MISSING_VALUES:
                    raise self.create_error(index, f"{name} {cell!r} is not a number.") from None
        return values

    def create_error(self, index: int, message: str, remedy: str | None = None) -> DataError:
        """Create an error from `message` and `remedy` that names the file and the row of record `index`."""
        return DataError(f"{self.path}, row {self.row_numbers[index]}: {message}", remedy)

    def _reject_ambiguous_separator(self, name: str, cells: list[str]) -> None:
        """`1,234` is ambiguous unless the column has a decimal comma such as `0,5`; then `1.234` is."""
        ambiguous = [cell for cell in cells if "," in cell]
        if not all(map(_THOUSANDS_PATTERN.fullmatch, ambiguous)):
            ambiguous = [cell for cell in cells if "." in cell and _THOUSANDS_PATTERN.fullmatch(cell)]
        if ambiguous:
            raise self.create_error(
                cells.index(ambiguous[0]),
                f"{name} {ambiguous[0]!r} could contain a decimal separator or a thousands separator.",
                "Write the column with decimal points and no thousands separators.",
            )


def normalise_column_name(heading: str) -> str:
    """Convert `heading` to its key in `Table.columns`: `Attack Type` becomes `attack_type`."""
    return re.sub(r"[\s-]+", "_", _unescape_cell(heading.strip()).lower())


def read_table(path: Path, required: Sequence[str]) -> Table:
    """Read the CSV file at `path`. Its header is the first row that names every `required` column."""
    text = read_text(path)
    records = _iterate_records(path, io.StringIO(text, newline=""), required)
    _, names = next(records)
    cells: list[str] = []  # flat: one list per row would trigger frequent garbage collection
    row_numbers = []
    for row, record in records:
        cells += record
        row_numbers.append(row)
    cells = list(map(str.strip, cells))
    if "'" in text:
        cells = list(map(_unescape_cell, cells))
    columns = {name: cells[index :: len(names)] for index, name in enumerate(names) if name}
    return Table(path, columns, row_numbers)


def iterate_columns(path: Path, columns: Sequence[str]) -> Iterator[list[str]]:
    """Yield each row's cells in `columns`, as `read_table` reads the file at `path`, in constant memory."""
    with _translate_read_errors(path):
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        with path.open(encoding=encoding, newline="") as lines:
            records = _iterate_records(path, lines, columns)
            indices = list(map(next(records)[1].index, columns))
            for _, record in records:
                yield [_unescape_cell(record[index].strip()) for index in indices]


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `header` and `rows` to the CSV file at `path`, atomically. None becomes an empty cell."""
    try:
        with stage_path(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(map(_escape_cell, header))
            writer.writerows(map(_escape_cell, row) for row in rows)
    except OSError as cause:
        raise DataError(f"Cannot write {path}: {cause.strerror}.") from cause
    except UnicodeError as cause:
        raise DataError(f"Cannot write {path}: a name is not valid UTF-8 ({cause}).") from cause


def read_text(path: Path) -> str:
    """Decode the file at `path` as UTF-8, or in the Unicode encoding that its byte-order mark indicates."""
    with _translate_read_errors(path):
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        raise DataError(f"Cannot read {path}: {cause.strerror}.") from cause
    except UnicodeError as cause:
        raise DataError(f"{path} is not UTF-8 text.", 'In a spreadsheet, save it as "CSV UTF-8".') from cause


def _iterate_records(
    path: Path, lines: Iterator[str], required: Sequence[str]
) -> Iterator[tuple[int, list[str]]]:
    """Yield the row number and cells of the header in `lines`, and then of each record, at equal width."""
    header_row, delimiter, names = _find_header(path, lines, required)
    yield header_row, names
    width, row, has_records = len(names), header_row, False
    try:
        records = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=True)
        for row, record in enumerate(records, start=header_row + 1):
            if not "".join(record).strip():
                continue
            if len(record) != width:
                if "".join(record[width:]).strip():
                    raise DataError(
                        f"{path}, row {row}: there are more cells than the header's {width} columns.",
                        f"Put quotes around any cell that contains {delimiter!r}.",
                    )
                record = (record + [""] * width)[:width]
            has_records = True
            yield row, record
    except csv.Error as cause:
        raise DataError(f"{path}, row {row + 1}: a quote is misplaced or not closed ({cause}).") from cause
    if not has_records:
        raise DataError(f"{path} has no rows under its header.")


def _find_header(path: Path, lines: Iterator[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    """Consume `lines` through the header; return its row number, delimiter and column names."""
    missing = list(required)
    for row, line in enumerate(islice(lines, _MAX_HEADER_ROW), start=1):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            headings = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter), [])
            names = [normalise_column_name(heading.strip().strip('"')) for heading in headings]
            missing = min(missing, [name for name in required if name not in names], key=len)
            if missing:
                continue
            if duplicates := [name for name in names if name and names.count(name) > 1]:
                raise DataError(f"{path}, row {row}: there are two columns named {duplicates[0]!r}.")
            while not names[-1]:
                names.pop()
            return row, delimiter, names
    raise DataError(
        f"{path} has no column named {' or '.join(map(repr, missing))}.",
        f"It needs a header row with: {', '.join(required)}.",
    )


def _escape_cell(cell: object) -> object:
    text = str(cell) if isinstance(cell, Path) else cell
    return f"'{text}" if isinstance(text, str) and _FORMULA_PATTERN.match(text) else text


def _unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA_PATTERN.match(cell, 1) else cell
