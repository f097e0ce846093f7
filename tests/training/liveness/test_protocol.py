import csv
import json

import numpy as np
import pytest
import yaml
from sklearn.metrics import roc_auc_score

from facevouch.evaluation.liveness.scores import read_scores
from facevouch.training.liveness import protocol
from tests.data.liveness import minimal_datasets
from tests.training.commands import QUICK_TRAINING_OPTIONS, SHORT_SCHEDULE, run_cli


@pytest.fixture(scope="module")
def data_sets(tmp_path_factory):
    return minimal_datasets.create_manifests(minimal_datasets.SUBJECTS, tmp_path_factory.mktemp("data sets"))


def run_command(name, manifests, output_directory, *options):
    return run_cli(
        "protocol",
        name,
        *manifests,
        "--out",
        output_directory,
        "--recipe=tiny_liveness",
        *QUICK_TRAINING_OPTIONS,
        *options,
    )


def run_and_read_table(name, manifests, output_directory, *options):
    result = run_command(name, manifests, output_directory, *options)
    assert result.exit_code == 0, result.output
    rows = list(csv.DictReader((output_directory / "table.csv").read_text().splitlines()))
    assert all(row["run"] in result.stdout and row["unscored"] == "0" for row in rows)
    return rows


def read_recipes(output_directory):
    return {
        file.parts[-3]: yaml.safe_load(file.read_text())
        for file in output_directory.glob("*/*/run/recipe.yaml")
    }


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("ocim", ["O&C&I to M", "O&M&I to C", "O&C&M to I", "I&C&M to O"]),
        ("scw", ["CS to W", "SW to C", "CW to S"] * 2),
        ("limited_source", ["M&I to C", "M&I to O"]),
        ("masks", ["O&C&I to 3DM", "O&C&I to HKM"]),
    ],
)
def test_each_protocol_runs_to_its_table(data_sets, tmp_path, name, runs):
    assert [row["run"] for row in run_and_read_table(name, data_sets, tmp_path)] == runs


def test_components_are_enabled_cumulatively_after_shared_pre_training(data_sets, tmp_path):
    rows = run_and_read_table(
        "components", data_sets, tmp_path, "--pretrain=tiny_pretrain", f"--set=pretrain.{SHORT_SCHEDULE}"
    )

    recipes_by_variant = read_recipes(tmp_path)
    assert recipes_by_variant.pop("pretrained")["task"] == "pretrain"
    assert [
        (
            recipe["architecture"]["landmarks"],
            recipe["architecture"]["guidance"],
            recipe["photometric"]["weight"] > 0,
        )
        for _, recipe in sorted(recipes_by_variant.items())
    ] == [(False, False, False), (True, False, False), (True, True, False), (True, True, True)]
    assert {recipe["start_from"] for recipe in recipes_by_variant.values()} == {
        str(tmp_path / "1-o-c-i-to-m" / "pretrained")
    }
    assert [row["run"] for row in rows] == ["O&C&I to M"] * 4


def test_each_form_of_attention_is_trained(data_sets, tmp_path):
    rows = run_and_read_table("attention", data_sets, tmp_path)

    forms = {
        card.parent.name: json.loads(card.read_text())["architecture"]["temporal"]
        for card in tmp_path.glob("*/*/card.json")
    }
    assert forms == {row["variant"]: row["variant"] for row in rows}
    assert len(forms) == 5


def test_one_model_is_tested_at_each_length(data_sets, tmp_path):
    rows = run_and_read_table("frame_lengths", data_sets, tmp_path)

    assert [row["variant"] for row in rows] == ["frames: 1", "frames: 2", "frames: variable"]
    assert read_recipes(tmp_path)["frames"]["frame_counts"] == [1, 2]
    one, two = (read_scores(next(tmp_path.rglob(f"test_scores_{length}.csv"))).values for length in (1, 2))
    assert (one != two).all()


def test_the_table_follows_from_the_score_files_and_finished_runs_are_kept(manifest, tmp_path, monkeypatch):
    rows = run_and_read_table("leave_one_source_out", [manifest], tmp_path)

    assert [row["run"] for row in rows] == ["camera 0", "camera 1", "camera 2"]
    for row, directory in zip(rows, sorted(tmp_path.glob("*/*")), strict=True):
        dev, test = (read_scores(directory / "run" / f"{part}_scores.csv") for part in ("dev", "test"))
        accepted = test.values >= json.loads((directory / "card.json").read_text())["threshold"]
        assert set(test.columns["source"]) == {row["run"]} - set(dev.columns["source"])
        assert float(row["hter"]) == np.mean([accepted[~test.live].mean(), (~accepted[test.live]).mean()])
        assert float(row["auc"]) == pytest.approx(roc_auc_score(test.live, test.values))
    monkeypatch.delattr(protocol, "fit_liveness")
    assert run_and_read_table("leave_one_source_out", [manifest], tmp_path) == rows


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ocim", [], "needs oulu_npu"),
        ("table_4", [], "no protocol named"),
        ("ocim", ["--on=masks"], "is for ablations"),
        ("components", ["--on=manifest"], "no test data"),
    ],
)
def test_invalid_protocol_fails_before_any_training(manifest, tmp_path, name, options, message):
    result = run_command(name, [manifest], tmp_path, *options)

    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert message in result.output
