"""Measuring and plotting a masked autoencoder's reconstructions."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from torch import Tensor

from facevouch.faces.topology import EDGES
from facevouch.files import stage_path
from facevouch.models.g2v2former.autoencoder import MaskedAutoencoder, Reconstruction
from facevouch.progress import track_progress
from facevouch.training.engine.task import TrainingSampler

_EVALUATION_CLIP_COUNT = 64
_MAX_PLOTTED_FRAMES = 4


def compute_masked_error(predicted: Tensor, target: Tensor, is_masked: Tensor) -> Tensor:
    """Return the mean squared error of `predicted` and `target` (B, T, N, C) where `is_masked` (B, T, N)."""
    return ((predicted.float() - target).square().mean(dim=-1) * is_masked).sum() / is_masked.sum()


def measure_reconstruction_errors(
    autoencoder: MaskedAutoencoder,
    training_sampler: TrainingSampler,
    held_out_sampler: TrainingSampler,
    mask_ratio: float,
) -> dict[str, dict[str, float]]:
    """Return each stream's error on `held_out_sampler` at `mask_ratio`.

    "model" is the error of `autoencoder`, and "mean" that of predicting each position's mean over
    `training_sampler`.
    """
    means: dict[str, Tensor] = {}
    count = _EVALUATION_CLIP_COUNT
    for index in track_progress(range(count), "Averaging training clips", count):
        reconstructions = _reconstruct_clip(autoencoder, training_sampler, index, mask_ratio)
        for stream, (_, target, _) in reconstructions.items():
            means[stream] = means.get(stream, 0) + target[0].mean(dim=0) / count
    errors = {stream: {"model": 0.0, "mean": 0.0} for stream in means}
    for index in track_progress(range(count), "Reconstructing held-out clips", count):
        reconstructions = _reconstruct_clip(autoencoder, held_out_sampler, index, mask_ratio)
        for stream, (predicted, target, is_masked) in reconstructions.items():
            for name, estimate in (("model", predicted), ("mean", means[stream])):
                errors[stream][name] += float(compute_masked_error(estimate, target, is_masked)) / count
    return errors


def plot_reconstruction(
    autoencoder: MaskedAutoencoder, sampler: TrainingSampler, mask_ratio: float, path: Path
) -> None:
    """Plot the first clip of `sampler`, masked at `mask_ratio` and reconstructed by `autoencoder`, to `path`.

    Frames are columns. Each stream has three rows: original, masked and reconstructed.
    """
    reconstructions = _reconstruct_clip(autoencoder, sampler, 0, mask_ratio)
    frame_count = reconstructions["vision"].target.shape[1]
    frame_indices = np.linspace(0, frame_count - 1, min(frame_count, _MAX_PLOTTED_FRAMES)).round().astype(int)
    figure = Figure(figsize=(2 * len(frame_indices), 6 * len(reconstructions)), layout="constrained")
    rows = figure.subplots(
        3 * len(reconstructions), len(frame_indices), squeeze=False, subplot_kw={"xticks": [], "yticks": []}
    )
    for row, title in zip(rows, ("Original", "Masked", "Reconstructed") * len(reconstructions), strict=True):
        row[0].set_ylabel(title)
    for row, frames in zip(rows, _build_frame_rows(autoencoder, reconstructions["vision"]), strict=False):
        for axes, frame in zip(row, frames[0].cpu().numpy()[frame_indices], strict=True):
            axes.imshow(frame)
    if "graph" in reconstructions:
        for row, points in zip(rows[3:], _build_landmark_rows(reconstructions["graph"]), strict=True):
            for axes, face in zip(row, points[0].cpu().numpy()[frame_indices, :, :2], strict=True):
                axes.add_collection(LineCollection(face[np.array(EDGES)], linewidths=0.5))
                axes.scatter(*face.T, s=5)
                axes.set(xlim=(-1, 1), ylim=(1, -1), aspect="equal")
    with stage_path(path) as temporary_path:
        figure.savefig(temporary_path)


def decode_coordinates(encoded: Tensor) -> Tensor:
    """Invert Eq. 3 by nearest-neighbour search on a grid: `encoded` (..., 3·2F) to coordinates (..., 3)."""
    grid = torch.linspace(-1, 1, 1001, device=encoded.device)
    angles = grid[:, None] * torch.pi * 2.0 ** torch.arange(encoded.shape[-1] // 6, device=encoded.device)
    codes = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
    return grid[(encoded.unflatten(-1, (3, -1)) @ codes.T).argmax(dim=-1)]


@torch.no_grad()
def _reconstruct_clip(
    autoencoder: MaskedAutoencoder, sampler: TrainingSampler, index: int, mask_ratio: float
) -> dict[str, Reconstruction]:
    torch.manual_seed(index)
    clip, device = sampler.draw(index), next(autoencoder.parameters()).device
    frames, landmarks = (torch.tensor(clip[name][None], device=device) for name in ("frames", "landmarks"))
    return autoencoder(frames, landmarks, mask_ratio)


def _build_frame_rows(autoencoder: MaskedAutoencoder, reconstruction: Reconstruction) -> tuple[Tensor, ...]:
    predicted, target, is_masked = reconstruction
    grey = torch.zeros_like(target)  # the mean colour, since patches are normalised
    return tuple(
        autoencoder.to_frames(fill.where(is_masked[..., None], target)) for fill in (target, grey, predicted)
    )


def _build_landmark_rows(reconstruction: Reconstruction) -> tuple[Tensor, ...]:
    target, estimate = decode_coordinates(reconstruction.target), decode_coordinates(reconstruction.predicted)
    is_masked = reconstruction.is_masked[..., None]
    return target, target.masked_fill(is_masked, torch.nan), estimate.where(is_masked, target)
