"""Fit a trained recogniser's cohort and thresholds again, in place.

python benchmarks/recognition/recalibrate.py MODEL FACE_CACHE [KEY=VALUE ...]
"""

import sys
from pathlib import Path

from facevouch.data.recognition.crops import FaceCache
from facevouch.recognition.embedder import Embedder
from facevouch.training.engine.recipe import load_recipe
from facevouch.training.recognition.run import RecognitionRecipe, calibrate_model


def recalibrate_model(directory: Path, cache: FaceCache, overrides: list[str]) -> None:
    embedder = Embedder.open(directory)
    recipe = load_recipe(RecognitionRecipe, Path(__file__).with_name("shipped.yaml"), overrides)
    calibrate_model(embedder, recipe, cache, directory)


if __name__ == "__main__":
    recalibrate_model(Path(sys.argv[1]), FaceCache(Path(sys.argv[2])), sys.argv[3:])
