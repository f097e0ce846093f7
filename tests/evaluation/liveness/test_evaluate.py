import csv
import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
from PIL.PngImagePlugin import PngImageFile

from facevouch import Verifier
from facevouch.card import read_card, write_card
from facevouch.pipeline.measurement import Pipeline


def write_manifest(directory, media, *rows, header="path,label"):
    (directory / "m.csv").write_text("\n".join([header, *(f"{media}/{row}" for row in rows)]))
    return directory / "m.csv"


def read_score_rows(directory):
    return list(csv.DictReader((directory / "scores.csv").read_text().splitlines()))


@pytest.fixture
def measured_names(monkeypatch):
    """The names of the files that have been measured."""
    names, measure_liveness = [], Pipeline.measure_liveness

    def record_call(self, probe):
        names.append(Path(probe.name).name)
        return measure_liveness(self, probe)

    monkeypatch.setattr(Pipeline, "measure_liveness", record_call)
    return names


def test_scores_are_those_of_check_and_failures_are_counted(run, media, liveness, tmp_path):
    rows = [f"red{n}.mp4,live" for n in range(4)] + [f"blue{n}.mp4,attack" for n in range(3)]
    rows += ["blue3.mp4,live", "wall.mp4,live", "broken.mp4,attack"]
    output_directory = tmp_path / "out"
    report = run(
        "evaluate", write_manifest(tmp_path, media, *rows), "--out", output_directory, "--liveness", liveness
    )

    scores = read_score_rows(output_directory)
    assert (output_directory / scores[0]["path"]).samefile(media / "red0.mp4")
    assert float(scores[0]["score"]) == Verifier(liveness).check(media / "red0.mp4").score
    assert [(row["score"], row["decision"], row["reasons"]) for row in scores[-2:]] == [
        ("", "retry", "no_face"),
        ("", "error", "unreadable"),
    ]
    assert [report[name] for name in ("threshold", "apcer", "bpcer", "fta")] == [0.5, 0, 1 / 5, 2 / 10]
    assert report["failures_as_rejections"]["bpcer"]["value"] == 2 / 6
    assert report["failure_reasons"]["no_face"] == {"live": 1, "attack": 0}
    assert run("report", output_directory / "scores.csv", "--threshold", 0.5)["figures"] == report["figures"]
    page = (output_directory / "report.html").read_text()
    assert "t-SNE" in page
    assert "blue3.mp4" in page
    assert "image/jpeg" not in page
    assert media.name not in page


def test_unreadable_files_are_listed(run_text, media, liveness, tmp_path):
    data = write_manifest(tmp_path, media, "red0.mp4,live", "blue0.mp4,attack", "broken.mp4,live")
    stdout = run_text("evaluate", data, "--out", tmp_path, "--liveness", liveness)
    assert "Could not be read: broken.mp4." in stdout
    assert "<li>broken.mp4</li>" in (tmp_path / "report.html").read_text()


def test_dev_rows_set_the_threshold_and_faces_appear_on_request(
    run, media, liveness, tmp_path, measured_names
):
    rows = ["red3.mp4,live,dev", "red1.mp4,attack,dev", "red0.mp4,live,test", "blue0.mp4,attack,test"]
    data = write_manifest(tmp_path, media, *rows, "blue1.mp4,attack,train", header="path,label,split")
    report = run("evaluate", data, "--out", tmp_path / "out", "--liveness", liveness, "--faces")
    assert (report["bpcer"], report["at_model_threshold"]["bpcer"]["value"]) == (1, 0)
    assert "blue1.mp4" not in measured_names
    assert (tmp_path / "out/report.html").read_text().count("image/jpeg") == 1
    assert run("report", tmp_path / "out/scores.csv")["threshold"] == report["threshold"]


def test_only_changed_files_and_models_are_scored_again(run, media, liveness, tmp_path, measured_names):
    for label, name in (("live", "red0.mp4"), ("attack", "blue0.mp4")):
        (tmp_path / "data" / label).mkdir(parents=True)
        shutil.copy(media / name, tmp_path / "data" / label)

    def list_rescored():
        measured_names.clear()
        run("evaluate", tmp_path / "data", "--out", tmp_path / "out", "--liveness", liveness)
        return sorted(measured_names)

    assert list_rescored() == ["blue0.mp4", "red0.mp4"]
    changed = tmp_path / "data/attack/blue0.mp4"
    before = changed.stat()
    shutil.copy(media / "blue1.mp4", changed)
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list_rescored() == ["blue0.mp4"]
    write_card(liveness, read_card(liveness).model_copy(update={"threshold": 0.6}))
    assert list_rescored() == ["blue0.mp4", "red0.mp4"]


def test_scores_are_written_if_a_class_is_missing(run, media, liveness, tmp_path):
    data = write_manifest(tmp_path, media, "red0.mp4,live")
    assert "no attack" in run("evaluate", data, "--out", tmp_path, "--liveness", liveness, fails=True)
    assert read_score_rows(tmp_path)[0]["decision"] == "live"
    assert "overwritten" in run("evaluate", tmp_path / "scores.csv", "--out", tmp_path, fails=True)


def test_dev_manifest_sets_the_threshold(run, media, liveness, tmp_path):
    dev = write_manifest(tmp_path, media, "red3.mp4,live", "red1.mp4,attack").rename(tmp_path / "dev.csv")
    data = write_manifest(tmp_path, media, "red0.mp4,live", "blue0.mp4,attack")
    report = run("evaluate", data, "--dev", dev, "--out", tmp_path, "--liveness", liveness)
    assert (report["bpcer"], report["counts"]["live"]) == (1, 1)
    assert [row["split"] for row in read_score_rows(tmp_path)] == ["test", "test", "dev", "dev"]


def test_iapar_counts_what_verify_accepts(run, media, liveness, recognition, tmp_path):
    reference = media / "red.png"
    rows = [f"{name}.mp4,attack,replay,{reference}" for name in ("red0", "blue0", "wall", "broken")]
    rows += [f"red1.mp4,live,,{reference}", "red2.mp4,attack,replay,"]
    data = write_manifest(tmp_path, media, *rows, header="path,label,attack_type,reference")
    report = run("evaluate", data, "--out", tmp_path, "--liveness", liveness, "--recognition", recognition)
    assert [row["verify"] for row in read_score_rows(tmp_path)] == [
        "accept",
        "reject",
        "retry",
        "error",
        "accept",
        "",
    ]
    assert (report["iapar"], report["verify"]["attacks_undecided"]["count"]) == (1 / 4, 2)


@pytest.mark.parametrize(
    ("rows", "options"),
    [(["red1.mp4,live", "blue1.mp4,attack"], ["--by", "typo"]), (["red1.mp4,live"], [])],
    ids=["unknown column", "one class"],
)
def test_a_failed_run_leaves_the_earlier_report_and_scores(run, media, liveness, tmp_path, rows, options):
    def read_outputs():
        return {name: (tmp_path / name).read_bytes() for name in ("scores.csv", "report.json", "report.html")}

    data = write_manifest(tmp_path, media, "red0.mp4,live", "blue0.mp4,attack")
    run("evaluate", data, "--out", tmp_path, "--liveness", liveness)
    expected = read_outputs()

    run(
        "evaluate",
        write_manifest(tmp_path, media, *rows),
        "--out",
        tmp_path,
        "--liveness",
        liveness,
        *options,
        fails=True,
    )

    assert read_outputs() == expected


@pytest.mark.parametrize("content", [b"not a photo", b"\x89FVOUCH\n cut short"])
def test_unreadable_reference_affects_only_its_own_row(run, media, liveness, recognition, tmp_path, content):
    (tmp_path / "bad").write_bytes(content)
    rows = "red0.mp4,live,bad", f"blue0.mp4,attack,{media / 'red.png'}"
    data = write_manifest(tmp_path, media, *rows, header="path,label,reference")

    run("evaluate", data, "--out", tmp_path, "--liveness", liveness, "--recognition", recognition)

    verdicts = [(row["decision"], row["verify"]) for row in read_score_rows(tmp_path)]
    assert verdicts == [("live", "error"), ("attack", "reject")]


@pytest.mark.parametrize(("error", "message"), [(MemoryError(), "not enough memory"), (OSError(), "no live")])
def test_transient_error_is_not_cached(run, media, liveness, tmp_path, monkeypatch, error, message):
    data = write_manifest(tmp_path, media, "red.png,live", "blue0.mp4,attack")
    command = "evaluate", data, "--out", tmp_path, "--liveness", liveness
    with monkeypatch.context() as patch:
        patch.setattr(PngImageFile, "load", Mock(side_effect=error))
        assert message in run(*command, fails=True)

    assert run(*command)["fta"] == 0
