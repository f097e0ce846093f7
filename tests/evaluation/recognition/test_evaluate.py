import csv
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

from facevouch import Verifier
from facevouch.data.recognition.pairs.pairs import Pairs, Pooling
from facevouch.evaluation.recognition.evaluate import embed_photos
from facevouch.evaluation.recognition.matching import is_correct, score_pairs, tune_thresholds
from facevouch.evaluation.recognition.summary import summarise_pairs
from facevouch.recognition.cohort_normalisation import NormalisedEmbeddings
from facevouch.recognition.crops import FIVE_POINTS
from tests.evaluation.pages import extract_text


def write_image(path, colour, side=112):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (side, side), colour).save(path, "PNG")
    return path


def test_blocked_scores_equal_plain_dot_products():
    rng = np.random.default_rng(0)
    vectors, ends = rng.normal(size=(300, 8)).astype(np.float32), rng.integers(300, size=(2000, 2))
    ends = ends[ends[:, 0] // 64 != 1]  # one block has no pairs
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors[7] = np.nan
    expected = [vectors[first] @ vectors[second] for first, second in ends]
    np.testing.assert_allclose(
        score_pairs(NormalisedEmbeddings(vectors, np.zeros(300)), ends), expected, atol=1e-5
    )


def test_each_fold_uses_the_best_threshold_of_the_others():
    rng = np.random.default_rng(0)
    same, folds = rng.random(120) < 0.4, np.arange(120) // 12
    scores = (same + rng.normal(size=120)).round(1)
    expected = []
    for fold in range(10):
        others = [
            (score, truth) for score, truth, index in zip(scores, same, folds, strict=True) if index != fold
        ]
        candidates = [a / 2 + b / 2 for a, b in pairwise(sorted({score for score, _ in others}))]
        best = max(reversed(candidates), key=lambda t: sum((score >= t) == truth for score, truth in others))
        expected += list((scores[folds == fold] >= best) == same[folds == fold])
    assert is_correct(scores, same, tune_thresholds(scores, same, folds)).tolist() == expected
    assert is_correct(scores, same, tune_thresholds(scores, same, None)).mean() >= np.mean(expected)


def test_metrics_by_mask_count_with_failures_to_acquire():
    ends = np.array([[0, 1], [0, 2], [2, 3], [0, 3], [4, 5], [0, 4], [2, 4], [1, 5]])
    same = np.array([True] * 4 + [False] * 4)
    scores = np.array([0.6, 0.45, 0.42, np.nan, 0.1, 0.5, 0.2, np.nan], dtype=np.float32)
    masked = np.array([False, False, True, True, False, False])

    summary = summarise_pairs(Pairs([], ends, same), scores, masked, (0.5, 0.5, 0.4))

    assert [summary[name] for name in ("fmr", "fnmr", "fta")] == [1 / 3, 2 / 4, 2 / 8]
    assert summary["best_threshold_accuracy"] == 5 / 8
    assert "accuracy" not in summary
    parts = summary["by_masked_faces"]
    assert {masks: part["figures"]["fnmr"]["value"] for masks, part in parts.items()} == {
        "0": 0,
        "1": 1,
        "2": 0,
    }
    assert "fmr" not in parts["2"]["figures"]


def test_tar_is_given_only_at_rates_that_the_pairs_can_show():
    scores = np.array([*range(100), 89, 89.5, 98.5, 200], dtype=np.float32)
    pairs = Pairs([], np.arange(208).reshape(-1, 2), np.arange(104) >= 100)
    summary = summarise_pairs(pairs, scores, np.zeros(208, dtype=bool), (50, 50, 50))
    assert [(row["far"], row["tar"]["value"]) for row in summary["tar_at_far"]] == [(0.1, 0.75), (0.01, 0.5)]
    assert "best_threshold_accuracy" not in summary  # 25 to 1


def test_templates_pool_weighted_embeddings_at_full_length(recognition, tmp_path):
    colours = np.array([(255, 0, 0), (100, 140, 100), (0, 0, 255)])
    photos = [write_image(tmp_path / f"{n}.png", tuple(colour), 120) for n, colour in enumerate(colours)]
    pooling = Pooling(np.array([0, 0, 1]), np.array([0.25, 1, 1]), np.stack([FIVE_POINTS + 4] * 3))
    pairs = Pairs(photos, np.array([[0, 1]]), np.array([False]), pooling=pooling)
    vectors, _ = embed_photos(Verifier(recognition=recognition), pairs, tmp_path, mirror=True, workers=1)
    pooled = [0.25, 1] @ (colours[:2] - 127.5)
    assert vectors[0] == pytest.approx(pooled / np.linalg.norm(pooled), abs=1e-3)


def test_a_pair_list_from_the_command_line(run, recognition, portrait, tmp_path):
    for name, colour in (("Al", "red"), ("Bo", "blue")):
        for number in (1, 2):
            write_image(tmp_path / name / f"{name}_000{number}.jpg", colour)
    write_image(tmp_path / "Al/Al_0003.jpg", "red", side=250)  # not a crop, and shows no face
    (tmp_path / "Grace").mkdir()
    Image.fromarray(portrait).save(tmp_path / "Grace/Grace_0001.jpg")
    lines = [
        "2 2",
        "Al 1 2",
        "Al 1 3",
        "Al 1 Bo 1",
        "Al 9 Bo 1",
        "Bo 1 2",
        "Grace 1 1",
        "Al 2 Bo 2",
        "Al 1 Bo 2",
    ]
    (tmp_path / "pairs.txt").write_text("\n".join(lines))
    output_directory = tmp_path / "out"

    report = run(
        "evaluate",
        tmp_path / "pairs.txt",
        "--format",
        "lfw",
        "--out",
        output_directory,
        "--recognition",
        recognition,
    )

    assert [report[name] for name in ("accuracy", "fmr", "fnmr", "skipped")] == [6 / 7, 0, 1 / 4, 1]
    assert report["fold_accuracies"] == [2 / 3, 1]
    assert sorted(file.name for file in output_directory.iterdir()) == [
        "facevouch-run.json",
        "report.html",
        "report.json",
        "scores.csv",
    ]
    assert (
        "../Al/Al_0001.jpg,../Al/Al_0003.jpg,same,,0.9,retry,0,1\n"
        in (output_directory / "scores.csv").read_text()
    )


@pytest.fixture
def strict_report(run, recognition, tmp_path):
    """The best threshold would judge four pairs of five right, and the model's own misses one more."""
    for name, colour in (("Al_0001", "red"), ("Al_0002", "red"), ("Al_0003", "orange"), ("Bo_0001", "blue")):
        write_image(tmp_path / name[:2] / f"{name}.jpg", colour)
    (tmp_path / "Bo/Bo_0002.jpg").write_text("no image")
    (tmp_path / "pairs.txt").write_text("3\nAl 1 2\nAl 1 3\nBo 1 2\nAl 1 Bo 1\nAl 2 Bo 1\nAl 9 Bo 1")
    options = "--format", "lfw", "--out", tmp_path / "out", "--recognition", recognition
    return run("evaluate", tmp_path / "pairs.txt", *options)


def test_the_page_leads_with_the_models_own_threshold(strict_report, tmp_path):
    page = extract_text((tmp_path / "out/report.html").read_text())
    (tuned,) = strict_report["tuned_thresholds"]

    assert (strict_report["model_accuracy"], strict_report["best_threshold_accuracy"]) == (3 / 5, 4 / 5)
    assert page.index("Pairs classified correctly 60.0%") < page.index("80.0%") < page.index(f"but {tuned}.")
    assert "could not be read (1) Bo/Bo_0002.jpg" in page


def test_score_file_holds_the_input_of_all_metrics(strict_report, tmp_path):
    rows = list(csv.DictReader((tmp_path / "out/scores.csv").read_text().splitlines()))

    assert [row["decision"] for row in rows] == ["match", "mismatch", "retry", "mismatch", "mismatch"]
    assert {(row["threshold"], row["masked_faces"]) for row in rows} == {("0.9", "0")}
    assert strict_report["fnmr"] == 2 / 3


def test_template_pairs_from_the_command_line(run, recognition, tmp_path):
    for number, colour in enumerate(("red", "red", "red", "blue")):
        write_image(tmp_path / f"loose_crop/{number}.jpg", colour, side=120)
    points = " ".join(map(str, (FIVE_POINTS + 4).flat))
    (meta := tmp_path / "meta").mkdir()
    (meta / "ijbc_face_tid_mid.txt").write_text("0.jpg 5 1\n1.jpg 5 2\n2.jpg 6 3\n3.jpg 7 4\n")
    (meta / "ijbc_name_5pts_score.txt").write_text("".join(f"{n}.jpg {points} 0.9\n" for n in range(4)))
    (listing := meta / "ijbc_template_pair_label.txt").write_text("5 7 0\n5 6 1\n")

    report = run("evaluate", listing, "--format", "ijbc", "--out", tmp_path, "--recognition", recognition)

    assert np.load(tmp_path / "scores.npy") == pytest.approx([-1 / 3, 1], abs=1e-5)
    assert report["auc"] == 1


def test_evaluate_and_calibrate_report_the_worst_cluster(run, recognition, tmp_path):
    reds = [(255, level, 0) for level in range(20)]
    others = [(0, 255 - 12 * level, 12 * level) for level in range(20)]
    for number, colour in enumerate(reds + others):
        for photo in (1, 2):
            write_image(tmp_path / f"people/p{number}/p{number}_000{photo}.jpg", colour)
    lines = ["40", *(f"p{n} 1 2" for n in range(40)), *(f"p{n} 1 p{(n + 20) % 40} 1" for n in range(40))]
    (pairs := tmp_path / "pairs.txt").write_text("\n".join(lines))
    common = "--recognition", recognition

    report = run(
        "evaluate",
        pairs,
        "--format",
        "lfw",
        "--images",
        tmp_path / "people",
        "--out",
        tmp_path / "out",
        *common,
    )
    calibrated = run("calibrate", tmp_path / "people", "--fmr", "5%", "--out", tmp_path / "model", *common)

    assert (report["fmr"], report["worst_cluster"]["fmr"], report["worst_cluster"]["people"]) == (0, 1, 20)
    assert "In the worst of 2 clusters" in extract_text((tmp_path / "out/report.html").read_text())
    assert calibrated["worst_cluster_fmr"] <= 3 * 0.05
