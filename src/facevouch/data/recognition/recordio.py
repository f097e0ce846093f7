"""MXNet RecordIO, the format in which MS1MV3, CASIA-WebFace and Glint360K are distributed."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from facevouch.errors import DataError

_MAGIC = struct.pack("<I", 0xCED7230A)
_CHUNK_HEADER = struct.Struct("<4sI")  # the magic number; then a 3-bit continuation flag and a 29-bit length
_RECORD_HEADER = struct.Struct("<If16x")  # the count of labels that follow; the label, if that count is 0
_COMPLETE, _FIRST, _MIDDLE, _LAST = range(4)  # continuation flags
_REMEDY = "Copy the .rec and .idx files again."


def list_images(path: Path) -> Iterator[tuple[int, int]]:
    """Yield the identity and byte offset of each image in the `.rec` file `path`, in its `.idx` key order."""
    offsets = _read_index(path.with_suffix(".idx"))
    with path.open("rb") as file:
        for key in sorted(offsets):
            label, image = _read_record(file, offsets[key])
            if not image:  # a metadata record of the indexed layout
                continue
            if not (label.is_integer() and label >= 0):
                raise DataError(f"Record {key} of {path} has the identity {label}.", _REMEDY)
            yield int(label), offsets[key]


def read_image(path: Path, offset: int) -> bytes:
    """Return the encoded image in the `.rec` file `path` at a byte `offset` from `list_images`."""
    with path.open("rb") as file:
        return _read_record(file, offset)[1]


def _read_index(path: Path) -> dict[int, int]:
    try:
        lines = filter(None, map(str.split, path.read_text("utf-8-sig").splitlines()))
        return {int(key): int(offset) for key, offset in lines}
    except OSError as cause:
        raise DataError(f"Cannot read {path}: {cause.strerror}.", _REMEDY) from cause
    except ValueError as cause:
        raise DataError(f"Each line of {path} must hold a key and a byte offset.", _REMEDY) from cause


def _read_record(file: BinaryIO, offset: int) -> tuple[float, bytes]:
    """Return the first label and the encoded image of the record at byte `offset`."""
    try:
        # The writer splits a record at each occurrence of the magic number, which it removes.
        record = _MAGIC.join(_read_chunks(file, offset))
        label_count, label = _RECORD_HEADER.unpack_from(record)
        labels = struct.unpack_from(f"<{label_count}f", record, _RECORD_HEADER.size)
    except (struct.error, ValueError) as cause:
        raise DataError(f"{file.name} is damaged or truncated at byte {offset}.", _REMEDY) from cause
    return labels[0] if labels else label, record[_RECORD_HEADER.size + 4 * label_count :]


def _read_chunks(file: BinaryIO, offset: int) -> Iterator[bytes]:
    file_size = os.fstat(file.fileno()).st_size
    expected_flags = (_COMPLETE, _FIRST)
    while 0 <= offset < file_size:
        file.seek(offset)
        magic, word = _CHUNK_HEADER.unpack(file.read(_CHUNK_HEADER.size))
        flag, length = divmod(word, 1 << 29)
        if magic != _MAGIC or flag not in expected_flags or file.tell() + length > file_size:
            break
        yield file.read(length)
        if flag in (_COMPLETE, _LAST):
            return
        offset, expected_flags = file.tell() + -length % 4, (_MIDDLE, _LAST)
    raise ValueError("invalid chunk header")
