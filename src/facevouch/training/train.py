"""Running a recipe of any task."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from facevouch.errors import RecipeError
from facevouch.training.engine.recipe import Recipe, load_recipe, read_settings
from facevouch.training.liveness.finetune import LivenessRecipe
from facevouch.training.liveness.motion import MotionRecipe, train_motion
from facevouch.training.liveness.pretrain import PretrainRecipe, pretrain_streams
from facevouch.training.liveness.run import train_liveness
from facevouch.training.liveness.texture import TextureRecipe, distil_texture
from facevouch.training.recognition.run import RecognitionRecipe, train_recognition

TASKS: dict[str, tuple[type[Recipe], Callable[[Any, Path, Path], None]]] = {
    "liveness": (LivenessRecipe, train_liveness),
    "motion": (MotionRecipe, train_motion),
    "pretrain": (PretrainRecipe, pretrain_streams),
    "recognition": (RecognitionRecipe, train_recognition),
    "texture": (TextureRecipe, distil_texture),
}


def run_recipe(
    recipe: str | Path, data_path: Path, output_directory: Path, overrides: Sequence[str] = ()
) -> None:
    """Train the model that `recipe` describes, or resume the unfinished run in `output_directory`.

    Args:
        recipe: A YAML file, or the name of a built-in recipe.
        data_path: A manifest; for recognition, identity directories or RecordIO.
        output_directory: The model directory to write.
        overrides: Settings in the form `dotted.key=value`.
    """
    task = str(read_settings(recipe, overrides).get("task"))
    if task not in TASKS:
        raise RecipeError(f"The recipe {recipe} names no known task.", f"Set `task` to {' or '.join(TASKS)}.")
    recipe_class, train_model = TASKS[task]
    train_model(load_recipe(recipe_class, recipe, overrides), data_path, output_directory)
