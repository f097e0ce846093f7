"""Measure `people duplicates` on real people who are enrolled twice, among synthetic people.

    python benchmarks/people/duplicates.py FACES CACHE PEOPLE [THRESHOLD]

FACES and CACHE are as for accuracy.py. Each duplicate is another photo of a person from LFW DevTest.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from population import fill_database, load_real_people

from facevouch import People, Verifier

PLANTED_COUNT = 500
REPORTED_THRESHOLDS = np.arange(0.3, 0.7, 0.05).round(2)


def run_benchmark(
    people: People, data_directory: Path, cache_directory: Path, size: int, threshold: float | None
) -> None:
    """Fill `people` with `size` people, and print what `find_duplicates` finds at `threshold`."""
    verifier = Verifier()
    matcher = verifier.embedder
    references, probes, _ = load_real_people(verifier, data_directory, cache_directory)
    copies = probes.select_rows(np.unique(probes.people, return_index=True)[1][:PLANTED_COUNT])
    originals = references.select_rows(np.isin(references.people, copies.people))
    fill_database(people, matcher, {"real": references, "copy": copies}, size, references)
    search_threshold = people.compute_statistics(matcher).search_thresholds[0]
    people.close()
    start = time.perf_counter()
    pairs = people.find_duplicates(matcher, threshold=threshold)
    seconds = time.perf_counter() - start
    print(f"{size:,} people, {len(copies.people)} planted: {len(pairs):,} pairs in {seconds:.0f} s")

    planted_scores = matcher.score_vectors(originals.vectors, copies.vectors).diagonal()
    scores = np.array([pair.score for pair in pairs])
    is_planted = np.array([pair.first.partition("/")[2] == pair.second.partition("/")[2] for pair in pairs])
    print(f"The search threshold is {search_threshold:.3f}.")
    print("Threshold | Planted pairs that reach it | Found | Other pairs listed")
    for value in sorted({scores.min(), search_threshold, *REPORTED_THRESHOLDS}):
        if value >= scores.min():
            is_listed = scores >= value
            counts = planted_scores >= value, is_listed & is_planted, is_listed & ~is_planted
            print(f"{value:.3f} |", " | ".join(f"{count.sum():,}" for count in counts))


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        run_benchmark(
            People(Path(directory, "people.db")),
            Path(sys.argv[1]),
            Path(sys.argv[2]),
            int(sys.argv[3]),
            float(sys.argv[4]) if len(sys.argv) > 4 else None,
        )
