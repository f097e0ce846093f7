import io
import json
import stat
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from facevouch import Verifier
from facevouch.card import ClipSpec, LivenessCard, RecognitionCard
from facevouch.cli.app import app
from facevouch.decision import Check, Comparison, Verification, decide
from facevouch.explain.heatmaps import DISPLAY_SIZE, draw_heatmap, draw_landmark_map
from facevouch.explain.page import explain
from facevouch.explain.summary import build_score_cards, summarise_verdict
from facevouch.faces.quality import TrackQuality
from facevouch.liveness.motion import MotionMeasurements
from facevouch.media.writer import encode_video
from facevouch.models import mfsa
from facevouch.models.checkpoint import save_model
from facevouch.models.g2v2former import G2V2former, G2V2formerArchitecture
from facevouch.models.runner import TorchRunner
from facevouch.reasons import Reason
from tests.measurements import POLICY, make_liveness
from tests.support import load_impostor_portrait, make_selfie_frames, write_video


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.images, self.text = set(), {}, ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            self.images.setdefault(dict(attributes)["alt"], []).append(dict(attributes)["src"])

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def make_tiny_verifier(tmp_path, monkeypatch):
    """A factory for verifiers of untrained models, run by PyTorch because exporting them is slow."""
    for module in ("facevouch.pipeline.model_set", "facevouch.recognition.embedder"):
        monkeypatch.setattr(f"{module}.open_runner", lambda folder, card: TorchRunner(folder))

    def make_verifier(threshold=0.5, **spec):
        torch.manual_seed(0)
        card = LivenessCard(name="tiny", threshold=threshold, input=ClipSpec(size=32, **spec))
        model = G2V2former(G2V2formerArchitecture.from_preset("tiny"))
        torch.nn.init.normal_(model.head.weight)
        save_model(model, card, tmp_path / "liveness")
        embedder = mfsa.FaceEmbedder(mfsa.Architecture(depths=(1,) * 4, widths=(8,) * 4, embedding=8))
        save_model(embedder, RecognitionCard(name="tiny", threshold=0.5), tmp_path / "recognition")
        return Verifier(tmp_path / "liveness", tmp_path / "recognition")

    return make_verifier


def test_the_command_writes_one_page_with_every_map_and_the_verdict_of_check(tmp_path, make_tiny_verifier):
    video = write_video(tmp_path / "<script>x.mp4", make_selfie_frames(8))
    check = make_tiny_verifier().check(video)
    models = [f"--{task}={tmp_path / task}" for task in ("liveness", "recognition")]

    result = CliRunner().invoke(app, ["explain", str(video), "--out", str(tmp_path / "why.html"), *models])

    page = ParsedPage((tmp_path / "why.html").read_text(encoding="utf-8"))
    assert result.exit_code == 0
    assert f": {check.decision} (" in result.stdout
    assert all(f"{score:.3f}" in page.text for score in (check.score, *check.frame_scores))
    assert len(page.images["Within each frame, frame 1"]) == len(page.images["Across frames, frame 1"]) == 2
    assert {"Unmasked region", "Masked region", "Background region"} <= page.images.keys()
    assert all(source.startswith("data:") for sources in page.images.values() for source in sources)
    assert "<script>x.mp4" in page.text
    assert "script" not in page.tags
    assert stat.S_IMODE((tmp_path / "why.html").stat().st_mode) == 0o600  # it shows the face


def test_a_video_has_the_motion_maps_of_each_aligned_frame(tmp_path, make_tiny_verifier):
    video = write_video(tmp_path / "selfie.mp4", make_selfie_frames(8))

    page = ParsedPage(explain(make_tiny_verifier(0), video)[1])

    for row in ("Aligned frame", "Motion in the pixels, frame", "Motion in the landmarks, frame"):
        assert sum(name.startswith(row) for name in page.images) == 8


def test_a_photo_has_no_temporal_maps(make_tiny_verifier, portrait):
    page = ParsedPage(explain(make_tiny_verifier(), portrait)[1])

    assert "Within each frame" in page.text
    assert "Across frames" not in page.text
    assert "Motion in the pixels" not in page.text


def test_a_retry_is_explained_by_its_reason(make_tiny_verifier):
    check, html = explain(make_tiny_verifier(), np.full((200, 200, 3), 128, np.uint8))

    assert check.decision == "retry"
    assert "No face was found" in ParsedPage(html).text


@pytest.mark.parametrize(("threshold", "select_index"), [(0, np.argmax), (1, np.argmin)])
def test_the_clip_that_agrees_most_with_the_verdict_is_shown(make_tiny_verifier, threshold, select_index):
    check, html = explain(
        make_tiny_verifier(threshold, frames=2, step_seconds=1 / 30, clips=2), make_selfie_frames(8)
    )

    clip_index = select_index(np.reshape(check.frame_scores, (2, 2)).mean(axis=1))
    assert f"Frame 1 · {check.seconds[2 * clip_index]:.2f} s" in ParsedPage(html).text


def test_the_page_cannot_replace_a_video(tmp_path):
    assert CliRunner().invoke(app, ["explain", "a.mp4", "--out", str(tmp_path / "a.mp4")]).exit_code == 2


def test_heatmaps_are_drawn_at_the_positions_of_their_weights():
    black = np.zeros((32, 32, 3), np.uint8)
    landmarks = np.full((68, 3), -0.5, np.float32)
    landmarks[:2, :2] = [(0.5, -0.5), (-0.5, 0.5)]

    red, _, blue = draw_heatmap(black, np.array([[0.1, 0.9], [0.1, 0.1]])).astype(int).transpose(2, 0, 1)
    marked = draw_landmark_map(black, landmarks, np.eye(68)[0])[..., 0] > 200

    for rows, columns in (np.nonzero(red - blue > 50), np.nonzero(marked)):  # both at the top right
        assert rows.mean() < DISPLAY_SIZE / 3 < 2 * DISPLAY_SIZE / 3 < columns.mean()


def test_a_recording_with_no_face_is_shown(make_tiny_verifier):
    page = ParsedPage(explain(make_tiny_verifier(), np.full((9, 90, 120, 3), 128, np.uint8))[1])

    assert [name for name in page.images if name.startswith("Recorded frame")] == [
        f"Recorded frame {index}" for index in (1, 2, 3, 4)
    ]
    assert page.text.index("Try again: no face was found.") < page.text.index("no_face")


def test_a_non_mated_verification_is_explained_without_torch(zero_threshold_model, tmp_path):
    video, reference, output_path = (
        write_video(tmp_path / "a.mp4", make_selfie_frames()),
        tmp_path / "b.png",
        tmp_path / "a.html",
    )
    Image.fromarray(load_impostor_portrait()).save(reference)
    verdict = Verifier(zero_threshold_model).verify(video, reference)
    script = "import sys; sys.modules['torch'] = None; from facevouch.cli.app import main; main()"
    options = "--reference", reference, "--liveness", zero_threshold_model, "--out", output_path, "--json"

    stdout = subprocess.check_output([sys.executable, "-c", script, "explain", video, *options])

    page = ParsedPage(output_path.read_text(encoding="utf-8"))
    assert json.loads(stdout) == verdict.to_dict()
    assert "Rejected: the faces do not look like the same person." in page.text
    assert f"{verdict.match.score:.3f}\nNo: it takes {verdict.match.threshold:.3f} or more." in page.text
    assert page.images["The recording"] != page.images["The reference"]
    assert 'pip install ".[train]"' in page.text


@pytest.mark.parametrize(
    ("reference_type", "summary", "detail"),
    [
        ("template", "Accepted: this is a live person", "holds no picture"),
        ("open file", "Accepted: this is a live person", "Yes: it takes"),
        (
            "no face",
            "Try again: the reference photo does not show one clear face.",
            "No face was found in it",
        ),
    ],
)
def test_every_reference_type_is_explained(
    zero_threshold_model, portrait, monkeypatch, reference_type, summary, detail
):
    monkeypatch.setitem(
        sys.modules, "facevouch.explain.liveness_view", None
    )  # they are slow, and tested above
    verifier, file = Verifier(zero_threshold_model), io.BytesIO()
    Image.fromarray(portrait).save(file, "JPEG")
    references = {
        "template": verifier.enroll(portrait),
        "open file": file,
        "no face": np.full_like(portrait, 128),
    }
    video = encode_video(make_selfie_frames(), rate=3, codec="libx264", container="mp4", bit_rate=2_000_000)

    text = ParsedPage(explain(verifier, io.BytesIO(video), reference=references[reference_type])[1]).text

    assert summary in text
    assert detail in text


def test_the_summary_gives_the_deciding_reason():
    static_check = Check(
        score=0.9, threshold=0.5, model="", is_video=True, failure_reasons=(Reason.FROZEN_VIDEO,)
    )
    mismatch = Comparison(score=0.1, threshold=0.3, model="")

    assert summarise_verdict(Verification(liveness=static_check, match=mismatch)).startswith(
        "Rejected: the faces do not look"
    )
    assert summarise_verdict(static_check).startswith("Try again: the face")


def test_a_score_just_below_the_threshold_is_shown_with_more_decimals():
    (card,) = build_score_cards(decide(make_liveness(0.49996, motion=None), POLICY))

    assert (card.score, card.answer) == ("0.49996", "No: it takes 0.50000 or more.")


def test_a_close_up_is_shown_against_the_close_up_threshold():
    check = decide(make_liveness(0.588, quality=TrackQuality(is_close_up=True)), POLICY)

    card = build_score_cards(check)[0]

    assert (card.score, card.answer, card.passed) == ("0.588", "No: a close-up takes 0.620 or more.", False)


@pytest.mark.parametrize(("travel", "decision"), [(1, "attack"), (0, "retry")])
def test_a_motion_failure_is_not_attributed_to_appearance(travel, decision):
    check = decide(make_liveness(0.93, motion=MotionMeasurements(0.05, travel=travel)), POLICY)

    appearance, motion = build_score_cards(check)

    assert check.decision == decision
    assert (appearance.question, appearance.score, appearance.passed) == ("Does it look live?", "0.930", True)
    assert (motion.score, motion.answer) == ("0.050", "No: it takes 0.100 or more.")
