"""Compare the pgvector index with the exact search, for real people among synthetic ones.

    .ci/with-postgresql python benchmarks/people/index.py FACES CACHE PEOPLE

FACES and CACHE are as for accuracy.py. The database at FACEVOUCH_TEST_POSTGRESQL must be empty.
"""

import os
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
from faces import Faces
from population import fill_database, load_real_people

from facevouch import People, Template, Verifier
from facevouch.recognition.gallery import RankedCandidate

NON_MATED_COUNT = 200  # real people who are not enrolled


def run_searches(
    people: People, verifier: Verifier, faces: Faces
) -> tuple[list[RankedCandidate], np.ndarray]:
    """Return the nearest person to each of `faces`, and the duration of each search in milliseconds."""
    results, durations = [], []
    for vector, masked in zip(faces.vectors, faces.masked, strict=True):
        template, start = verifier.embedder.create_template(vector, bool(masked)), time.perf_counter()
        results.append(verifier.find_candidates(template, people, 1)[0])
        durations.append(1000 * (time.perf_counter() - start))
    return results, np.array(durations)


def print_comparison(
    name: str, expected: Sequence[RankedCandidate], actual: Sequence[RankedCandidate], durations: np.ndarray
) -> None:
    """Print how often the index's `actual` results are the exact search's `expected` ones."""
    is_same = np.array(
        [
            (first.person, first.is_match) == (second.person, second.is_match)
            and np.allclose(first[1:3], second[1:3], atol=1e-5)
            for first, second in zip(expected, actual, strict=True)
        ]
    )
    is_match, has_match = (np.array([item.is_match for item in items]) for items in (expected, actual))
    print(
        f"{name}: the same best match for {is_same[is_match].sum()} of {is_match.sum()} searches with one; "
        f"another match for {(has_match & ~is_same).sum()}; "
        f"the same nearest person for {is_same.sum()} of all {len(is_same)}"
    )
    for label, rows in (("with a match", is_match), ("without", ~is_match), ("all", is_match | True)):
        if rows.any():
            median, high = np.percentile(durations[rows], [50, 95])
            print(f"  {label}: median {median:.1f} ms, 95th percentile {high:.1f} ms")


def measure_replica(url: str, probe: Template) -> str:
    """Return the time until a new process has searched `url` for `probe`, and its memory."""
    process, start = psutil.Process(), time.perf_counter()
    verifier = Verifier()
    verifier.load()
    models_seconds, models_rss, start = (
        time.perf_counter() - start,
        process.memory_info().rss,
        time.perf_counter(),
    )
    verifier.search(probe, People(url))
    rss = process.memory_info().rss
    return (
        f"Replica: models {models_seconds:.1f} s, then {time.perf_counter() - start:.2f} s to a result; "
        f"{rss / 1e6:.0f} MB, of which {(rss - models_rss) / 1e6:.0f} MB after the models"
    )


def run_benchmark(data_directory: Path, cache_directory: Path, size: int) -> None:
    """Fill the database with `size` people, build its index, and print the comparison."""
    url, verifier = os.environ["FACEVOUCH_TEST_POSTGRESQL"], Verifier()
    matcher, exact, indexed = (
        verifier.embedder,
        People(url, exact_search=True),
        People(url, exact_search=False),
    )
    references, probes, masked_probes = load_real_people(verifier, data_directory, cache_directory)
    non_mated_rows = np.flatnonzero(~np.isin(references.people, [*probes.people, *masked_probes.people]))
    non_mated_rows = non_mated_rows[:NON_MATED_COUNT]
    enrolled = references.select_rows(np.delete(np.arange(len(references.people)), non_mated_rows))
    fill_database(exact, matcher, {"real": enrolled}, size, references)
    start = time.perf_counter()
    indexed.update_index(matcher)
    print(f"Building the index of {size:,} people: {time.perf_counter() - start:.0f} s")
    with exact.database.read() as connection:
        query = "SELECT sum(pg_total_relation_size(name)) FROM search_indexes"
        print(f"Its size: {int(connection.exec_driver_sql(query).scalar_one()) / 1e6:.0f} MB")
    probe_sets = {
        "Mated": probes,
        "Mated, masked": masked_probes,
        "Non-mated": references.select_rows(non_mated_rows),
    }
    for name, faces in probe_sets.items():
        expected, exact_durations = run_searches(exact, verifier, faces)
        print_comparison(name, expected, *run_searches(indexed, verifier, faces))
        print(f"  exact search: median {np.median(exact_durations):.1f} ms", flush=True)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        print(pool.submit(measure_replica, url, matcher.create_template(probes.vectors[0], False)).result())


if __name__ == "__main__":
    run_benchmark(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
