"""A person's embedding as it is stored.

Version 1, little-endian: the 8-byte signature, uint16 version, one byte for `masked`, the model's hash as
64 ASCII characters, the vector as float32, and a CRC-32 of all that came before.
"""

import os
import struct
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from facevouch.errors import TemplateError
from facevouch.files import write_private_file
from facevouch.recognition.scoring import EmbeddingScorer

_SIGNATURE = b"\x89FVOUCH\n"
_VERSION = 1
_HEADER = struct.Struct("<8sH?64s")
_CHECKSUM = struct.Struct("<I")
_MAX_BYTES = 1 << 16
_REMEDY = "Enroll the photos again with `facevouch enroll`."


@dataclass(frozen=True, slots=True, eq=False)
class Template:
    """One person's embedding by one model. It is biometric data: store it as you would the photo."""

    vector: np.ndarray = field(repr=False)  # (D,) float32, unit length; kept out of logs
    masked: bool
    model: str  # SHA-256 of the model that made it
    # How that model scores, so that `People.add` needs no verifier. It is not saved.
    scorer: EmbeddingScorer | None = field(default=None, repr=False, kw_only=True)
    # The same face by the verifier's previous recognisers, to compare with their templates. Not saved.
    equivalents: tuple["Template", ...] = field(default=(), repr=False, kw_only=True)

    def __reduce__(self) -> tuple:
        return Template, (self.vector, self.masked, self.model)

    def __post_init__(self) -> None:
        vector = np.array(self.vector, dtype="<f4")
        # A longer vector would raise every score.
        if (
            vector.ndim != 1
            or not np.isfinite(vector).all()
            or abs(np.linalg.norm(vector.astype(float)) - 1) > 1e-3
        ):
            raise TemplateError("The template's vector is not of unit length.", _REMEDY)
        vector.flags.writeable = False
        object.__setattr__(self, "vector", vector)

    def to_bytes(self) -> bytes:
        """Return the template in its stored format."""
        body = _HEADER.pack(_SIGNATURE, _VERSION, self.masked, self.model.encode()) + self.vector.tobytes()
        return body + _CHECKSUM.pack(zlib.crc32(body))

    @classmethod
    def from_bytes(cls, content: bytes | bytearray | memoryview) -> Self:
        """Parse `content`, the result of `to_bytes`."""
        content = bytes(content) if isinstance(content, bytearray | memoryview) else content
        if not is_template(content):
            raise TemplateError("This is not a facevouch template.", "Make one with `facevouch enroll`.")
        body, checksum = content[: -_CHECKSUM.size], content[-_CHECKSUM.size :]
        try:
            _, version, masked, model = _HEADER.unpack_from(body)
            if version > _VERSION:
                raise TemplateError(f"The template is of version {version}.", "Upgrade facevouch to read it.")
            if checksum != _CHECKSUM.pack(zlib.crc32(body)):
                raise ValueError("wrong checksum")
            return cls(np.frombuffer(body[_HEADER.size :], "<f4"), masked, model.rstrip(b"\0").decode())
        except (struct.error, ValueError) as cause:
            raise TemplateError("The template is damaged or cut short.", _REMEDY) from cause

    def save(self, path: str | Path) -> None:
        """Write the template to `path` atomically, readable only by its owner."""
        write_private_file(Path(path), self.to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read the template that `save` wrote to `path`."""
        try:
            with Path(path).open("rb") as file:
                return cls.from_bytes(file.read(_MAX_BYTES))
        except OSError as cause:
            raise TemplateError(f"Cannot read the template {path}: {cause.strerror}.") from cause


def is_template(source: object) -> bool:
    """Return whether `source`, as bytes or as a file's path, begins with a template's signature."""
    if isinstance(source, str | os.PathLike):
        try:
            if not Path(source).is_file():
                return False
            with Path(source).open("rb") as file:
                source = file.read(len(_SIGNATURE))
        except OSError:
            return False  # Opening it as a photo will say why it cannot be read.
    return isinstance(source, bytes) and source.startswith(_SIGNATURE)
