import pytest
from PIL import Image

from facevouch.card import read_card, write_card
from tests.evaluation.pages import extract_text


@pytest.mark.parametrize(
    ("thresholds", "expected_line", "expected_sentence"),
    [
        ({}, "is 0.9.", "0.9 or more. These rates"),
        (
            {"one_mask_threshold": 0.8},
            "is 0.9, and 0.8 for one masked face.",
            "0.8 or more when it sees a mask on one face. These rates",
        ),
        (
            {"one_mask_threshold": 0.8, "masked_threshold": 0.7},
            "is 0.9, and 0.8 for one masked face, and 0.7 for two masked faces.",
            "on one face, and of 0.7 or more when it sees a mask on both faces. These rates",
        ),
    ],
)
def test_recognition_report_states_each_distinct_threshold(
    run_text, recognition, tmp_path, thresholds, expected_line, expected_sentence
):
    write_card(recognition, read_card(recognition).model_copy(update=thresholds))
    for name, colour in (("Al_0001", "red"), ("Al_0002", "red"), ("Bo_0001", "blue")):
        (tmp_path / name[:2]).mkdir(exist_ok=True)
        Image.new("RGB", (112, 112), colour).save(tmp_path / name[:2] / f"{name}.jpg")
    (tmp_path / "pairs.txt").write_text("1\nAl 1 2\nAl 1 Bo 1")
    options = "--format", "lfw", "--out", tmp_path / "out", "--recognition", recognition

    stdout = run_text("evaluate", tmp_path / "pairs.txt", *options)

    assert f"The model's threshold {expected_line}" in stdout
    assert expected_sentence in extract_text((tmp_path / "out/report.html").read_text())
