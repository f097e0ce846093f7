from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from facevouch.data.masks import apply_mask, sample_mask_style
from facevouch.faces import topology


@pytest.fixture(scope="module")
def face(finder, portrait):
    (detected,) = finder.find_faces(portrait)
    return detected


def compute_landmark_error(actual, expected):
    """Return the mean distance between corresponding landmarks, as a fraction of the face size."""
    return np.hypot(*(actual.landmarks - expected.landmarks)[:, :2].T).mean() / expected.size


def test_five_points_match_portrait_features(face):
    expected_points = [(222, 190), (307, 188), (266, 235), (229, 272), (303, 270)]

    assert np.abs(face.five_points - expected_points).max() < 12
    assert abs(face.yaw) < 10
    assert face.landmarks[topology.NOSE_TIP, 2] < face.landmarks[0, 2]


@pytest.mark.parametrize(
    ("scale", "angle", "centre", "canvas"),
    [
        pytest.param(2.4, 0, (200, 200), (400, 400), id="close-up"),
        pytest.param(1.0, 0, (55, 240), (640, 480), id="at the border"),
        pytest.param(0.5, 0, (400, 500), (2400, 1700), id="on a scan"),
        pytest.param(1.0, 30, (320, 240), (640, 480), id="tilted"),
    ],
)
def test_landmarks_follow_affine_transform(finder, portrait, face, scale, angle, centre, canvas):
    matrix = cv2.getRotationMatrix2D(face.centre.tolist(), angle, scale)
    matrix[:, 2] += centre - face.centre

    (actual,) = finder.find_faces(cv2.warpAffine(portrait, matrix, canvas, borderValue=(230, 230, 230)))

    assert compute_landmark_error(actual, face.warp(matrix)) < 0.04


def test_horizontal_flip_permutes_landmarks_by_mirror_table(finder, portrait, face):
    (mirrored,) = finder.find_faces(portrait[:, ::-1].copy())
    expected = face.landmarks[topology.MIRROR, :2] * [-1, 1] + [portrait.shape[1], 0]

    assert np.abs(mirrored.landmarks[:, :2] - expected).max() < 0.05 * face.size


@pytest.mark.parametrize("seed", range(4))
def test_masked_face_is_detected(finder, portrait, face, seed):
    (actual,) = finder.find_faces(
        apply_mask(portrait, face.landmarks, sample_mask_style(np.random.default_rng(seed)))
    )

    assert np.abs(actual.five_points[:2] - face.five_points[:2]).max() < 0.08 * face.size


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (480, 640)])
def test_noise_contains_no_face(finder, shape):
    assert finder.find_faces(np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)) == []


def test_concurrent_results_match_serial_results(finder, portrait):
    images = [np.roll(portrait, 9 * shift, axis=1) for shift in range(6)]
    with ThreadPoolExecutor(3) as pool:
        concurrent_results = list(pool.map(finder.find_faces, images))

    for image, (actual,) in zip(images, concurrent_results, strict=True):
        np.testing.assert_array_equal(actual.landmarks, finder.find_faces(image)[0].landmarks)
