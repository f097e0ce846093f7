"""Time searches in a gallery of random templates, against `compare` on two photos.

    python benchmarks/people/speed.py PEOPLE [DATABASE]

DATABASE must be empty, and is a temporary SQLite file by default. A million people need 3 GB of disk.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from PIL import Image

from facevouch import People, Template, Verifier, demo
from facevouch.progress import track_progress
from facevouch.storage.importer import Importer
from facevouch.storage.person import Person

BATCH_SIZE, RUN_COUNT = 5000, 21


def generate_templates(verifier: Verifier, count: int, seed: int) -> list[Template]:
    """Return `count` random templates of `verifier`'s recogniser, generated from `seed`."""
    vectors = np.random.default_rng(seed).normal(size=(count, 512)).astype("f4")
    return [verifier.embedder.create_template(vector / np.linalg.norm(vector), False) for vector in vectors]


def fill_database(database: str, count: int) -> None:
    """Enroll `count` random templates into the empty `database`."""
    verifier, people, now = Verifier(), People(database), datetime.now(UTC)
    if len(people):
        sys.exit(f"{people.database.name} is not empty.")
    importer = Importer(people, verifier.embedder)
    starts = range(0, count, BATCH_SIZE)
    for start in track_progress(starts, "Generating people", len(starts)):
        templates = enumerate(generate_templates(verifier, min(BATCH_SIZE, count - start), start), start)
        importer.write_batch(
            [Person(f"user-{index}", now, template.to_bytes()) for index, template in templates]
        )


def measure_ms(operation: Callable[[], object]) -> float:
    """Return the wall-clock time of `operation` in milliseconds."""
    start = time.perf_counter()
    operation()
    return 1000 * (time.perf_counter() - start)


def print_timings(database: str, photo: Path) -> None:
    """Print the load, search and add times of `database`, with `photo` as the probe."""
    verifier, people, process = Verifier(), People(database), psutil.Process()
    template = verifier.enroll(photo)
    initial_rss = process.memory_info().rss
    load_ms = measure_ms(lambda: people.load(verifier.embedder))
    print(f"Loading {len(people):,} people: {load_ms:,.0f} ms")
    print(f"Gallery memory: {(process.memory_info().rss - initial_rss) / 1e6:,.0f} MB")
    if people.database.file:
        print(f"File: {people.database.file.stat().st_size / 1e6:,.0f} MB")
    operations = {
        "compare, two photos": lambda: verifier.compare(photo, photo),
        "search, a photo": lambda: verifier.search(photo, people),
        "search, a template": lambda: verifier.search(template, people),
    }
    for name, operation in operations.items():
        print(f"{name}: {median(measure_ms(operation) for _ in range(RUN_COUNT)):.1f} ms")

    replica, add_times, search_times, matches = People(database), [], [], []
    replica.load(verifier.embedder)
    for index, probe in enumerate(generate_templates(verifier, RUN_COUNT, seed=1)):
        add_times.append(measure_ms(partial(replica.add, f"new-{index}", probe)))
        search_times.append(measure_ms(lambda probe=probe: matches.extend(verifier.search(probe, people))))
    print(f"add, with its duplicate check: {median(add_times):.1f} ms")
    print(f"next search on a replica: {median(search_times):.1f} ms, {len(matches)} of {RUN_COUNT} matched")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        location = sys.argv[2] if len(sys.argv) > 2 else f"{temporary_directory}/people.db"
        with ProcessPoolExecutor(1) as subprocess_pool:  # so that its memory is not measured
            subprocess_pool.submit(fill_database, location, int(sys.argv[1])).result()
        Image.fromarray(demo.load_portrait()).save(portrait := Path(temporary_directory, "portrait.jpg"))
        print_timings(location, portrait)
