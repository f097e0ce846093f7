import re
import shutil

import numpy as np
import psutil
import pytest
from PIL import Image

from facevouch import Verifier
from facevouch.card import read_card
from facevouch.data.recognition.pairs import Pairs
from facevouch.evaluation.liveness.scores import ScoreTable
from facevouch.evaluation.liveness.threshold import compute_model_threshold
from facevouch.evaluation.recognition.evaluate import evaluate_pairs
from tests.recognition.people import move_weights_out, write_foreign_model, write_people


@pytest.fixture
def data(media, tmp_path):
    rows = [f"{media}/red0.mp4,live,dev", f"{media}/red3.mp4,attack,test"]
    rows += [f"{media}/blue{index}.mp4,attack,dev" for index in range(4)]
    (tmp_path / "m.csv").write_text("\n".join(["path,label,split", *rows]))
    return tmp_path / "m.csv"


def test_the_copy_meets_the_target_and_the_original_is_untouched(run, data, media, liveness, tmp_path):
    result = run("calibrate", data, "--apcer", "50%", "--liveness", liveness, "--out", tmp_path / "new")

    calibrated = Verifier(tmp_path / "new")
    decisions = [calibrated.check(media / f"blue{index}.mp4").decision for index in range(4)]
    assert decisions == ["attack"] * 4  # the live sample scores far higher, so no attack needs to pass
    record = calibrated.liveness_card.calibration
    assert (record.target, record.genuine, record.impostor, result["apcer"]) == (0.5, 1, 4, 0)
    assert "Too few attacks to support 50.0%: 4, where 5 are needed" in result["warnings"][0]
    assert read_card(liveness).threshold == 0.5


def test_threshold_is_no_stricter_than_the_target_requires(run, media, liveness, tmp_path):
    rows = [f"{media}/blue{index}.mp4,{'live' if index == 2 else 'attack'}" for index in range(4)]
    (tmp_path / "close.csv").write_text("\n".join(["path,label", *rows]))

    result = run(
        "calibrate",
        tmp_path / "close.csv",
        "--apcer",
        "70%",
        "--liveness",
        liveness,
        "--out",
        tmp_path / "new",
    )

    assert (result["apcer"], result["bpcer"]) == (pytest.approx(1 / 3), 0)


@pytest.mark.parametrize(
    ("target", "output_name", "message"),
    [
        ("0.05", "new", "4, where 20 are needed"),
        ("5", "new", "not a rate"),
        ("0.5", "redness", "already exists"),
    ],
)
def test_invalid_request_writes_nothing(run, data, liveness, tmp_path, target, output_name, message):
    options = "--apcer", target, "--liveness", liveness, "--out", tmp_path / output_name
    assert message in run("calibrate", data, *options, fails=True)
    assert not (tmp_path / "new").exists()
    assert read_card(liveness).threshold == 0.5


def test_a_recogniser_is_held_to_its_false_match_rate(run, recognition, portrait, tmp_path, monkeypatch):
    def delete_as_windows_does(directory, **options):
        assert not [
            mapped for mapped in psutil.Process().memory_maps() if mapped.path.startswith(str(directory))
        ]
        delete(directory, **options)

    delete = shutil.rmtree
    monkeypatch.setattr(shutil, "rmtree", delete_as_windows_does)
    crop = np.asarray(Image.fromarray(portrait).crop((130, 70, 400, 340)).resize((112, 112)))
    rng = np.random.default_rng(0)
    for person in range(5):
        (tmp_path / f"people/{person}").mkdir(parents=True)
        for index, tint in enumerate(rng.normal(0, 40, 3) + rng.normal(0, 2, (2, 3))):
            photo = Image.fromarray((crop + tint).clip(0, 255).astype(np.uint8))
            photo.save(tmp_path / f"people/{person}/{index}.png")
    command = "calibrate", tmp_path / "people", "--recognition", recognition, "--out", tmp_path / "new"

    assert "40, where 1,000 are needed" in run(*command, fails=True)
    result = run(*command, "--fmr", 0.1)

    card = Verifier(recognition=tmp_path / "new").embedder.card
    assert (card.threshold, card.calibration.impostor) == (result["threshold"], 40)
    assert result["fmr"] <= 0.1
    assert "Too few people" in result["warnings"][0]


def test_recogniser_calibration_prints_both_errors_and_records_its_files(run, run_text, portrait, tmp_path):
    original = write_foreign_model(tmp_path / "theirs")
    people = write_people(tmp_path / "people", portrait[70:340:2, 130:400:2][:112, :112])

    stdout = run_text("calibrate", people, "--recognition", original, "--fmr", 0.1, "--out", tmp_path / "new")

    for label in ("Same person", "Different people"):
        assert re.search(rf"{label} .*: \d+ of \d+ \S+ before, \d+ of \d+ \S+ after", stdout)
    photos = sorted(people.glob("*/*"))
    pairs = Pairs.from_rows([(photos[0], photos[1], True), (photos[0], photos[-1], False)])
    report = evaluate_pairs(Verifier(recognition=tmp_path / "new"), pairs, tmp_path / "out", "pairs")
    assert "calibrated on 3 of these 3 files" in report["notes"][0]


def test_model_with_high_bpcer_is_not_recommended(run_text, media, liveness, tmp_path):
    labels = {"red0": "live", "red1": "live", "red3": "live", "red2": "attack", "blue0": "attack"}
    rows = [f"{media}/{name}.mp4,{label},{name}" for name, label in labels.items()]
    rows += [f"{media}/red2.mp4,attack,red2", f"{media}/blue0.mp4,attack,blue0"]
    (tmp_path / "m.csv").write_text("\n".join(["path,label,attack_type", *rows]))

    stdout = run_text(
        "calibrate", tmp_path / "m.csv", "--apcer=25%", "--liveness", liveness, "--out", tmp_path / "a"
    )

    assert "Live samples rejected: 0 of 3 (0%) before, 2 of 3 (66.7%) after: more errors." in stdout
    assert "Attacks accepted: 2 of 4 (50.0%) before, 0 of 4 (0%) after: fewer errors." in stdout
    assert "not recommended" in stdout
    assert "Use it" not in stdout


def test_threshold_is_the_midpoint_below_the_lowest_live_score():
    values, live = np.array([0.1, 0.2, 0.9, 0.4, 0.5]), np.array([False] * 3 + [True] * 2)
    threshold = compute_model_threshold(ScoreTable(values, live, {}), 0.34)
    assert threshold == pytest.approx(0.3)


def test_report_on_calibration_data_has_a_warning(run, run_text, data, media, liveness, tmp_path):
    new = tmp_path / "new"
    assert "Use it" in run_text("calibrate", data, "--apcer", "50%", "--liveness", liveness, "--out", new)

    def get_notes(name, *rows):
        (tmp_path / name).write_text("\n".join(["path,label", *rows]))
        return " ".join(
            run("evaluate", tmp_path / name, "--liveness", new, "--out", tmp_path / f"{name}.out")["notes"]
        )

    shutil.copy(media / "blue0.mp4", tmp_path / "renamed.mp4")
    held_out = f"{media}/red1.mp4,live", f"{media}/red2.mp4,attack"
    assert "calibrated on 1 of these 3 files" in get_notes("other.csv", *held_out, "renamed.mp4,attack")
    assert "calibrated on" not in get_notes("m.csv", *held_out)
    (new / "seen_samples.txt").unlink()  # as in a directory from an earlier release
    assert "calibrated on data of the same name" in get_notes("m.csv", *held_out)


def test_recogniser_copy_has_external_weights_and_accepts_original_templates(run, portrait, tmp_path):
    original = move_weights_out(write_foreign_model(tmp_path / "theirs"))
    people = write_people(tmp_path / "people", portrait[70:340:2, 130:400:2][:112, :112])

    run("calibrate", people, "--recognition", original, "--fmr", 0.1, "--out", tmp_path / "new")

    template = Verifier(recognition=original).enroll(portrait)
    assert Verifier(recognition=tmp_path / "new").compare(template, portrait).score == pytest.approx(1)
