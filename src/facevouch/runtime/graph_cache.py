"""A disk cache of runnable ONNX models."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

from facevouch.files import write_atomically
from facevouch.runtime.pretrained_assets import get_cache_directory
from facevouch.runtime.session import ENGINE_VERSION

_CACHE_VERSION = 4  # increment it when the same key would produce a different graph
_MAX_CACHED_MODELS = 12


def get_or_build_graph(key_parts: tuple[object, ...], build_graph: Callable[[], bytes]) -> bytes:
    """Return the model cached for `key_parts`, calling `build_graph` on a miss.

    A file's name contains the hash of its key and of its content, so a corrupt file is a miss.
    """
    directory = get_cache_directory() / "joined"
    key = _compute_short_hash(repr((key_parts, ENGINE_VERSION, _CACHE_VERSION)).encode())
    for path in directory.glob(f"{key}-*.onnx"):
        with suppress(OSError):  # another process may have evicted it
            model = path.read_bytes()
            if path.stem.endswith(_compute_short_hash(model)):
                return model

    model = build_graph()
    with suppress(OSError):  # with a read-only cache, every process rebuilds the model
        write_atomically(directory / f"{key}-{_compute_short_hash(model)}.onnx", model)
        cached_paths = sorted(directory.glob("*.onnx"), key=lambda path: path.stat().st_mtime)
        for stale_path in cached_paths[:-_MAX_CACHED_MODELS]:
            stale_path.unlink()
    return model


def _compute_short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
