"""Recipes: a YAML file, the one that it extends, and `--set` overrides, as validated settings."""

from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from facevouch.base_config import BaseConfig, format_validation_error
from facevouch.errors import RecipeError
from facevouch.training.engine.schedule import Schedule

BUILT_IN_DIRECTORY = Path(__file__).parents[2] / "recipes"


class Recipe(BaseConfig):
    """The settings common to all tasks. `name`, `training_data` and `terms` are copied to the model card."""

    task: str
    name: str
    training_data: str = ""
    terms: str = ""
    schedule: Schedule


def load_recipe[RecipeType: Recipe](
    recipe_class: type[RecipeType], recipe: str | Path, overrides: Iterable[str] = ()
) -> RecipeType:
    """Read `recipe` and `overrides` as `read_settings` does, and validate them as a `recipe_class`."""
    try:
        return recipe_class.model_validate(read_settings(recipe, overrides))
    except ValidationError as cause:
        raise RecipeError(f"The recipe {recipe} is not valid: {format_validation_error(cause)}.") from cause


def read_settings(recipe: str | Path, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """Return the unvalidated settings of `recipe`, a YAML file or the name of a built-in recipe.

    Each of `overrides` has the form `dotted.key=value`, and takes precedence over the file.
    """
    settings = _read_recipe_file(_find_recipe(recipe, Path()), ())
    return reduce(_merge_settings, map(_parse_override, overrides), settings)


def _find_recipe(recipe: str | Path, directory: Path) -> Path:
    for path in (directory / recipe, BUILT_IN_DIRECTORY / f"{recipe}.yaml"):
        if path.is_file():
            return path.resolve()
    names = ", ".join(sorted(path.stem for path in BUILT_IN_DIRECTORY.glob("*.yaml")))
    raise RecipeError(f"There is no recipe {recipe}.", f"Name a YAML file or one of: {names}.")


def _read_recipe_file(path: Path, descendants: tuple[Path, ...]) -> dict[str, Any]:
    if path in descendants:
        raise RecipeError(f"The recipe {path} extends itself.")
    settings = _parse_yaml(path.read_bytes(), f"The recipe {path}")
    if not isinstance(settings, dict):
        raise RecipeError(f"The recipe {path} must hold `key: value` settings.")
    if "extends" not in settings:
        return settings
    parent = _find_recipe(str(settings.pop("extends")), path.parent)
    return _merge_settings(_read_recipe_file(parent, (*descendants, path)), settings)


def _parse_override(override: str) -> dict[str, Any]:
    keys, equals, value = override.partition("=")
    if not keys or not equals:
        raise RecipeError(f"Cannot read --set {override}.", "Write it as in --set schedule.steps=1000.")
    setting = _parse_yaml(value, f"The value in --set {override}")
    for key in reversed(keys.split(".")):
        setting = {key.strip(): setting}
    return setting


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects duplicate keys. PyYAML would silently drop the first of two `schedule:` blocks."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in names[:index]:
                raise yaml.MarkedYAMLError(f"{key.value!r} is given twice", key.start_mark)
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except (yaml.YAMLError, ValueError) as cause:
        raise RecipeError(f"{origin} is not valid YAML: {' '.join(str(cause).split())}.") from cause


def _merge_settings(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merge_settings(base.get(key), value) for key, value in changes.items()}
