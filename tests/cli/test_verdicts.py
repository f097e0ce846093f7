import base64

import pytest
from PIL import Image

from facevouch.cli.output import print_verdict
from facevouch.decision import decide
from facevouch.demo import synthesise_attacks
from facevouch.faces.quality import TrackQuality
from facevouch.liveness.motion import MotionMeasurements
from tests.cli.support import parse_json_lines, run_cli, run_cli_subprocess
from tests.measurements import POLICY, make_liveness
from tests.support import load_impostor_portrait, make_selfie_frames, write_video


@pytest.fixture(scope="module")
def files(tmp_path_factory, portrait, finder):
    directory = tmp_path_factory.mktemp("inputs")
    Image.fromarray(portrait).save(directory / "subject.jpg")
    Image.fromarray(load_impostor_portrait()).save(directory / "impostor.jpg")
    Image.new("RGB", (64, 64), "grey").save(directory / "blank.png")
    Image.fromarray(synthesise_attacks(finder)["simulated screen attack"][0]).save(directory / "screen.png")
    write_video(directory / "subject.mp4", make_selfie_frames(4))
    (directory / "text.mp4").write_text("Not found")
    return directory


@pytest.mark.parametrize(
    ("names", "code"),
    [
        (["subject.jpg"], 0),
        (["subject.jpg", "blank.png"], 3),
        (["screen.png", "blank.png"], 1),
        (["text.mp4", "screen.png"], 2),
    ],
)
def test_the_most_severe_result_sets_the_exit_code_and_every_input_is_reported(files, names, code):
    result = run_cli("check", "--json", *(files / name for name in names))

    assert result.exit_code == code
    assert [line["input"] for line in parse_json_lines(result)] == [str(files / name) for name in names]
    assert ["error" in line for line in parse_json_lines(result)] == [name == "text.mp4" for name in names]


def test_a_file_name_cannot_forge_a_line(files, tmp_path):
    forged = tmp_path / "a: live\n\x1b[2K.png"
    forged.write_bytes((files / "blank.png").read_bytes())

    first, advice, _ = run_cli("check", forged).stdout.splitlines()

    assert first.endswith(r"a: live\n\x1b[2K.png: retry (not scored)")
    assert advice.startswith("  no_face: ")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"quality": TrackQuality(is_close_up=True)}, "  decided by close_up: score 0.588, threshold 0.620"),
        ({"motion": MotionMeasurements(0.05)}, "  decided by flat_motion: score 0.050, threshold 0.100"),
    ],
)
def test_a_retry_prints_the_threshold_that_was_missed(capsys, overrides, expected):
    print_verdict(decide(make_liveness(0.588, **overrides), POLICY), as_json=False)

    assert expected in capsys.readouterr().out.splitlines()


def test_enroll_then_compare_and_verify(files, zero_threshold_model, tmp_path):
    template = tmp_path / "subject.face"
    assert run_cli("enroll", files / "subject.jpg", "--out", template).exit_code == 0

    compared = run_cli("compare", template, files / "impostor.jpg", "--json")
    verified = run_cli(
        "verify", files / "subject.mp4", "--reference", template, "--liveness", zero_threshold_model, "--json"
    )

    assert (compared.exit_code, parse_json_lines(compared)[0]["decision"]) == (1, "mismatch")
    assert (verified.exit_code, parse_json_lines(verified)[0]["decision"]) == (0, "accept")
    assert parse_json_lines(verified)[0]["match"].keys() >= {"score", "threshold", "masked"}


def test_enroll_never_overwrites_a_photo(files):
    before = (files / "impostor.jpg").read_bytes()

    assert run_cli("enroll", files / "subject.jpg", "--out", files / "impostor.jpg").exit_code == 2
    assert (files / "impostor.jpg").read_bytes() == before


def test_enroll_requires_replace_to_overwrite_a_non_mated_template(files, tmp_path):
    output_path = tmp_path / "subject.face"
    assert [
        run_cli("enroll", files / name, "--out", output_path).exit_code
        for name in ("subject.mp4", "subject.jpg")
    ] == [0, 0]
    original = output_path.read_bytes()

    rejected = run_cli("enroll", files / "impostor.jpg", "--out", output_path)

    assert (rejected.exit_code, "--replace" in rejected.stderr, output_path.read_bytes()) == (
        2,
        True,
        original,
    )
    assert run_cli("enroll", files / "impostor.jpg", "--out", output_path, "--replace").exit_code == 0
    assert run_cli("compare", files / "impostor.jpg", output_path).exit_code == 0


def test_compare_reports_which_input_has_no_face(files):
    pair = files / "subject.jpg", files / "blank.png"

    assert parse_json_lines(run_cli("compare", *pair, "--json"))[0]["input_reasons"] == [[], ["no_face"]]
    assert f"no_face in {pair[1]}: " in run_cli("compare", *pair).stdout


@pytest.mark.parametrize("prefix", ["", "data:image/jpeg;base64,"])
def test_base64_gets_a_short_message_that_does_not_repeat_the_face(files, prefix):
    text = prefix + base64.b64encode((files / "subject.jpg").read_bytes()).decode()

    for result in (
        run_cli("check", text),
        run_cli("check", text, "--json"),
        run_cli("compare", text, text, "--json"),
    ):
        assert (result.exit_code, "base64 text" in result.output) == (2, True)
        assert len(result.output) < 400


def test_the_demo_passes_the_portrait_and_detects_its_attacks():
    result = run_cli("demo", "--json")

    assert result.exit_code == 0
    assert {line["input"]: line["decision"] for line in parse_json_lines(result)} == {
        "original portrait": "live",
        "simulated print attack": "attack",
        "simulated screen attack": "attack",
        "simulated screen attack, as an MP4 video": "attack",
    }


def test_models_are_listed_as_ready_once_pulled():
    assert run_cli("models", "pull").exit_code == 0
    assert {line["state"] for line in parse_json_lines(run_cli("models", "--json"))} == {"shipped", "cached"}


def run_without_module(module, *arguments):
    return run_cli_subprocess(*arguments, before=f"import sys; sys.modules[{module!r}] = None")


def test_verify_runs_without_torch_and_train_names_its_extra(files):
    checked = run_without_module(
        "torch", "verify", files / "subject.mp4", "--reference", files / "impostor.jpg"
    )
    trained = run_without_module(
        "torch", "train", "default_liveness", "--data", files, "--out", files / "model"
    )

    assert b"reject" in checked.stdout
    assert trained.returncode == 2
    assert b'pip install ".[train]"' in trained.stderr


@pytest.mark.parametrize(
    ("module", "command"), [("matplotlib", "demo"), ("scipy", "report scores.csv --out report")]
)
def test_command_names_the_evaluate_extra(module, command):
    result = run_without_module(module, *command.split())

    assert result.returncode == 2
    assert b'pip install ".[evaluate]"' in result.stderr


def test_help_runs_without_numpy():
    assert b"verify" in run_without_module("numpy", "--help").stdout
