"""A disk cache of expensive samples, generated in parallel and in shards so that a run can resume."""

from collections.abc import Callable

import numpy as np

from facevouch.concurrency import map_parallel
from facevouch.files import stage_path
from facevouch.progress import track_progress
from facevouch.runtime.pretrained_assets import get_cache_directory

Arrays = dict[str, np.ndarray]
SampleGenerator = Callable[[int], Arrays]  # maps an index to a sample; all samples have equal keys and shapes

_SHARD_SIZE = 100


def load_or_generate_samples(
    key: str, count: int, create_generator: Callable[[], SampleGenerator], description: str
) -> list[Arrays]:
    """Return the first `count` samples, generating those that are not cached.

    Args:
        key: A fingerprint of everything that the samples depend on.
        count: The number of samples.
        create_generator: Called once per missing shard, in the thread that generates it.
        description: The progress label.
    """
    directory = get_cache_directory() / "crops" / f"draws-{key}"

    def load_shard(start: int) -> list[Arrays]:
        indices = range(start, min(start + _SHARD_SIZE, count))
        path = directory / f"{indices.start}-{indices.stop}.npz"
        if not path.exists():
            generated = list(map(create_generator(), indices))
            columns = {name: [entry[name] for entry in generated] for name in generated[0]}
            with stage_path(path) as temporary_path:
                np.savez(temporary_path, allow_pickle=False, **columns)
        with np.load(path) as stored:
            arrays = dict(stored)
        return [{name: values[row] for name, values in arrays.items()} for row in range(len(indices))]

    starts = range(0, count, _SHARD_SIZE)
    shards = track_progress(map_parallel(load_shard, starts), f"{description}, in hundreds", len(starts))
    return [entry for entries in shards for entry in entries]
