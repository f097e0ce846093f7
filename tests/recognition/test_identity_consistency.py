import numpy as np
import pytest

from facevouch.card import RecognitionCard
from facevouch.faces.face import Face
from facevouch.recognition.embedder import Embedder, Embeddings
from facevouch.recognition.identity_consistency import check_identity_consistency, get_quality_defect
from facevouch.recognition.quality import QualityEstimates
from facevouch.recognition.template import Template

EMBEDDER = Embedder(RecognitionCard(name="ours", threshold=0.4, hashes={"model.onnx": "a" * 64}), None)
REFERENCE = Template(np.eye(9)[0], False, "a" * 64)
CLEAR, BLURRED = (0, 0.9, 0.9), (0, 0.0, 0.1)


def make_frames(*frames):
    """Each frame is its yaw, its cosine with the reference, and its quality."""
    yaws, cosines, quality = np.transpose(frames)
    count = len(frames)
    vectors = cosines[:, None] * np.eye(9)[0] + np.sqrt(1 - cosines[:, None] ** 2) * np.eye(9)[1 : count + 1]
    defects = np.tile(np.eye(6)[2], (count, 1))
    landmarks = np.zeros((count, 68, 3))
    landmarks[:, 8, 1:] = np.cos(np.radians(5)), np.sin(np.radians(5))
    landmarks[:, 16, 0], landmarks[:, 16, 2] = np.cos(np.radians(yaws)), np.sin(np.radians(yaws))
    embeddings = Embeddings(
        vectors, np.ones(count), np.zeros(count, bool), None, QualityEstimates(quality, defects, 0.5)
    )
    return embeddings, list(map(Face, landmarks))


@pytest.mark.parametrize(
    ("frames", "doubt"),
    [
        pytest.param([CLEAR] * 6 + [(55, 0.1, 0.9)] * 2, None, id="profile frames are ignored"),
        pytest.param([CLEAR] * 7 + [(35, 0.25, 0.9)], None, id="half-turned frames need a lower score"),
        pytest.param([CLEAR] * 6 + [BLURRED] * 2, None, id="blurred frames are ignored"),
        pytest.param([CLEAR] * 7 + [(0, 0.25, 0.9)], "face_changed", id="frontal impostor"),
        pytest.param([CLEAR] * 7 + [(35, 0.05, 0.9)], "face_changed", id="half-turned impostor"),
        pytest.param(
            [(55, 0.9, 0.9)] * 7 + [(0, 0.1, 0.9)], "face_changed", id="only the mated frames are turned"
        ),
        pytest.param([CLEAR] * 2 + [(55, 0.0, 0.9)] * 6, "turned_away", id="impostor in profile"),
    ],
)
def test_required_score_falls_with_head_rotation(frames, doubt):
    assert check_identity_consistency(EMBEDDER, *make_frames(*frames), REFERENCE).failure_reason == doubt


def test_a_video_needs_a_third_of_its_frames_to_be_usable():
    assert get_quality_defect(make_frames(*[CLEAR] * 3, *[BLURRED] * 5)[0]) is None
    assert get_quality_defect(make_frames(*[CLEAR] * 2, *[BLURRED] * 6)[0]) == "too_blurred"


def test_frames_match_through_any_frame_that_matches_the_reference():
    frames, faces = make_frames(*[CLEAR] * 3)
    directions = np.array([[1, 0, 0], [0.5, 0.75**0.5, 0], [0.1, 0.7, 0.5**0.5]])
    frames.vectors[:] = np.pad(directions, ((0, 0), (0, 6)))

    assert check_identity_consistency(EMBEDDER, frames, faces, REFERENCE).matched.all()
