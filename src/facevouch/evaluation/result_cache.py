"""A parallel map whose results are cached on disk, so that an interrupted run can resume."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from facevouch.card import CARD_FILE
from facevouch.concurrency import get_cpu_count, open_thread_pool
from facevouch.errors import DataError
from facevouch.files import compute_fingerprint
from facevouch.progress import track_progress
from facevouch.runtime.model_directory import list_model_files

RESUME_FILE = "resume.sqlite"


class CachedResult(NamedTuple):
    """The result for one item. It is not cached if `fields` has the key "error"."""

    fields: dict[str, Any]  # JSON-serialisable
    vector: np.ndarray = np.empty(0, dtype=np.float32)


def compute_model_fingerprint(directory: Path) -> str:
    """Return a hash of the card and the weights in the model `directory`."""
    return compute_fingerprint(*(directory / name for name in (CARD_FILE, *list_model_files(directory))))


def map_with_cache[Item](
    compute: Callable[[Item], CachedResult],
    get_key: Callable[[Item], str],
    items: Sequence[Item],
    cache_directory: Path | None,
    worker_count: int | None,
    description: str,
) -> Iterator[CachedResult]:
    """Yield the result for each of `items`, in order.

    Args:
        compute: Computes a result that is not cached.
        get_key: Returns an item's cache key.
        items: The inputs.
        cache_directory: Where the cache is stored. With None, it is kept in memory.
        worker_count: The number of threads; by default one for each core.
        description: The label of the progress bar.
    """
    lock = Lock()

    def get_or_compute(item: Item) -> CachedResult:
        key = get_key(item)
        with lock:
            row = database.execute("SELECT facts, vector FROM outcomes WHERE key = ?", [key]).fetchone()
        if row is None:
            fields, vector = compute(item)
            row = json.dumps(fields), vector.astype(np.float32).tobytes()
            if "error" not in fields:  # an unreadable file may be readable in the next run
                with lock:
                    database.execute("REPLACE INTO outcomes VALUES (?, ?, ?)", [key, *row])
        return CachedResult(json.loads(row[0]), np.frombuffer(row[1], dtype=np.float32))

    if cache_directory:
        cache_directory.mkdir(parents=True, exist_ok=True)
    file = cache_directory / RESUME_FILE if cache_directory else ":memory:"
    try:
        with closing(sqlite3.connect(file, isolation_level=None, check_same_thread=False)) as database:
            database.execute("PRAGMA synchronous = OFF")  # safe if the process dies, and much faster
            database.execute("CREATE TABLE IF NOT EXISTS outcomes (key PRIMARY KEY, facts, vector)")
            with open_thread_pool(worker_count or get_cpu_count()) as pool:
                yield from track_progress(pool.map(get_or_compute, items), description, len(items))
    except sqlite3.Error as cause:
        raise DataError(f"Cannot use {file}: {cause}.", "Delete it to start again.") from cause
