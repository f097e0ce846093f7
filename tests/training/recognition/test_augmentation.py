import numpy as np
import pytest
import torch
from torch.nn.functional import grid_sample, interpolate

from facevouch.models.mfsa.alignment_refinement import apply_similarity
from facevouch.recognition.crops import FIVE_POINTS, estimate_alignment
from facevouch.training.recognition.augmentation import misalign, simulate_camera
from facevouch.training.recognition.distortion import distort_colours, distort_geometry
from facevouch.training.recognition.morphs import build_pixel_grid, morph_faces, upsample


@pytest.fixture
def faces():
    """Colour, and two channels that say where in the first picture each pixel came from; and landmarks."""
    torch.manual_seed(0)
    origins = build_pixel_grid(112, torch.device("cpu")).permute(2, 0, 1).expand(8, -1, -1, -1)
    landmarks = torch.rand(68, 2) - 0.5 + 0.08 * torch.randn(8, 1, 2)
    return torch.cat([upsample(torch.rand(8, 3, 9, 9), 112), origins], dim=1), landmarks


def sample_origins(layers, landmarks):
    return grid_sample(layers[:, 3:], landmarks[:, None], align_corners=False)[:, :, 0].mT


def test_upsampling_is_bilinear(faces):
    torch.testing.assert_close(upsample(faces[0], 150), interpolate(faces[0], 150, mode="bilinear"))


def test_landmarks_follow_a_misalignment(faces):
    layers, moved, _ = misalign(*faces, torch.full((8,), 0.05))

    torch.testing.assert_close(sample_origins(layers, moved), faces[1], atol=1e-4, rtol=0)
    assert (moved - faces[1]).abs().mean() > 0.02


def test_inverse_transforms_undo_a_misalignment(faces):
    layers, _, inverse = misalign(*faces, torch.full((8,), 0.05))

    centre = np.s_[:, 3:, 30:-30, 30:-30]
    torch.testing.assert_close(apply_similarity(layers, inverse)[centre], faces[0][centre], atol=1e-4, rtol=0)


def test_morph_is_a_new_face_whose_overlay_still_fits(faces):
    layers, shape = morph_faces(*faces, torch.zeros(8), views=2, probabilities=torch.ones(16))

    error = (sample_origins(layers, shape) - faces[1].repeat(2, 1, 1)).abs().mean()
    assert error < 0.5 * (shape - faces[1].repeat(2, 1, 1)).abs().mean()
    assert (layers[:8, :3] - layers[8:, :3]).abs().mean(dim=(1, 2, 3)).min() > 0.02


def test_zero_morph_probability_and_camera_strength_change_nothing(faces):
    layers, shape = morph_faces(*faces, torch.zeros(8), views=1, probabilities=torch.zeros(8))

    torch.testing.assert_close((layers, shape), faces, atol=1e-4, rtol=0)
    torch.testing.assert_close(simulate_camera(layers[:, :3], 0), layers[:, :3], atol=1e-4, rtol=0)


def test_geometric_distortion_changes_the_aspect_ratio_and_keeps_the_alignment(faces):
    template = torch.tensor((2 * FIVE_POINTS + 1) / 112 - 1, dtype=torch.float32).expand(64, -1, -1)

    origins = sample_origins(distort_geometry(faces[0].repeat(8, 1, 1, 1)), template)

    aspects = (origins.std(dim=1) / template.std(dim=1)).log() @ torch.tensor([1.0, -1])
    assert aspects.min() < np.log(0.75) < np.log(1.33) < aspects.max()
    scales = [np.hypot(*estimate_alignment((points + 1) * 56 - 0.5)[0, :2]) for points in origins.numpy()]
    np.testing.assert_allclose(scales, 1, atol=0.15)
    assert np.median(scales) == pytest.approx(1, abs=0.02)


def test_colour_distortion_changes_every_face_and_includes_negatives(faces):
    images = faces[0][:, :3].repeat(8, 1, 1, 1)

    distorted = distort_colours(images)

    assert 0 <= distorted.min() <= distorted.max() <= 1
    assert (distorted - images).abs().amax(dim=(1, 2, 3)).min() > 0
    assert any(map(torch.allclose, distorted, 1 - images))
