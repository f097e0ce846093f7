import numpy as np
import pytest

from facevouch.data.recognition.occlusion import OcclusionProbabilities, sample_occlusion
from facevouch.recognition.crops import align, estimate_alignment


@pytest.fixture(scope="module")
def sample_occlusions(finder, portrait):
    face = finder.find_faces(portrait)[0]
    crop, landmarks = (
        align(portrait, face.five_points),
        face.warp(estimate_alignment(face.five_points)).landmarks,
    )

    def sample(**probabilities):
        settings = OcclusionProbabilities(**{"mask_probability": 0} | probabilities)
        return crop, [
            sample_occlusion(crop, landmarks[:, :2], settings, np.random.default_rng(n)) for n in range(40)
        ]

    return sample


@pytest.mark.parametrize(
    ("setting", "defects"),
    [
        ("glasses", {None}),
        ("cap", {None}),
        ("card", {None}),
        ("concealing_glasses", {"face_covered"}),
        ("no_face", {"no_face"}),
        ("damage", {"too_blurred", "too_bright", "too_dark", "face_covered"}),
    ],
)
def test_each_occlusion_alters_the_image_and_reports_its_defect(sample_occlusions, setting, defects):
    crop, occlusions = sample_occlusions(**{setting: 1})

    assert {occlusion.defect for occlusion in occlusions} == defects
    assert {(occlusion.image.shape, occlusion.image.dtype) for occlusion in occlusions} == {
        (crop.shape, crop.dtype)
    }
    assert not any(np.array_equal(occlusion.image, crop) for occlusion in occlusions)


@pytest.mark.parametrize(("setting", "masked"), [("mask_probability", True), ("lowered_mask", False)])
def test_mask_alone_is_an_overlay_and_counts_only_over_the_mouth(sample_occlusions, setting, masked):
    _, occlusions = sample_occlusions(**{setting: 1})

    assert {(occlusion.masked, occlusion.image, occlusion.defect) for occlusion in occlusions} == {
        (masked, None, None)
    }
    assert np.median([occlusion.overlay[..., 3].max() for occlusion in occlusions]) == 255


def test_beard_is_an_overlay_below_the_eyes_and_not_a_mask(sample_occlusions):
    _, occlusions = sample_occlusions(beard=1)

    assert {(occlusion.masked, occlusion.image) for occlusion in occlusions} == {(False, None)}
    opacity = np.mean([occlusion.overlay[..., 3] for occlusion in occlusions], axis=0)
    assert opacity[:50].max() < 5 < 150 < opacity[105, 56]
