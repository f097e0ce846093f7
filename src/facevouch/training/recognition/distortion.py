"""Distortions that two photos can share. A model that has not seen one maps all such faces close together."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample

from facevouch.recognition.crops import CROP_SIZE, FIVE_POINTS
from facevouch.training.recognition.morphs import build_pixel_grid, upsample

_MAX_LOG_ASPECT = math.log(1.55)
_TEMPLATE_VARIANCE_X, _TEMPLATE_VARIANCE_Y = FIVE_POINTS.var(axis=0).tolist()
_TEMPLATE_CENTRE_Y = float((2 * FIVE_POINTS[:, 1].mean() + 1) / CROP_SIZE - 1)


def distort_geometry(layers: Tensor) -> Tensor:
    """Return aligned crops `layers` (N, C, S, S) with a random aspect ratio, shear and lens distortion."""
    count, side, device = len(layers), layers.shape[-1], layers.device
    x, y = build_pixel_grid(side, device).unbind(dim=-1)
    y_centred = y - _TEMPLATE_CENTRE_Y
    aspect, selector, is_pinned = torch.rand(3, count, 1, 1, device=device)
    aspect = (_MAX_LOG_ASPECT * (2 * aspect - 1) * torch.where(selector < 0.75, 1, 0.2)).exp()
    shear, radial, keystone = torch.randn(3, count, 1, 1, device=device) * torch.where(
        selector < 0.75, 0.25, 1
    )
    # Alignment rescales the distorted face so that its five points fit the template by least squares.
    scale = (aspect * _TEMPLATE_VARIANCE_X + _TEMPLATE_VARIANCE_Y) / (
        aspect**2 * _TEMPLATE_VARIANCE_X + _TEMPLATE_VARIANCE_Y
    )
    lens = 1 + 0.15 * radial * (x**2 + y_centred**2 - 0.23)
    source_x = (x * lens * (1 + 0.1 * keystone * y_centred) + 0.12 * shear * y_centred) / (aspect * scale)
    source_y = y_centred * lens / scale + _TEMPLATE_CENTRE_Y
    # A real photo has no reflected border to reveal the distortion, so half of the warps end at the border.
    source_x = source_x.lerp(x, (is_pinned < 0.5) * x**4)
    source_y = source_y.lerp(y, (is_pinned < 0.5) * y**4)
    grid = torch.stack([source_x, source_y], dim=-1)
    return grid_sample(layers, grid, padding_mode="reflection", align_corners=False)


def distort_colours(faces: Tensor) -> Tensor:
    """Return RGB `faces` (N, 3, S, S) in 0..1, each through one random filter."""
    count, side, device = len(faces), faces.shape[-1], faces.device
    strength, phase = torch.rand(2, count, 1, 1, 1, device=device)
    dark, light = torch.rand(2, count, 3, 1, 1, device=device)
    grey = faces.mean(dim=1, keepdim=True)
    detail = faces - upsample(avg_pool2d(faces, 4), side)
    levels = (2 + 5 * strength).floor()
    mixing = torch.eye(3, device=device) * strength[..., 0] + torch.rand(count, 3, 3, device=device) ** 3
    grid = build_pixel_grid(side, device)
    angle = math.pi * (2 * phase).round() / 2 * (dark[:, :1] < 0.6) + 2 * math.pi * phase * (
        dark[:, :1] >= 0.6
    )
    stripes = ((grid[..., 0] * angle.cos() + grid[..., 1] * angle.sin()) * 6 * 20**strength + 7 * phase).sin()
    blobs = upsample(torch.randn(count, 1, 7, 7, device=device), side)
    filters = [
        1 - faces,
        1 - faces.lerp(grey, strength),
        torch.where(faces > 0.4 + 0.4 * strength, 1 - faces, faces),  # solarisation
        ((faces * levels).floor() + phase) / levels,  # posterisation
        ((grey - grey.mean(dim=(2, 3), keepdim=True)) * 6 * 10**strength).sigmoid(),  # photocopy
        torch.einsum("nij,njhw->nihw", mixing / mixing.sum(dim=2, keepdim=True), faces),
        (0.4 * dark).lerp(0.3 + 0.7 * light, grey),  # duotone
        faces * (0.1 + 1.3 * light),  # coloured light
        faces + (2 + 6 * strength) * detail,  # oversharpening
        0.5 + 0.5 * phase + (2 + 4 * strength) * detail.mean(dim=1, keepdim=True),  # sketch
        faces * (1 - (0.2 + 0.6 * light[:, :1]) * (3 * stripes).sigmoid()),  # blinds, scan lines
        faces * (1 - 0.75 * strength * (8 * blobs).sigmoid()),  # hard shadows
        faces.lerp(
            light, (0.3 + 0.6 * strength) * (10 * (blobs + blobs.flip(-1) - 1)).sigmoid()
        ),  # face paint
        faces.lerp(0.5 + 0.5 * phase, 0.5 + 0.35 * strength),  # haze
    ]
    choices = torch.randint(len(filters), (count,), device=device)
    stacked = torch.stack([filtered.expand_as(faces) for filtered in filters])
    return stacked[choices, torch.arange(count, device=device)].clamp(0, 1)
