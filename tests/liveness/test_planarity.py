import cv2
import numpy as np
import pytest

from facevouch.liveness.planarity import compute_planar_residual
from tests.capture.support import load_talking_frames, render_curled_print


def measure_residual(finder, first, second):
    return compute_planar_residual(
        *((frame, finder.find_faces(frame)[0]) for frame in (first, second)), is_horizontal=True
    )


def test_real_head_has_high_residual(finder):
    assert measure_residual(finder, load_talking_frames()[0], load_talking_frames()[75]) > 0.05


@pytest.mark.parametrize("degrees", [-30, 20, 35])
def test_degraded_curled_print_has_low_residual(finder, portrait, degrees):
    face = finder.find_faces(portrait)[0]
    rotated = 0.6 * cv2.blur(render_curled_print(portrait, face, degrees), (5, 1))
    rotated += np.random.default_rng(0).normal(0, 4, rotated.shape)
    assert (
        measure_residual(
            finder, render_curled_print(portrait, face, 0), rotated.clip(0, 255).astype(np.uint8)
        )
        < 0.02
    )


def test_yaw_is_positive_towards_image_right(finder, portrait):
    face = finder.find_faces(portrait)[0]
    left, right = (
        finder.find_faces(render_curled_print(portrait, face, degrees))[0].yaw for degrees in (30, -30)
    )
    assert left > face.yaw + 8
    assert right < face.yaw - 8


def test_masked_residual_uses_upper_face_only(finder):
    first, second = load_talking_frames()[0], load_talking_frames()[75].copy()
    face, second_face = finder.find_faces(first)[0], finder.find_faces(second)[0]
    warped = cv2.warpAffine(
        first,
        cv2.estimateAffine2D(face.landmarks[:, :2].copy(), second_face.landmarks[:, :2].copy())[0],
        first.shape[1::-1],
    )
    mask_top = round(second_face.landmarks[29, 1])
    second[mask_top:] = warped[mask_top:]  # makes the lower face planar
    full_residual, upper_residual = (
        compute_planar_residual((first, face), (second, second_face), is_horizontal=True, is_masked=is_masked)
        for is_masked in (False, True)
    )
    assert full_residual < 0.03 < 0.04 < upper_residual
