"""Batched augmentation of faces: misalignment and camera simulation."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import avg_pool2d

from facevouch.data.recognition.occlusion import OcclusionProbabilities
from facevouch.models.mfsa.alignment_refinement import apply_similarity
from facevouch.training.recognition.morphs import upsample


class FaceAugmentation(OcclusionProbabilities):
    jitter: float = Field(
        0.025, ge=0, le=0.5
    )  # deviation of shift (in half crops), scale and rotation (radians)
    masked_jitter: float = Field(0.025, ge=0, le=0.5)  # a mask hides three of the five points that align
    camera: float = Field(0, ge=0, le=2)  # strength of blur, noise and changes of colour and light
    geometric_distortion: float = Field(0, ge=0, le=1)  # probability of a wrong aspect ratio or lens
    colour_distortion: float = Field(0, ge=0, le=1)  # probability of a filter, such as a negative


def misalign(layers: Tensor, landmarks: Tensor, jitter: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Shift, scale and rotate `layers` (N, C, S, S) and `landmarks` (N, 68, 2), each by its `jitter` (N,).

    The third result is the inverse transforms (N, 4).
    """
    # Most faces are aligned well and a few badly, so the deviation itself varies.
    deviation = jitter * torch.empty_like(jitter).exponential_().sqrt()
    zoom, rotation, across, down = (torch.randn(4, len(jitter), device=layers.device) * deviation)[..., None]
    # As complex numbers, rotating and scaling is one product. Occluded faces tend to be cropped too tightly.
    factor = torch.polar((1.2 * zoom - 0.5 * jitter[:, None]).exp(), rotation)
    shift = torch.complex(0.6 * across, 0.8 * down)
    forward, inverse = (
        torch.view_as_real(torch.cat(transform, dim=1)).flatten(1)
        for transform in ((factor - 1, shift), (1 / factor - 1, -shift / factor))
    )
    points = torch.view_as_real((torch.view_as_complex(landmarks.contiguous()) - shift) / factor)
    return apply_similarity(layers, forward), points, inverse


def simulate_camera(faces: Tensor, strength: float) -> Tensor:
    """Change the sharpness, colour, light and noise of RGB `faces` (N, 3, S, S) in 0..1, by `strength`."""
    count, side, device = len(faces), faces.shape[-1], faces.device
    focus, grey, noise_level = torch.rand(3, count, 1, 1, 1, device=device)
    saturation, gamma, exposure, haze = strength * torch.randn(4, count, 1, 1, 1, device=device)
    half, third = (upsample(avg_pool2d(faces, step), side) for step in (2, 3))
    # Most are sharpened, which also undoes the softening by warps.
    softness = (strength * (2.2 * focus - 1.3)).clamp(max=1)
    faces = torch.where(focus < 0.06 * strength, third, faces.lerp(half, softness))
    colourless = torch.where(grey < 0.06 * strength, 1, 0.2 * saturation)
    faces = faces.lerp(faces.mean(dim=1, keepdim=True), colourless).clamp_(1e-4, 1) ** (0.18 * gamma).exp()
    tint = 0.05 * strength * torch.randn(count, 3, 1, 1, device=device)
    illumination = 0.12 * strength * torch.randn(count, 1, 3, 3, device=device)
    light = (0.15 * exposure + tint + upsample(illumination, side)).exp_()
    noise = torch.randn_like(faces[:, :1]) * (0.03 * strength * noise_level**3) + 0.03 * haze
    return torch.addcmul(noise, faces, light).clamp_(0, 1)
