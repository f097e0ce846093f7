import pytest

from facevouch.errors import RecipeError
from facevouch.training.engine.recipe import BUILT_IN_DIRECTORY, load_recipe, read_settings
from facevouch.training.liveness.finetune import LivenessRecipe
from facevouch.training.liveness.pretrain import PretrainRecipe
from facevouch.training.train import TASKS


@pytest.mark.parametrize("name", sorted(file.stem for file in BUILT_IN_DIRECTORY.glob("*.yaml")))
def test_every_built_in_recipe_is_valid(name):
    recipe_class, _ = TASKS[read_settings(name)["task"]]

    assert load_recipe(recipe_class, name).name


def test_paper_recipes_match_tables_ii_and_iii():
    pretraining, fine_tuning = (
        load_recipe(PretrainRecipe, "paper_pretrain"),
        load_recipe(LivenessRecipe, "paper_finetune"),
    )

    def get_table_row(schedule):
        return (
            schedule.learning_rate,
            schedule.weight_decay,
            schedule.betas,
            schedule.batch_size,
            schedule.warmup,
            schedule.steps,
        )

    assert get_table_row(pretraining.schedule) == (5e-4, 0.05, (0.9, 0.95), 4, 4000, 60000)
    assert get_table_row(fine_tuning.schedule) == (1e-4, 0.05, (0.9, 0.999), 2, 500, 20000)
    assert (pretraining.schedule.seed, pretraining.hidden) == (666, 0.9)
    assert (fine_tuning.label_smoothing, fine_tuning.schedule.layer_decay) == (0.1, 0.75)
    assert (fine_tuning.architecture.dropout, fine_tuning.architecture.drop_path) == (0.05, 0.05)


def test_precedence_is_overrides_then_file_then_parent(tmp_path):
    (tmp_path / "base.yaml").write_text("extends: tiny_liveness\nschedule: {steps: 7, seed: 1}")
    (tmp_path / "custom.yaml").write_text("extends: base.yaml\nschedule: {seed: 2, warmup: 3}", "utf-8-sig")

    schedule = load_recipe(
        LivenessRecipe, tmp_path / "custom.yaml", ["schedule.warmup=4", "schedule.power=1e-3"]
    ).schedule

    assert (schedule.batch_size, schedule.steps, schedule.seed, schedule.warmup, schedule.power) == (
        8,
        7,
        2,
        4,
        1e-3,
    )


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        ("extends: tiny_liveness", "schedule.stpes=3", "schedule.stpes: Extra inputs"),
        ("extends: tiny_liveness", "schedule.steps", "Cannot read --set"),
        ("extends: tiny_liveness", "input.size=64", "input.size is 64 but architecture.size is 32"),
        ("extends: tiny_liveness", "name=[", "not valid YAML"),
        ("extends: missing", "name=x", "no recipe missing.*paper_finetune"),
        ("extends: custom.yaml", "name=x", "extends itself"),
        ("", "name=x", "must hold"),
        ("schedule: {steps: 1}\nschedule: {seed: 1}", "name=x", "'schedule' is given twice.*line 2"),
        ("name: !!python/name:os.getcwd", "name=x", "not valid YAML"),
    ],
)
def test_invalid_recipe_error_names_the_cause(tmp_path, text, override, message):
    (tmp_path / "custom.yaml").write_text(text)

    with pytest.raises(RecipeError, match=message):
        load_recipe(LivenessRecipe, tmp_path / "custom.yaml", [override])
