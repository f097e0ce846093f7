"""Train each variant that the MFSA paper compares, on one budget.

python benchmarks/recognition/ablation.py RECIPE DATA OUT [KEY=VALUE ...]

`measure.py FACES OUT/*` then prints the table.
"""

import sys
from pathlib import Path

from facevouch.data.recognition.crops import cache_faces
from facevouch.training.engine.recipe import load_recipe
from facevouch.training.recognition.run import RecognitionRecipe, train_recognition

NO_ATTENTION = "architecture={attention: null, cal: false}"


def list_variants(weight: float) -> dict[str, list[str]]:
    """Return each variant's overrides. Its extra loss has the recipe's `weight` for the mask-usage loss."""
    adversary = f"losses.adversarial={weight}"
    return {
        "1-baseline": [NO_ATTENTION, "augmentation.mask_probability=0"],
        "2-ma": [NO_ATTENTION],
        "3-ma-adv": [NO_ATTENTION, adversary],
        "4-cbam-cal": ["architecture.attention=cbam"],
        "5-cbam-cal-adv": ["architecture.attention=cbam", adversary],
        "6-softmax-cal": ["architecture.attention=channel_softmax"],
        "7-mfsa-cal": [],
        "8-mfsa-cal-regions": [f"losses.regions={weight}"],
    }


def train_all(recipe: str, data: str, output_directory: str, *overrides: str) -> None:
    faces = cache_faces(Path(data), Path(output_directory, ".faces")).directory
    for name, changes in list_variants(load_recipe(RecognitionRecipe, recipe, overrides).losses.mask).items():
        variant = load_recipe(RecognitionRecipe, recipe, [*overrides, *changes, f"name={name}"])
        train_recognition(variant, faces, Path(output_directory, name))


if __name__ == "__main__":
    train_all(*sys.argv[1:])
