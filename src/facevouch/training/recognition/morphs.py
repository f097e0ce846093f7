"""Face morphs, which let a teacher label far more identities than the training set holds.

Two faces in similar poses are warped to one new shape, and their textures are mixed in varying proportions.
"""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate, normalize

_WARP_SIDE = 28  # the side at which warps are computed
_LANDMARK_RADIUS = 0.09  # of a landmark's influence, where the crop spans -1..1
_SIMILAR_POSE_FRACTION = 0.2  # of the batch, from which a partner is sampled


def morph_faces(
    layers: Tensor, landmarks: Tensor, sources: Tensor, views: int, probabilities: Tensor
) -> tuple[Tensor, Tensor]:
    """Make `views` faces from each one; each is a morph or a copy.

    Args:
        layers: (B, C, S, S): RGB in 0..1, then channels such as a mask, which follow the first face's warp.
        landmarks: (B, 68, 2) in -1..1.
        sources: (B,) int. Half of the partners come from the same source, where the batch has any.
        views: Outputs for each input.
        probabilities: (views * B,), that each output is a morph.

    Returns:
        Layers (views * B, C, S, S) and their landmarks. Row `i` comes from face `i % B`.
    """
    count, side, device = views * len(layers), layers.shape[-1], layers.device
    rows = torch.arange(count, device=device) % len(layers)
    partner = _sample_partners(landmarks, sources, rows)
    is_morph = (torch.rand(count, 1, 1, device=device) < probabilities[:, None, None]).float()

    # Extrapolating beyond either face's shape offsets the morphs' tendency towards the mean.
    shape_fraction = is_morph * torch.empty_like(is_morph).uniform_(-0.3, 1.2)
    shape = landmarks[rows].lerp(landmarks[partner], shape_fraction)
    grid_points = build_pixel_grid(_WARP_SIDE, device).flatten(0, 1).expand(count, -1, -1)
    influence = (torch.cdist(grid_points, shape).square() / (-2 * _LANDMARK_RADIUS**2)).softmax(
        dim=-1
    )  # (N, grid_points, 68)
    across, down = _sample_symmetric_noise(count, 2, 5, device).unbind(dim=1)
    deformation = (
        0.045
        * (is_morph * torch.rand_like(is_morph))[..., None]
        * torch.stack([across * grid_points[0, :_WARP_SIDE, 0] * 2, down], dim=1)
    )

    def warp(images: Tensor, points: Tensor) -> Tensor:
        shift = (influence @ (points - shape)).mT.unflatten(2, (_WARP_SIDE, _WARP_SIDE)) + deformation
        grid = build_pixel_grid(side, device) + upsample(shift, side).permute(0, 2, 3, 1)
        return grid_sample(images, grid, padding_mode="reflection", align_corners=False)

    first, second = warp(layers[rows], landmarks[rows]), warp(layers[partner, :3], landmarks[partner])
    tones = (
        layers[:, :3, side // 3 : -side // 5, side // 3 : -side // 3].mean(dim=(2, 3), keepdim=True) + 0.05
    )
    second *= (tones[rows] / tones[partner]) ** 0.7

    level, patchiness = torch.rand(2, count, 1, 1, 1, device=device)
    texture_fraction = (0.15 + 0.6 * level + patchiness * _sample_symmetric_noise(count, 1, 6, device)).clamp(
        0, 1
    )
    texture_fraction = upsample(texture_fraction * is_morph[..., None], side)
    # Mixing lowers the variance about the mean face, so it is scaled back up.
    mean = layers[:, :3].mean(dim=0)
    contrast = (texture_fraction.square() + (1 - texture_fraction).square()) ** -0.35
    first[:, :3] = mean.lerp(first[:, :3].lerp(second, texture_fraction), contrast).clamp_(0, 1)
    return first, shape


def _sample_partners(landmarks: Tensor, sources: Tensor, rows: Tensor) -> Tensor:
    """Return another face in a similar pose for each index in `rows`."""
    ranks = torch.cdist(landmarks.flatten(1), landmarks.flatten(1)).argsort(dim=1).argsort(dim=1)
    max_rank = int(len(landmarks) * _SIMILAR_POSE_FRACTION) + 1
    nearest = (ranks > 0) & (ranks <= max_rank)
    same_source = (ranks > 0) & (ranks <= 3 * max_rank) & (sources[:, None] == sources)
    weights = normalize(nearest.float(), p=1) + normalize(same_source.float(), p=1)
    return (weights[rows] / torch.empty_like(weights[rows]).exponential_()).argmax(dim=1)


def build_pixel_grid(side: int, device: torch.device) -> Tensor:
    """Return the pixel centres (`side`, `side`, 2) of a square on `device`, as x and y in -1..1."""
    centres = (torch.arange(side, device=device) * 2 + 1) / side - 1
    return torch.stack(torch.meshgrid(centres, centres, indexing="xy"), dim=-1)


def upsample(maps: Tensor, side: int) -> Tensor:
    """Resize square `maps` (..., S, S) to `side` bilinearly, as two matrix products.

    CUDA's own resizing loops over the batch in each thread, which suits few large images, not many small.
    """
    stretch = interpolate(torch.eye(maps.shape[-1], device=maps.device)[None], side, mode="linear")[0]
    return stretch.T @ (maps @ stretch)


def _sample_symmetric_noise(count: int, channels: int, cells: int, device: torch.device) -> Tensor:
    """Return smooth noise (count, channels, 28, 28) that is nearly the same on both sides of a face."""
    noise = torch.randn(count, channels, cells, cells, device=device)
    return upsample(0.8 * noise + 0.6 * noise.flip(-1), _WARP_SIDE)
