import cv2
import numpy as np
import pytest

from facevouch.data.liveness.attack_synthesis.recapture import MEDIA, recapture_clip
from facevouch.data.liveness.augment import Augmentation, augment_clip
from facevouch.faces.topology import MIRROR
from facevouch.liveness.clips import Clip

SIZE, MARKER_LANDMARK = 128, 36


def create_marker_clip(frame_count=3):
    """Create a clip of a moving white disc, with one landmark at its centre and the others random."""
    frames = np.full((frame_count, SIZE, SIZE, 3), 60, np.uint8)
    landmarks = np.random.default_rng(0).uniform(-0.5, 0.5, (frame_count, 68, 3)).astype(np.float32)
    for index in range(frame_count):
        x, y = 48 + 5 * index, 72
        cv2.circle(frames[index], (x, y), 5, (255, 255, 255), cv2.FILLED)
        landmarks[index, MARKER_LANDMARK, :2] = (np.array([x, y]) + 0.5) * 2 / SIZE - 1
    return Clip(frames, landmarks)


def measure_marker_error(clip, landmark):
    # The top-hat filter removes anything wider than the marker, such as a lamp's halo.
    grey = [
        cv2.morphologyEx(frame, cv2.MORPH_TOPHAT, np.ones((21, 21))) for frame in clip.frames.mean(axis=-1)
    ]
    centroids = [
        np.argwhere(frame > (frame.max() + np.median(frame)) / 2).mean(axis=0)[::-1] for frame in grey
    ]
    return np.abs(np.add(centroids, 0.5) - (clip.landmarks[:, landmark, :2] + 1) * SIZE / 2).max()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "name",
    [
        "rotation",
        "affine",
        "mirror",
        "blur",
        "lighting",
        "low_resolution",
        "noise",
        "compression",
        "video_codec",
    ],
)
def test_augmentation_keeps_landmarks_aligned_with_frames(name, seed):
    clip = create_marker_clip()

    augmented = augment_clip(clip, Augmentation(**{name: 1}), np.random.default_rng(seed))

    assert not np.array_equal(augmented.frames, clip.frames)
    np.testing.assert_array_equal(clip.frames, create_marker_clip().frames)
    assert (
        measure_marker_error(augmented, MIRROR[MARKER_LANDMARK] if name == "mirror" else MARKER_LANDMARK)
        < 0.5
    )


def test_augmentation_is_identical_across_frames():
    single_frame = create_marker_clip(1)
    clip = Clip(single_frame.frames.repeat(3, axis=0), single_frame.landmarks.repeat(3, axis=0))
    augmentation = Augmentation(**dict.fromkeys(Augmentation.model_fields.keys() - {"noise"}, 1))

    augmented = augment_clip(clip, augmentation, np.random.default_rng(0))

    assert (augmented.frames == augmented.frames[0]).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("medium", MEDIA)
def test_recapture_motion_is_planar_except_for_replay(medium, seed):
    attack = recapture_clip(create_marker_clip(), medium, None, np.random.default_rng(seed))

    first, last = attack.landmarks[[0, -1], None, :, :2]
    homography, _ = cv2.findHomography(first, last)
    is_planar = np.abs(cv2.perspectiveTransform(first, homography) - last).max() < 1e-3
    assert is_planar == (medium != "screen_replay")
    assert measure_marker_error(attack, MARKER_LANDMARK) < 1
