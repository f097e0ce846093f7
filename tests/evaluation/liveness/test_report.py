import json
import random
import re

import numpy as np
import pytest
from scipy.stats import ttest_rel
from typer.testing import CliRunner

from facevouch.cli.app import app
from facevouch.errors import DataError
from facevouch.evaluation.formatting import format_percent
from facevouch.evaluation.liveness.analysis import Analysis, read_test_and_dev
from facevouch.evaluation.liveness.comparison import compute_hter_change
from facevouch.evaluation.liveness.report import Report, write_report
from facevouch.evaluation.liveness.scores import ScoreTable, read_scores, write_scores
from facevouch.evaluation.liveness.summary import get_resampling_units, summarise_scores
from facevouch.evaluation.liveness.threshold import Threshold
from facevouch.reasons import Reason
from tests.evaluation.pages import extract_text

TEST = """\
path,label,score,attack_type,site
a,live,0.9,,north
b,live,0.5,,north
c,live,0.4,,south
d,live,0.8,,south
e,live,,,south
f,attack,0.5,print,north
g,attack,0.1,print,north
h,attack,0.2,replay,south
i,attack,0.3,replay,south
j,attack,0.0,replay,south
k,attack,nan,replay,north
"""
DEV = "label,score\nlive,0.75\nlive,0.9\nattack,0.25\nattack,0.1\n"
THRESHOLD = Threshold(0.5, "a half")


@pytest.fixture
def test_file(tmp_path):
    (tmp_path / "dev.csv").write_text(DEV)
    (tmp_path / "test.csv").write_text(TEST)
    return tmp_path / "test.csv"


def test_metrics_match_values_computed_by_hand(run, test_file, tmp_path):
    report = run("report", test_file, "--dev", tmp_path / "dev.csv")
    expected = {"threshold": 0.5, "apcer": 1 / 2, "bpcer": 1 / 4, "acer": 3 / 8, "far": 1 / 5, "hter": 9 / 40}
    expected |= {"eer": 9 / 40, "auc": 18.5 / 20, "fta": 2 / 11}
    assert {name: report[name] for name in expected} == pytest.approx(expected)
    assert {name: (rate["count"], rate["of"]) for name, rate in report["apcer_by_type"].items()} == {
        "print": (1, 2),
        "replay": (0, 3),
    }
    assert report["apcer_by_type"]["replay"]["interval"][1] > 0.5  # 0 of 3 has a wide interval
    assert report["failures_as_rejections"]["bpcer"]["value"] == 2 / 5
    assert report["failures_as_rejections"]["far"]["value"] == 1 / 6
    south = report["groups"]["site"]["south"]
    assert [south[name]["value"] for name in ("far", "bpcer", "fta")] == [0, 1 / 2, 1 / 6]
    strict = report["bpcer_at_apcer"][0]
    assert strict["set_on_test"]["bpcer"]["value"] == 1 / 2  # just above the best print
    assert strict["set_on_dev"]["apcer"]["value"] == 1 / 2  # just above 0.25


@pytest.mark.parametrize(
    ("criterion", "threshold"), [("min-hter", 0.35), ("far=40%", 0.3), ("apcer=0.5", 0.5)]
)
def test_criteria(run, test_file, criterion, threshold):
    report = run("report", test_file, "--dev", test_file, "--criterion", criterion)
    assert report["threshold"] == pytest.approx(threshold)
    assert "optimistic" in report["notes"][0]


def test_a_split_column_keeps_dev_and_train_out_of_the_test(run, tmp_path):
    rows = ["live,9,Train", "live,4,val", "attack,2,dev", "live,2.5,test", "attack,1,test"]
    (tmp_path / "all.csv").write_text("\n".join(["label,score,split", *rows]))
    report = run("report", tmp_path / "all.csv")
    assert (report["threshold"], report["bpcer"], report["counts"]["live"]) == (3, 1, 1)


def test_empty_split_among_test_rows_gets_a_note(run, tmp_path):
    (tmp_path / "all.csv").write_text("label,score,split\nlive,1,test\nattack,0,test\nlive,1,")
    assert (
        "includes 1 row whose split is empty"
        in run("report", tmp_path / "all.csv", "--threshold", 1)["notes"][0]
    )


def test_spreadsheet_export_gives_the_same_report(run, test_file):
    clean = run("report", test_file, "--threshold", 0.5)
    saved = TEST.replace(",", ";").replace(".", ",").replace("live", "Bona Fide").replace("print", "PRINT", 1)
    test_file.write_text("\ufeffScores;;\r\n;;\r\n" + saved.replace("path;label", "Path;LABEL") + ";;;;\r\n")
    assert run("report", test_file, "--threshold", 0.5) == clean


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (TEST, [], "no dev data"),
        (TEST, ["--threshold", "nan"], "not a finite number"),
        (TEST, ["--threshold", 0, "--by", "camera"], "no column 'camera'"),
        (TEST.replace("b,live", "b,1"), ["--threshold", 0], "row 3: the label '1' is ambiguous"),
        (TEST.replace("0.4", "inf"), ["--threshold", 0], "row 4: the score is out of range"),
        ("label,score\nlive,1\nattack,\n", ["--threshold", 0], "no attack with a score"),
        ("label,score,split\nlive,1,test\nattack,0,trian", ["--threshold", 0], "row 3: the split 'trian'"),
    ],
)
def test_invalid_input_is_a_clear_error(run, test_file, content, options, message):
    test_file.write_text(content)
    assert message in run("report", test_file, *options, fails=True)


def test_the_terminal_shows_failures_both_ways(test_file):
    lines = CliRunner().invoke(app, ["report", str(test_file), "--threshold", "0.5"]).stdout.splitlines()
    assert [line.split()[1] for line in lines if line.split()[0] == "BPCER"] == ["25.0%", "40.0%"]


def test_user_text_is_escaped(run, test_file, tmp_path):
    test_file.write_text(TEST.replace("north", "<script>$x^$").replace("\nf,", "\n=cmd()<img src=x>,"))
    report = run("report", test_file, "--threshold", 0.5, "--out", tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;script&gt;$x^$" in page
    assert "=cmd()&lt;img src=x&gt;" in page
    assert "<script" not in page
    assert page.count("<img") == page.count('<img src="data:image/svg+xml') == 3
    assert json.loads((tmp_path / "out/report.json").read_text()) == report

    write_scores(tmp_path / "copy.csv", read_scores(test_file))
    assert "\n'=cmd()" in (tmp_path / "copy.csv").read_text()
    assert read_scores(tmp_path / "copy.csv").columns == read_scores(test_file).columns


def make_clustered_scores(columns=True):
    """Ten sources, two of which have every live sample rejected."""
    source, live = np.arange(400) // 40, np.arange(400) % 2 == 0
    return ScoreTable(
        (live & (source > 1)) * 1.0, live, {"source": list(map(str, source))} if columns else {}
    )


def test_intervals_widen_when_errors_cluster_by_source():
    by_source, independent = (
        summarise_scores(make_clustered_scores(flag), THRESHOLD)["figures"]["bpcer"] for flag in (True, False)
    )
    assert by_source["value"] == independent["value"] == 0.2
    assert by_source["interval"] == pytest.approx((0, 0.5))
    assert independent["interval"] == pytest.approx((0.145, 0.26), abs=0.015)


def test_a_sample_with_no_subject_is_its_own_unit():
    scores = ScoreTable(np.zeros(5), np.ones(5, dtype=bool), {"subject": ["b", "", "a", "", "b"]})
    assert get_resampling_units(scores, "Subject")[1].tolist() == [1, 2, 0, 3, 1]
    assert get_resampling_units(scores) == (None, None)


def test_report_compares_two_models(tmp_path):
    before = make_clustered_scores(columns=False)
    after = ScoreTable(before.live * 1.0, before.live, {})
    reports = [Report(scores, summarise_scores(scores, THRESHOLD)) for scores in (before, after)]
    change = write_report(reports[1], tmp_path, before=reports[0])["hter_change"]
    assert (change["value"], change["verdict"]) == (-0.1, "better")
    assert "The new model is better" in (tmp_path / "report.html").read_text()
    assert compute_hter_change(after, 0.5, before, 0.5)["verdict"] == "worse"
    # The same improvement is not significant if it comes from two sources of ten.
    by_source = ScoreTable(after.values, after.live, make_clustered_scores().columns)
    assert compute_hter_change(before, 0.5, by_source, 0.5)["verdict"] == "not clearly better"


def test_small_rates_are_not_rounded_to_zero():
    assert list(map(format_percent, [0, 0.00004, 0.051, 0.99987, 1])) == [
        "0%",
        "0.0040%",
        "5.1%",
        "99.987%",
        "100%",
    ]


def test_zero_has_no_sign():
    assert [format_percent(-0.0), format_percent(-1e-17)] == ["0%", "0%"]


def run_report(run, tmp_path, rows, *options, header="label,score"):
    """Return the report on `rows`, and the text of its page."""
    (tmp_path / "s.csv").write_text("\n".join([header, *rows]))
    report = run("report", tmp_path / "s.csv", "--out", tmp_path, *options)
    return report, extract_text((tmp_path / "report.html").read_text())


def test_the_printed_threshold_gives_the_printed_counts(run, run_text, tmp_path):
    rows = ["live,80", "live,81", *(f"attack,{score}" for score in (80, 80, 10))]
    options = "--dev", tmp_path / "s.csv", "--criterion", "far=40%"
    report, page = run_report(run, tmp_path, rows, *options)

    on_page = re.search(r"A score of (\S+) or more", page)[1]
    in_terminal = re.search(r"The threshold, (\S+), is", run_text("report", tmp_path / "s.csv", *options))[1]

    assert (report["far"], report["bpcer"]) == (0, 1 / 2)
    for printed in (on_page, in_terminal):
        assert run("report", tmp_path / "s.csv", "--threshold", printed)["figures"] == report["figures"]


def test_score_just_below_the_threshold_is_not_rounded_up(run, tmp_path):
    _, page = run_report(run, tmp_path, ["live,0.49999996", "attack,0"], "--threshold", 0.5)
    assert "sample 1 0.49999996" in page


@pytest.mark.parametrize("criterion", ["apcer", "far"])
def test_a_criterion_needs_enough_attacks(run, tmp_path, criterion):
    (file := tmp_path / "s.csv").write_text("label,score\nlive,99\n" + "attack,1\n" * 25)
    command = "report", file, "--dev", file, "--criterion"

    assert "25, where 1,000 are needed" in run(*command, f"{criterion}=0.1%", fails=True)
    assert "25, where 59 are needed" in run(*command, f"{criterion}=5%")["notes"][-1]


def test_failures_to_acquire_are_reported(run, run_text, tmp_path):
    rows = ["live,1,,", "live,,,too_dark single_photo", "attack,1,replay,", "attack,0,print,"]
    rows += ["attack,,latex,no_face"] * 3
    report, page = run_report(
        run, tmp_path, rows, "--threshold", 0.5, header="label,score,attack_type,reasons"
    )

    assert "Live samples rejected 50.0% 1 of 2" in page
    assert "Live samples rejected: 1 (50.0%)" in run_text("report", tmp_path / "s.csv", "--threshold", 0.5)
    assert "latex Not measured 100% 3 of 3" in page
    assert "No attack of type 'latex' got a score" in " ".join(report["notes"])


def test_group_table_counts_a_live_failure_to_acquire_as_rejected(run, tmp_path):
    rows = ["live,1,north"] * 4 + ["live,,north", "attack,0,north", "live,1,south", "attack,0,south"]
    _, page = run_report(run, tmp_path, rows, "--threshold", 0.5, header="label,score,site")

    north = page.partition("By site")[2].partition("south")[0]
    assert "20.0% 1 of 5" in north
    assert "0 of 4" not in north


def test_one_count_has_one_interval_in_every_table(run, tmp_path):
    """The prints are the worst type, and also all the attacks of one site."""
    rows = [f"attack,{int(index < 9)},print,north,{index // 3}" for index in range(21)]
    rows += ["attack,0,replay,south,20"] * 2 + [f"live,1,,south,{index}" for index in range(30)]
    _, page = run_report(
        run, tmp_path, rows, "--threshold", 0.5, header="label,score,attack_type,site,subject"
    )

    intervals = re.findall(r" 9 of 21 (\(.*?\))", page)
    assert len(intervals) >= 4
    assert len(set(intervals)) == 1


def test_the_worst_attack_type_is_named(run, run_text, test_file, tmp_path):
    assert "most often is print" in run_text("report", test_file, "--threshold", 0.5, "--out", tmp_path)
    assert "Worst type accepted: print 50.0%" in extract_text((tmp_path / "report.html").read_text())


def test_reasons_are_sentences(run, tmp_path):
    rows = ["live,1,", "attack,0,", "live,,too_dark single_photo", "live,,timed out"]
    _, page = run_report(run, tmp_path, rows, "--threshold", 0.5, header="label,score,reasons")

    assert f"{Reason.TOO_DARK.advice} 1 0" in page
    assert "timed out 1 0" in page
    assert "too_dark" not in page


def test_truncated_error_list_gives_the_total(run, tmp_path):
    _, page = run_report(run, tmp_path, ["live,0"] * 3 + ["attack,1"] * 12, "--threshold", 0.5)
    assert "Attacks accepted: the worst 10 of 12" in page
    assert "Live samples scored below the threshold: 3" in page


def test_hter_change_states_its_direction(tmp_path):
    worse = make_clustered_scores(columns=False)
    baseline = ScoreTable(worse.live * 1.0, worse.live, {})
    before, after = (Report(scores, summarise_scores(scores, THRESHOLD)) for scores in (baseline, worse))
    write_report(after, tmp_path, before=before)
    assert "rose by 10.0 points; lower is better" in extract_text((tmp_path / "report.html").read_text())


def test_improvement_on_two_subjects_is_not_significant():
    live, people = np.arange(200) % 2 == 0, {"subject": ["a"] * 100 + ["b"] * 100}
    before, after = ScoreTable(np.ones(200), live, people), ScoreTable(live * 1.0, live, people)
    change = compute_hter_change(before, 0.5, after, 0.5)
    assert (change["value"], change["verdict"]) == (-0.5, "not clearly better")


def test_one_corrected_clip_for_each_of_four_subjects_is_not_significant():
    live, people = np.arange(80) % 2 == 0, {"subject": list(map(str, np.arange(80) // 20))}
    after = ScoreTable(live * 1.0, live, people)
    before = ScoreTable(np.where(np.arange(80) % 20 == 0, 0, after.values), live, people)
    assert compute_hter_change(before, 0.5, after, 0.5)["verdict"] == "not clearly better"


def test_subject_with_most_samples_counts_as_one_subject():
    live, people = np.arange(200) % 2 == 0, np.minimum(np.arange(200) // 10, 3)
    after = ScoreTable(live * 1.0, live, {"subject": list(map(str, people))})
    before = ScoreTable(np.where(people == 3, 0, after.values), live, after.columns)
    assert compute_hter_change(before, 0.5, after, 0.5)["confidence"] < 0.85


def test_the_interval_of_a_change_is_students_over_people():
    people, live = np.arange(120) // 20, np.arange(120) % 2 == 0
    is_error = np.random.default_rng(0).random((2, 120)) < [people / 6, people / 30]
    before, after = (
        ScoreTable((live ^ errors) * 1.0, live, {"subject": list(map(str, people))}) for errors in is_error
    )
    by_subject = is_error.reshape(2, 6, 20).mean(axis=2)

    expected = ttest_rel(by_subject[1], by_subject[0]).confidence_interval()

    assert compute_hter_change(before, 0.5, after, 0.5)["interval"] == pytest.approx(tuple(expected))


def test_corrupt_score_file_gives_a_report_or_a_clear_error(test_file):
    rng, error_count = random.Random(0), 0
    for _ in range(40):
        offset = rng.randrange(len(TEST))
        insertion = rng.choice(["", ",", '"', "\n", "-", "e99", "\0", "nan"])
        test_file.write_text(TEST[:offset] + insertion + TEST[offset + rng.choice([0, 1, 9, 999]) :])
        try:
            test, dev = read_test_and_dev(test_file, test_file)
            json.dumps(summarise_scores(test, Analysis().resolve_threshold(dev), dev), allow_nan=False)
        except DataError:
            error_count += 1
    assert 0 < error_count < 40
