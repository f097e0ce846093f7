"""Time reports on synthetic inputs of the largest sizes in use: `python benchmarks/reports.py`."""

import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from facevouch.data.recognition.pairs.ijb import read_ijb
from facevouch.data.table import write_table
from facevouch.evaluation.recognition.matching import score_pairs
from facevouch.evaluation.recognition.summary import summarise_pairs
from facevouch.recognition.cohort_normalisation import NormalisedEmbeddings

SCORE_COUNT = 1_000_000
GALLERY_SIZE, PROBE_COUNT, DIMENSION = (
    2_000,
    5_000,
    512,
)  # every probe against every gallery template, as in IJB-C


@contextmanager
def measure_time(name: str, who: int = resource.RUSAGE_SELF) -> Iterator[None]:
    start, before = time.perf_counter(), resource.getrusage(who)
    yield
    after = resource.getrusage(who)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    wall, peak = time.perf_counter() - start, after.ru_maxrss / 2**20
    print(f"{name:<44} {wall:5.1f} s, {cpu:5.1f} s of CPU, peak {peak:.2f} GB")


def write_scores(path: Path, count: int, rng: np.random.Generator) -> None:
    type_indices, subjects = rng.integers(4, size=count), rng.integers(20_000, size=count)
    scores = rng.normal(3 * (type_indices == 0))
    names = ("", "print", "replay", "mask")
    rows = (
        (
            f"{path.stem}/{row}.mp4",
            "attack" if type_index else "live",
            score,
            names[type_index],
            subject,
            subject % 8,
        )
        for row, (type_index, subject, score) in enumerate(zip(type_indices, subjects, scores, strict=True))
    )
    write_table(path, ("path", "label", "score", "attack_type", "subject", "camera"), rows)


def time_scores(directory: Path, rng: np.random.Generator) -> None:
    write_scores(directory / "test.csv", SCORE_COUNT, rng)
    write_scores(directory / "dev.csv", SCORE_COUNT // 10, rng)
    command = [Path(sys.executable).with_name("facevouch"), "report", "test.csv", "--dev", "dev.csv"]
    with measure_time(f"report --out, {SCORE_COUNT:,} scores", resource.RUSAGE_CHILDREN):
        subprocess.run([*command, "--out", "out"], cwd=directory, check=True, capture_output=True)


def time_pairs(directory: Path, rng: np.random.Generator) -> None:
    people = np.concatenate([np.arange(GALLERY_SIZE), rng.integers(GALLERY_SIZE, size=PROBE_COUNT)])
    vectors = rng.normal(size=(GALLERY_SIZE, DIMENSION))[people] + rng.normal(0, 2, (len(people), DIMENSION))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    templates = range(len(people))
    (directory / "face_tid_mid.txt").write_text(
        "".join(f"{index}.jpg {index} {index}\n" for index in templates)
    )
    (directory / "name_5pts_score.txt").write_text(
        "".join(f"{index}.jpg{' 1' * 11}\n" for index in templates)
    )
    probes = list(enumerate(people.tolist()))[GALLERY_SIZE:]
    with (directory / "template_pair_label.txt").open("w") as file:
        for person in range(GALLERY_SIZE):
            file.writelines(f"{person} {probe} {person == subject:d}\n" for probe, subject in probes)

    with measure_time(f"read {GALLERY_SIZE * PROBE_COUNT:,} pairs"):
        pairs = read_ijb(directory / "template_pair_label.txt", directory)
    with measure_time(f"score them, {DIMENSION} dimensions"):
        offsets = np.zeros(len(vectors), np.float32)
        scores = score_pairs(NormalisedEmbeddings(vectors, offsets), pairs.indices)
    with measure_time("metrics and intervals, also by masks worn"):
        summarise_pairs(pairs, scores, rng.random(len(people)) < 0.3, (0.14, 0.14, 0.15))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        time_scores(Path(temporary_directory), np.random.default_rng(0))
        time_pairs(Path(temporary_directory), np.random.default_rng(0))
