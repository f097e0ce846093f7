"""InsightFace's `.bin`: a pickle of 2N encoded crops and N labels, read without calling its globals."""

import io
import pickle
import pickletools
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from facevouch.data.recognition.pairs.pairs import BENCHMARK_FOLD_COUNT, Pairs, assign_consecutive_folds
from facevouch.errors import DataError

# The globals in pickles of bytes and of NumPy arrays, with the index of the argument that holds the bytes.
_ALLOWED_GLOBALS = {
    ("_codecs", "encode"): 0,
    ("builtins", "bytearray"): 0,
    ("__builtin__", "bytearray"): 0,
    ("numpy", "dtype"): -1,
    ("numpy", "ndarray"): -1,
    ("numpy.core.multiarray", "_reconstruct"): -1,
    ("numpy.core.multiarray", "scalar"): -1,
    ("numpy.core.numeric", "_frombuffer"): 0,
}


def read_bin(path: Path) -> Pairs:
    """Read the file at `path`. Pair i is images 2i and 2i + 1, and the folds are ten consecutive ranges."""
    try:
        content = path.read_bytes()
        _check_opcodes(content)
        images, labels = _RestrictedUnpickler(io.BytesIO(content), encoding="bytes").load()
        photos = [_extract_bytes(image) for image in images]
        is_mated = _parse_labels(labels, len(photos) // 2)
        if len(photos) != 2 * len(is_mated):
            raise ValueError(f"it has {len(photos)} images for {len(is_mated)} pairs")
    except OSError as cause:
        raise DataError(f"Cannot read {path}: {cause.strerror}.") from cause
    except Exception as cause:  # unpickling can raise almost any exception type
        raise DataError(f"{path} is not an InsightFace verification file: {str(cause)[:200]}.") from cause
    folds = assign_consecutive_folds(len(is_mated)) if len(is_mated) >= BENCHMARK_FOLD_COUNT else None
    return Pairs(photos, np.arange(len(photos)).reshape(-1, 2), is_mated, folds, aligned=True)


class _GlobalStub:
    """Stores the bytes passed to an allowed global. NumPy's constructors are unsafe on untrusted input."""

    def __init__(self, content_index: int, *arguments: object) -> None:
        self.content = arguments[content_index]

    def __setstate__(self, state: tuple[object, ...]) -> None:
        self.content = state[-1]


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        content_index = _ALLOWED_GLOBALS.get((module.replace("._core.", ".core."), name))
        if content_index is None:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not allowed")
        return partial(_GlobalStub, content_index)


def _check_opcodes(content: bytes) -> None:
    """Reject what could exhaust resources: a length past the file's end, a large memo index, or hashing."""
    for index, (opcode, argument, _) in enumerate(pickletools.genops(content)):
        if "DICT" in opcode.name or "SET" in opcode.name:
            raise pickle.UnpicklingError("it contains a dictionary or a set")
        if opcode.name.endswith("PUT") and int(argument or 0) > index:
            raise pickle.UnpicklingError(f"its memo index {argument} is out of order")


def _extract_bytes(value: object) -> bytes:
    if isinstance(value, _GlobalStub):
        return _extract_bytes(value.content)
    if isinstance(value, str):
        return value.encode("latin-1")
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    raise ValueError(f"expected bytes, got {type(value).__name__}")


def _parse_labels(labels: Any, pair_count: int) -> np.ndarray:
    """Convert `labels`, one pickled array or a list of Python or NumPy booleans, to (P,) bool."""
    if isinstance(labels, _GlobalStub):
        return np.frombuffer(_extract_bytes(labels), dtype=np.uint8).reshape(pair_count, -1).max(axis=1) > 0
    values = [label > 0 if isinstance(label, int) else any(_extract_bytes(label)) for label in labels]
    return np.array(values, bool)
