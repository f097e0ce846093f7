import cv2
import numpy as np
import pytest

from facevouch.data.masks import apply_mask, lower_mask, render_mask_layer, sample_mask_style
from facevouch.faces.topology import CHIN, INNER_LIPS, LEFT_EYE, OUTER_LIPS, RIGHT_EYE

STYLES = [sample_mask_style(np.random.default_rng(seed)) for seed in range(30)]


@pytest.fixture(scope="module")
def face(finder, portrait):
    return finder.find_faces(portrait)[0]


@pytest.mark.parametrize("degrees", [0, 35])
def test_mask_covers_lips_but_not_eyes(portrait, face, degrees):
    rotation = cv2.getRotationMatrix2D(face.centre.tolist(), degrees, 0.5)
    points = face.warp(rotation).landmarks
    x, y = points[:, :2].round().astype(int).T
    for style in STYLES:
        opacity = render_mask_layer(portrait, points, style)[y, x, 3]

        assert opacity[OUTER_LIPS].min() > 250
        assert opacity[[*LEFT_EYE, *RIGHT_EYE]].max() < 128


def test_lowered_mask_covers_chin_but_not_mouth(portrait, face):
    x, y = face.landmarks[:, :2].round().astype(int).T
    for seed, style in enumerate(STYLES):
        opacity = render_mask_layer(portrait, face.landmarks, lower_mask(style, np.random.default_rng(seed)))[
            y, x, 3
        ]

        assert opacity[CHIN] > 250
        assert opacity[INNER_LIPS].mean() < 128


def test_mask_is_translation_equivariant(portrait, face):
    for style in STYLES[:5]:
        masked = apply_mask(portrait, face.landmarks, style)
        shifted = apply_mask(np.roll(portrait, 16, axis=1), face.landmarks + np.array([16, 0, 0]), style)

        assert np.abs(np.roll(masked, 16, axis=1).astype(int) - shifted).mean() < 0.05
        assert np.array_equal(masked[:100], portrait[:100])
        assert not np.array_equal(masked, portrait)


def test_mask_exposure_follows_image(portrait, face):
    assert max(apply_mask(portrait // 5, face.landmarks, style).max() for style in STYLES[:10]) < 70


def test_out_of_bounds_or_degenerate_landmarks_leave_image_unchanged(portrait, face):
    for points in (face.landmarks + 5000, np.full((68, 2), -9.0)):
        assert np.array_equal(apply_mask(portrait, points, STYLES[0]), portrait)
