"""The shipped models on one real video, and on videos made from one of its frames."""

from itertools import pairwise

import cv2
import numpy as np
import pytest

from facevouch.errors import MediaError
from facevouch.media.source import open_media
from facevouch.media.writer import encode_video
from tests.support import get_real_video_path

FRAME_COUNT = 45


@pytest.fixture(scope="module")
def frames():
    with open_media(get_real_video_path()) as source:
        return np.stack(list(source.read(range(len(source.seconds)))))


def apply_rigid_motion(photo, index):
    matrix = cv2.getRotationMatrix2D((90, 70), 8 * np.sin(index / 5), 1 + 0.1 * np.sin(index / 7))
    return cv2.warpAffine(photo, matrix, photo.shape[1::-1], borderMode=cv2.BORDER_REFLECT)


EDITS = {
    "moved": apply_rigid_motion,
    "mirrored once": lambda photo, index: photo[:, ::-1] if index == FRAME_COUNT - 1 else photo,
    "noise": lambda photo, index: (photo + np.random.default_rng(index).normal(0, 12, photo.shape)).clip(
        0, 255
    ),
    "a flashing bar": lambda photo, index: (
        cv2.rectangle(photo.copy(), (62, 50), (112, 58), 0, -1) if index % 8 < 4 else photo
    ),
    "flicker": lambda photo, index: (photo * (1 + 0.25 * np.sin(index))).clip(0, 255),
}


@pytest.mark.parametrize("edit", EDITS)
def test_no_video_made_from_the_reference_is_accepted(verifier, frames, edit):
    photo = frames[30]
    video = encode_video([EDITS[edit](photo, index).astype(np.uint8) for index in range(FRAME_COUNT)])

    verdict = verifier.verify(video, photo)

    assert verdict.decision != "accept"
    assert verdict.liveness.motion.score < verdict.liveness.motion.threshold
    assert verifier.check(video).decision != "live"


def test_black_bars_do_not_change_the_appearance_score(verifier, frames):
    padded = np.pad(frames[30], ((0, 0), (60, 60), (0, 0)))

    assert verifier.check(padded).score == pytest.approx(verifier.check(frames[30]).score, abs=0.06)


@pytest.mark.parametrize("fade_frames", [1, 12], ids=["cuts", "dissolves"])
def test_a_slide_show_of_real_frames_gives_video_edited(verifier, frames, fade_frames):
    slides = frames[[0, 60, 110]].astype(float)
    weights = (np.arange(-8, fade_frames + 8) / fade_frames).clip(0, 1)
    video = [(a + weight * (b - a)).astype(np.uint8) for a, b in pairwise(slides) for weight in weights]

    verdict = verifier.verify(video, frames[30])

    assert verdict.decision != "accept"
    assert "video_edited" in verdict.reasons


def test_an_image_inserted_only_at_a_sampled_index_is_detected_as_a_cut(verifier, frames):
    static_frames, spec = [frames[0]] * 1000, verifier.liveness_card.input  # too long to compare every frame

    for index in verifier.probe(static_frames, spec).motion_indices[1:-1]:
        video = [*static_frames[:index], frames[100], *static_frames[index + 1 :]]
        assert verifier.probe(video, spec, detect_shots=True).is_edited


def test_video_length_is_measured_from_timestamps(verifier, frames):
    sparse = frames[::6]

    untimed = verifier.verify(sparse, frames[30])
    timed = verifier.verify(sparse, frames[30], seconds=1000 + np.arange(len(sparse)) / 5)

    assert (untimed.decision, untimed.reasons, timed.decision) == ("retry", ("video_needed",), "accept")
    assert (verifier.check(sparse).decision, verifier.check(sparse).reasons) == ("live", ("short_clip",))


@pytest.mark.parametrize("seconds", [[0, 1], [0, 2, 1], [0, 1, np.nan], ["0", "1", "2"], [0, 1000, 2000]])
def test_invalid_timestamps_are_rejected(verifier, frames, seconds):
    with pytest.raises(MediaError, match="seconds"):
        verifier.check(frames[:3], seconds=seconds)


@pytest.mark.parametrize(
    "degrade",
    [
        lambda frame, index: cv2.GaussianBlur(frame, (0, 0), 2),
        lambda frame, index: frame // (1 + 9 * (index % 2)),
    ],
    ids=["blurred", "every other frame dark"],
)
def test_a_degraded_live_video_is_not_an_attack(verifier, frames, degrade):
    assert verifier.check([degrade(frame, index) for index, frame in enumerate(frames)]).decision != "attack"
