"""The manifest: a CSV file with one row for each video, directory of frames or photo."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from facevouch.data.table import Table, read_table, write_table

LABELS = {"live": True, "bonafide": True, "real": True, "attack": False, "spoof": False, "fake": False}
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_FIELDS = ("path", "label", "attack_type", "subject", "source", "split", "landmarks", "reference")
_PATH_FIELDS = ("path", "landmarks", "reference")
_CASE_INSENSITIVE_COLUMNS = ("attack_type", "split", "framing")


@dataclass(frozen=True, slots=True)
class Sample:
    """One row of a manifest. A text field that the manifest omits is an empty string."""

    path: Path
    live: bool | None = None  # None: unlabelled
    attack_type: str = ""
    subject: str = ""
    source: str = ""
    split: str = ""
    landmarks: Path | None = None  # a CSV file of user-supplied boxes or landmarks
    reference: Path | None = None  # a photo or template of the claimed identity
    columns: dict[str, str] = field(default_factory=dict, hash=False)  # every other column
    row: int = field(default=0, compare=False)  # the row number in the manifest, from 1; 0 if not from a file

    @property
    def inputs(self) -> tuple[Path | str | None, ...]:
        """The values that determine the sample's frames and faces, for use in a cache key."""
        return self.path, self.landmarks, self.columns.get("framing"), self.columns.get("seconds_per_frame")

    @property
    def label(self) -> str:
        """`live`, `attack`, or an empty string if the sample is unlabelled."""
        return {True: "live", False: "attack", None: ""}[self.live]


def to_manifest_rows(samples: Sequence[Sample], directory: Path) -> list[dict[str, str]]:
    """Convert `samples` to manifest rows, with paths relative to `directory`."""
    start = directory.resolve()

    def format_cell(value: Path | str | None) -> str:
        return os.path.relpath(value, start).replace(os.sep, "/") if isinstance(value, Path) else value or ""

    return [
        {name: format_cell(getattr(sample, name)) for name in _FIELDS} | sample.columns for sample in samples
    ]


def read_manifest(path: Path, *, labelled: bool = True) -> list[Sample]:
    """Read the manifest at `path`, whose files must all exist. Labels are required only if `labelled`."""
    table = read_table(path, ("path", "label") if labelled else ("path",))
    labels = read_labels(table, required=labelled)
    columns = read_normalised_columns(table)
    if "seconds_per_frame" in columns:
        columns["seconds_per_frame"] = _read_frame_intervals(table)
    root = path.parent.resolve()
    samples = []
    for index, live in enumerate(labels):
        cells = {name: column[index] for name, column in columns.items()}
        if not cells["path"]:
            raise table.create_error(index, "the path is empty.")
        files = {
            name: _find_file(table, index, root, cells[name]) for name in _PATH_FIELDS if cells.get(name)
        }
        samples.append(
            Sample(
                path=files["path"],
                live=live,
                attack_type=cells.get("attack_type", ""),
                subject=cells.get("subject", ""),
                source=cells.get("source", ""),
                split=cells.get("split", ""),
                landmarks=files.get("landmarks"),
                reference=files.get("reference"),
                columns={name: cell for name, cell in cells.items() if name not in _FIELDS},
                row=table.row_numbers[index],
            )
        )
    return samples


def write_manifest(path: Path, samples: Sequence[Sample]) -> None:
    """Write `samples` to `path`, with paths relative to that file. Optional empty columns are omitted."""
    rows = to_manifest_rows(samples, path.parent)
    used_columns = {"path", "label"} | {name for row in rows for name, cell in row.items() if cell}
    header = [name for name in dict.fromkeys([*_FIELDS, *sorted(used_columns)]) if name in used_columns]
    write_table(path, header, ([row.get(name) for name in header] for row in rows))


def parse_label(text: str) -> bool | None:
    """Parse `text` as live (True), attack (False) or unknown (None), ignoring case and punctuation."""
    return LABELS.get("".join(filter(str.isalnum, text.lower())))


def read_labels(table: Table, *, required: bool = True) -> list[bool | None]:
    """Parse the `label` column of `table`. An empty cell is an error if `required`, and otherwise None."""
    cells = table.get_column("label")
    labels = {cell: parse_label(cell) for cell in dict.fromkeys(cells)}
    for cell, live in labels.items():
        if live is None and (cell or required):
            message = f"the label {cell!r} is unknown." if cell else "the label is empty."
            if cell.lower() in ("0", "1", "+1", "-1", "true", "false"):
                message = f"the label {cell!r} is ambiguous: data sets disagree on which value means live."
            raise table.create_error(cells.index(cell), message, "Write `live` or `attack`.")
    return [labels[cell] for cell in cells]


def read_normalised_columns(table: Table) -> dict[str, list[str]]:
    """Return the columns of `table`, with `attack_type`, `split` and `framing` in canonical spelling."""
    columns = dict(table.columns)
    for name in columns.keys() & _CASE_INSENSITIVE_COLUMNS:
        columns[name] = list(map(str.lower, columns[name]))
    if "split" in columns:
        columns["split"] = _parse_splits(table, columns["split"])
    return columns


def _parse_splits(table: Table, cells: list[str]) -> list[str]:
    """An unknown split is an error, so that a misspelt `train` is never evaluated as test data."""
    for cell in dict.fromkeys(cells):
        if cell and cell not in SPLITS:
            raise table.create_error(
                cells.index(cell),
                f"the split {cell!r} is unknown.",
                "Write `train`, `dev` or `test`. To group by these values, give the column another name.",
            )
    return [SPLITS.get(cell, "") for cell in cells]


def _read_frame_intervals(table: Table) -> list[str]:
    intervals = table.parse_numbers("seconds_per_frame").tolist()
    for index, interval in enumerate(intervals):
        if interval <= 0 or math.isinf(interval):
            raise table.create_error(index, f"seconds_per_frame must be a positive number; got {interval}.")
    return ["" if math.isnan(interval) else str(interval) for interval in intervals]


def _find_file(table: Table, index: int, root: Path, cell: str) -> Path:
    # The exact name has priority. Windows writes backslashes, and macOS normalises Unicode differently.
    posix_path = cell.replace("\\", "/")
    for candidate in (cell, posix_path, normalize("NFC", posix_path), normalize("NFD", posix_path)):
        file = os.path.normpath(root / candidate)
        if os.path.exists(file):  # noqa: PTH110 - Path.exists raises on an overlong name
            return Path(file)
    raise table.create_error(index, f"{cell!r} does not exist.", f"Paths are relative to {root}.")
