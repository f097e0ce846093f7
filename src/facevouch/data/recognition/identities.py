"""Listing the photos of a recognition data set: a directory for each person, a manifest, or RecordIO."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from facevouch.data.recognition import recordio
from facevouch.data.table import Table, read_table
from facevouch.errors import DataError
from facevouch.media.image import IMAGE_SUFFIXES

type Split = Literal["", "train", "dev", "test"]

_SPLITS: dict[str, Split] = {"": "", "train": "train", "dev": "dev", "test": "test"}
_BOOLEANS = {"": False, "false": False, "no": False, "0": False, "true": True, "yes": True, "1": True}


@dataclass(frozen=True, slots=True)
class Photo:
    """One photo of a named person. Only a manifest sets `source`, `split` and `masked`."""

    identity: str
    path: Path
    offset: int | None = None  # of its record in bytes, if `path` is a RecordIO file
    source: str = ""  # the population or camera that the person belongs to
    split: Split = ""
    masked: bool = False  # whether the person wears a real mask

    def __str__(self) -> str:
        return str(self.path) if self.offset is None else f"{self.path} at byte {self.offset}"

    def get_media(self) -> Path | bytes:
        """Return the image's file, or its encoded bytes."""
        return self.path if self.offset is None else recordio.read_image(self.path, self.offset)


def list_photos(root: Path) -> list[Photo]:
    """List `root`: a manifest, a `.rec` file, or a directory of `train.rec` or of `NAME/**/PHOTO`."""
    if root.is_file() and root.suffix.lower() != ".rec":
        return _read_manifest(root)
    records = root if root.suffix.lower() == ".rec" else root / "train.rec"
    if records.is_file():
        photos = [Photo(str(label), records, offset) for label, offset in recordio.list_images(records)]
    else:
        photos = [
            Photo(person.name, path)
            for person in sorted(root.glob("[!.]*/"))
            for path in sorted(person.rglob("[!.]*"))
            if path.suffix.lower() in IMAGE_SUFFIXES
        ]
    if not photos:
        raise DataError(
            f"{root} holds no photos of named people.",
            "Pass a directory with one directory of photos for each person, a CSV with `path` and `subject`, "
            "or a directory with train.rec and train.idx.",
        )
    return photos


def _read_manifest(manifest: Path) -> list[Photo]:
    table = read_table(manifest, required=("path", "subject"))
    splits, masked = _parse_choices(table, "split", _SPLITS), _parse_choices(table, "masked", _BOOLEANS)
    rows = zip(
        table.get_column("subject"),
        table.get_column("path"),
        table.get_column("source"),
        splits,
        masked,
        strict=True,
    )
    photos: list[Photo] = []
    first_photos: dict[str, Photo] = {}
    for index, (subject, path, source, split, is_masked) in enumerate(rows):
        if not subject or not path:
            raise table.create_error(index, "path and subject must not be empty.")
        file = manifest.parent / path.replace("\\", "/")
        photo = Photo(subject, file, source=source, split=split, masked=is_masked)
        first = first_photos.setdefault(subject, photo)
        if (first.source, first.split) != (source, split):
            raise table.create_error(
                index,
                f"subject {subject!r} has another source or split in an earlier row.",
                "Give each person one source and one split, and different people different subjects.",
            )
        photos.append(photo)
    return photos


def _parse_choices[Value](table: Table, column: str, choices: dict[str, Value]) -> list[Value]:
    cells = [cell.lower() for cell in table.get_column(column)]
    for index, cell in enumerate(cells):
        if cell not in choices:
            expected = ", ".join(filter(None, choices))
            raise table.create_error(index, f"{column} must be empty or one of {expected}; got {cell!r}.")
    return [choices[cell] for cell in cells]
