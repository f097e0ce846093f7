import pytest

from facevouch.errors import DataError, TrainingError
from facevouch.training.engine.loop import CHECKPOINT_FILE
from facevouch.training.engine.recipe import Recipe, load_recipe
from facevouch.training.engine.run_directory import is_finished, open_run
from tests.training.engine.toy_task import create_schedule


def create_recipe(**overrides):
    return Recipe(task="toy", name="toy", schedule=create_schedule(**overrides))


@pytest.fixture
def unfinished_run(tmp_path):
    def run_until_interrupted():
        with open_run(tmp_path, create_recipe(), ["a"]) as work_directory:
            (work_directory / CHECKPOINT_FILE).touch()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_until_interrupted()
    return tmp_path


def test_run_resumes_from_saved_recipe_with_different_hardware(unfinished_run):
    saved_recipe = load_recipe(
        Recipe, unfinished_run / "run" / "recipe.yaml", ["schedule.hardware.workers=3"]
    )

    with open_run(unfinished_run, saved_recipe, ["a"]):
        assert not is_finished(unfinished_run, create_recipe(), ["a"])

    assert is_finished(unfinished_run, create_recipe(), ["a"])
    assert not is_finished(unfinished_run, create_recipe(), ["b"])


@pytest.mark.parametrize(
    ("recipe", "sample_keys"), [(create_recipe(learning_rate=1), ["a"]), (create_recipe(), ["a", "b"])]
)
def test_open_run_rejects_different_recipe_or_data(unfinished_run, recipe, sample_keys):
    with (
        pytest.raises(TrainingError, match="another recipe or other data"),
        open_run(unfinished_run, recipe, sample_keys),
    ):
        pass


def test_open_run_rejects_non_empty_directory(tmp_path):
    (tmp_path / "card.json").write_text("mine")

    with pytest.raises(DataError, match="not an empty"), open_run(tmp_path, create_recipe(), []):
        pass

    assert [file.name for file in tmp_path.iterdir()] == ["card.json"]
