"""Letterbox bars are removed, and a filmed bezel is not."""

import cv2
import numpy as np
import pytest

from facevouch.faces.face import Face
from facevouch.faces.track import FaceTrack
from facevouch.liveness.borders import crop_borders

IMAGE = np.random.default_rng(0).integers(40, 255, (200, 120, 3), np.uint8)
LANDMARKS = np.linspace([30, 60, 0], [90, 120, 0], 68, dtype=np.float32)


def build_track(*images):
    indices = tuple(range(len(images)))
    return FaceTrack(indices, indices, images, (Face(LANDMARKS),) * len(images))


def pad_image(top=0, bottom=0, left=0, right=0, level=0):
    return np.pad(IMAGE, ((top, bottom), (left, right), (0, 0)), constant_values=level)


@pytest.mark.parametrize("level", [0, 128, 255])
def test_side_bars_are_removed_and_landmarks_follow(level):
    cropped = crop_borders(build_track(pad_image(left=100, right=100, level=level)))

    assert np.array_equal(cropped.images[0], IMAGE[:, 2:-2])
    assert cropped.faces[0].landmarks == pytest.approx(LANDMARKS - [102, 0, 0], abs=1e-4)


def test_bars_on_all_sides_are_removed_after_compression():
    compressed = cv2.imdecode(cv2.imencode(".jpg", pad_image(32, 32, 64, 64))[1], cv2.IMREAD_COLOR)

    assert crop_borders(build_track(compressed)).images[0].shape == pytest.approx((197, 117, 3), abs=1)


@pytest.mark.parametrize(
    "images",
    [
        [IMAGE],
        [np.zeros_like(IMAGE)],
        [pad_image(left=40, right=10)],
        [pad_image(left=40, right=40), np.hstack([IMAGE, IMAGE[:, :80]])],
    ],
    ids=["no bars", "one colour", "off centre", "in one frame only"],
)
def test_other_frames_are_unchanged(images):
    track = build_track(*images)

    assert crop_borders(track) is track
