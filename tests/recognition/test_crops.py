import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from facevouch.card import FaceSpec
from facevouch.faces.face import Face
from facevouch.recognition.crops import FIVE_POINTS, align, estimate_alignment, select_central_face, to_input


@given(st.integers(0, 10_000))
def test_alignment_is_umeyamas_similarity(seed):
    points = np.random.default_rng(seed).uniform(0, 500, (5, 2))
    source, target = points - points.mean(0), FIVE_POINTS - FIVE_POINTS.mean(0)
    left, singular, right = np.linalg.svd(target.T @ source)
    signs = np.array([1, np.linalg.det(left @ right)])
    linear = left * signs @ right * (singular @ signs) / (source**2).sum()
    expected = np.column_stack([linear, FIVE_POINTS.mean(0) - linear @ points.mean(0)])

    np.testing.assert_allclose(estimate_alignment(points), expected, atol=1e-6)


def test_a_large_face_is_averaged_down_and_not_shifted():
    crop = np.random.default_rng(0).integers(40, 200, (112, 112, 3))
    fine_detail = 40 * (-1) ** np.indices((448, 448)).sum(0)[..., None]
    large = (crop.repeat(4, 0).repeat(4, 1) + fine_detail).astype(np.uint8)

    assert np.abs(align(large, FIVE_POINTS * 4 + 1.5) - crop).max() <= 1


def test_input_follows_the_cards_channel_order_and_scale():
    faces = to_input(np.full((1, 2, 2, 3), (10, 20, 30), np.uint8), FaceSpec(channels="bgr", mean=10, std=5))

    assert faces.dtype == np.float32
    assert faces[0, :, 0, 0].tolist() == [4, 2, 0]


def test_the_subject_is_the_face_in_the_middle():
    square = np.random.default_rng(0).uniform(-1, 1, (68, 3))
    bystander, subject = Face(square * 40 + 40), Face(square * 30 + (150, 100, 0))

    assert select_central_face(np.zeros((200, 300, 3)), [bystander, subject]) is subject
    assert select_central_face(np.zeros((200, 300, 3)), []) is None
