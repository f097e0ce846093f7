"""Benchmark of data set operations at two sizes: python benchmarks/data_sets.py MANIFEST

Times import, face extraction, `evaluate` and training clip sampling, on the real clips in MANIFEST.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2

from facevouch import Verifier
from facevouch.data.liveness.crops import cache_crops
from facevouch.data.liveness.manifest import read_manifest, write_manifest
from facevouch.training.engine.recipe import load_recipe
from facevouch.training.liveness.clips import RecipeClipSampler
from facevouch.training.liveness.finetune import LivenessRecipe

COMMAND = Path(sys.executable).with_name("facevouch")
CLIP_COUNT = 100


@contextmanager
def measure_time(name: str, count: int) -> Iterator[None]:
    start = time.perf_counter()
    yield
    elapsed = time.perf_counter() - start
    print(json.dumps({"name": name, "count": count, "s": round(elapsed, 2)}), flush=True)


def run_command(*arguments: str | Path) -> None:
    subprocess.run([COMMAND, *arguments], check=True, capture_output=True)


def time_import(directory: Path, count: int) -> None:
    """Time the import of `count` files under `directory`. They are empty, since import opens none."""
    for index in range(count):
        file = directory / "clips" / ("live", "attack")[index % 2] / f"person{index // 100}" / f"{index}.mp4"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    with measure_time("data import", count):
        run_command("data", "import", "folders", directory / "clips", "--out", directory / "clips.csv")
    with measure_time("reading that manifest", count):
        read_manifest(directory / "clips.csv")


def main(manifest: Path, temporary_directory: Path) -> None:
    for count in (100, 100_000):
        time_import(temporary_directory / f"import-{count}", count)
    clips = [sample for sample in read_manifest(manifest) if sample.columns["kind"] != "image"]
    clips = [sample for sample in clips if sample.columns["framing"] == "full"]
    for count in (10, 200):
        subset, subset_manifest = clips[:: len(clips) // count][:count], temporary_directory / f"{count}.csv"
        write_manifest(subset_manifest, subset)
        for name in ("evaluate", "evaluate again, from resume.sqlite"):
            with measure_time(name, count):
                run_command("evaluate", subset_manifest, "--out", temporary_directory / f"report-{count}")
    verifier = Verifier()
    verifier.load()
    with measure_time("warm check of each sample", len(subset)):
        for sample in subset:
            verifier.check(sample.path)
    recipe = load_recipe(LivenessRecipe, "paper_finetune")
    with measure_time("face extraction", len(subset)):
        cached = cache_crops(subset, temporary_directory / "crops", recipe.input)
    sampler = RecipeClipSampler(recipe, cached)
    cv2.setNumThreads(1)  # as in a loader process
    with measure_time("sampling paper-size clips on one core", CLIP_COUNT):
        for index in range(CLIP_COUNT):
            sampler.draw(index)


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), Path(directory))
