"""Label-independent augmentation, applied equally to both classes and to all frames of a clip."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from facevouch.base_config import BaseConfig
from facevouch.data.masks import apply_mask, sample_mask_style
from facevouch.data.scenes.scene import Rng
from facevouch.faces.face import Image, warp_points
from facevouch.faces.roi import resize_image
from facevouch.faces.topology import MIRROR
from facevouch.liveness.clips import Clip

Probability = Annotated[float, Field(ge=0, le=1)]


class Augmentation(BaseConfig):
    """The probability of each transform, per clip."""

    # From the G2V2former paper.
    rotation: Probability = 0
    affine: Probability = 0
    blur: Probability = 0
    sharpness: Probability = 0
    # Variation between subjects, environments and cameras.
    mirror: Probability = 0
    medical_mask: Probability = 0
    lighting: Probability = 0
    low_resolution: Probability = 0
    noise: Probability = 0
    compression: Probability = 0
    video_codec: Probability = 0
    unusual_camera: Probability = 0  # grey, vignetted, dim or wide-angle; for recipes with `families`
    # Artefacts of a data set, which must not predict the label.
    reframe: Probability = 0  # a slightly wider or narrower crop
    tight_crop: Probability = 0
    padding: Probability = 0
    overlay: Probability = 0
    uneven_timing: Probability = 0  # repeated frames, optionally in reverse order
    # The fraction of sampled attacks that are synthesised from a live clip.
    recapture: Probability = 0


def augment_clip(clip: Clip, augmentation: Augmentation, rng: Rng) -> Clip:
    """Apply to `clip` the transforms that `rng` selects with the probabilities in `augmentation`.

    Their order is that of image formation: scene, lens, sensor, encoder.
    """
    transforms = (
        (augmentation.mirror, _mirror_clip),
        (augmentation.rotation, _rotate_clip),
        (augmentation.affine, _shear_clip),
        (augmentation.lighting, _change_lighting),
        (augmentation.blur, _blur_clip),
        (augmentation.low_resolution, _reduce_resolution),
        (augmentation.noise, add_noise),
        (augmentation.sharpness, _sharpen_clip),
        (augmentation.overlay, _add_overlay),
        (augmentation.padding, _add_letterbox),
        (augmentation.compression, _apply_jpeg_compression),
        (augmentation.video_codec, _apply_video_compression),
    )
    for probability, transform in transforms:
        if rng.random() < probability:
            clip = transform(clip, rng)
    return clip


def add_mask_to_clip(clip: Clip, rng: Rng) -> Clip:
    """Render one medical or cloth mask, sampled from `rng`, on every frame of `clip`."""
    style = sample_mask_style(rng)
    pixels = (clip.landmarks + 1) * clip.frames.shape[1] / 2
    masked = [apply_mask(frame, points, style) for frame, points in zip(clip.frames, pixels, strict=True)]
    return replace(clip, frames=np.stack(masked))


def map_frames(clip: Clip, transform: Callable[[Image], np.ndarray]) -> Clip:
    """Apply `transform` to each frame (S, S, 3) of `clip`. The landmarks are unchanged."""
    return replace(clip, frames=np.stack([transform(frame) for frame in clip.frames]))


def apply_tone_curve(clip: Clip, curve: Callable[[np.ndarray], np.ndarray]) -> Clip:
    """Map each channel of `clip` through `curve`, from levels (256, 1) to levels (256, 3), both in 0..1."""
    table = (255 * curve(np.linspace(0, 1, 256)[:, None])).clip(0, 255).round().astype(np.uint8)
    return map_frames(clip, lambda frame: cv2.LUT(frame, table[None]))


def scale_saturation(clip: Clip, factor: float) -> Clip:
    """Multiply the saturation of `clip` by `factor`: 0 gives greyscale, and 1 changes nothing."""
    matrix = factor * np.eye(3) + (1 - factor) * np.array([0.299, 0.587, 0.114])
    return map_frames(clip, lambda frame: cv2.transform(frame, matrix))


def add_noise(clip: Clip, rng: Rng) -> Clip:
    """Add Gaussian noise from `rng` to each frame of `clip`, with a standard deviation of 1 to 7 levels."""
    size, sigma = clip.frames.shape[1], rng.uniform(1, 7)
    grid_size, channel_count = round(size / rng.uniform(1, 2)), rng.choice([1, 3])

    def add_frame_noise(frame: Image) -> Image:
        noise = sigma * rng.standard_normal((grid_size, grid_size, channel_count), np.float32)
        resized_noise = cv2.resize(noise, (size, size)).reshape(size, size, -1)
        return (frame + resized_noise + 0.5).clip(0, 255).astype(np.uint8)

    return map_frames(clip, add_frame_noise)


def _mirror_clip(clip: Clip, rng: Rng) -> Clip:
    return Clip(clip.frames[:, :, ::-1].copy(), clip.landmarks[:, MIRROR] * np.array([-1, 1, 1], np.float32))


def _rotate_clip(clip: Clip, rng: Rng) -> Clip:
    return _warp_clip(clip, cv2.getRotationMatrix2D((0, 0), rng.uniform(-12, 12), 1))


def _shear_clip(clip: Clip, rng: Rng) -> Clip:
    return _warp_clip(clip, 1.04 * np.eye(2, 3) + rng.uniform(-0.07, 0.07, (2, 3)))


def _warp_clip(clip: Clip, matrix: np.ndarray) -> Clip:
    """Transform frames and landmarks by the affine `matrix` (2, 3), given in landmark coordinates."""
    size = clip.frames.shape[1]
    centre = np.full(2, (size - 1) / 2)
    in_pixels = np.column_stack([matrix[:, :2], centre - matrix[:, :2] @ centre + matrix[:, 2] * size / 2])
    options = {"flags": cv2.INTER_CUBIC, "borderMode": cv2.BORDER_REFLECT}
    frames = [cv2.warpAffine(frame, in_pixels, (size, size), **options) for frame in clip.frames]  # type: ignore[call-overload]
    return Clip(np.stack(frames), warp_points(clip.landmarks, matrix))


def _change_lighting(clip: Clip, rng: Rng) -> Clip:
    gain = np.exp(rng.normal(-0.05, 0.22) + rng.normal(0, 0.05, 3))
    gamma, black = np.exp(rng.normal(0, 0.18)), rng.uniform(-0.03, 0.08)
    clip = scale_saturation(clip, rng.uniform(0.65, 1.3))
    return apply_tone_curve(clip, lambda level: gain * (black + (1 - black) * level**gamma))


def _blur_clip(clip: Clip, rng: Rng) -> Clip:
    sigma = rng.uniform(0.3, 1.2) * clip.frames.shape[1] / 224
    return map_frames(clip, lambda frame: cv2.GaussianBlur(frame, (0, 0), sigma))


def _sharpen_clip(clip: Clip, rng: Rng) -> Clip:
    amount = rng.uniform(0.2, 1.2)
    return map_frames(
        clip, lambda frame: cv2.addWeighted(frame, 1 + amount, cv2.GaussianBlur(frame, (0, 0), 1), -amount, 0)
    )


def _reduce_resolution(clip: Clip, rng: Rng) -> Clip:
    size = clip.frames.shape[1]
    reduced_size = round(size * rng.uniform(0.45, 0.95))
    return _resize_clip(_resize_clip(clip, reduced_size), size)


def _resize_clip(clip: Clip, size: int) -> Clip:
    return map_frames(clip, lambda frame: resize_image(frame, size, size))


def _apply_jpeg_compression(clip: Clip, rng: Rng) -> Clip:
    options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 96))]
    return map_frames(clip, lambda frame: _reencode_frame(frame, ".jpg", options))


def _apply_video_compression(clip: Clip, rng: Rng) -> Clip:
    """A WebP image is a VP8 key frame: it removes noise and keeps edges, as a browser's recording does."""
    size = clip.frames.shape[1]
    clip = _resize_clip(clip, round(size * rng.uniform(1, 2)))
    options = [cv2.IMWRITE_WEBP_QUALITY, int(rng.integers(5, 80))]
    return _resize_clip(map_frames(clip, lambda frame: _reencode_frame(frame, ".webp", options)), size)


def _reencode_frame(frame: Image, suffix: str, options: list[int]) -> Image:
    _, encoded = cv2.imencode(suffix, frame[..., ::-1], options)
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def _add_letterbox(clip: Clip, rng: Rng) -> Clip:
    """Add black bars to two opposite sides, as in a letterboxed video or a padded face crop."""
    frames = clip.frames.copy()
    bar_width = 1 + int(frames.shape[1] * rng.uniform(0, 0.2))
    view = frames.swapaxes(1, 2) if rng.random() < 0.6 else frames
    view[:, :bar_width] = view[:, -bar_width:] = 0
    return replace(clip, frames=frames)


def _add_overlay(clip: Clip, rng: Rng) -> Clip:
    """Draw a face detector's bounding box and caption into the frames."""
    frames, colour = clip.frames.copy(), (255 * rng.integers(2, size=3)).tolist()
    margin, caption = rng.uniform(0, 0.15), f"face {rng.random():.2f}"
    for frame, points in zip(frames, clip.landmarks[..., :2], strict=True):
        corners = np.stack([points.min(axis=0) - margin, points.max(axis=0) + margin])
        (left, top), bottom_right = ((corners + 1) * len(frame) / 2).astype(int).tolist()
        cv2.rectangle(frame, (left, top), bottom_right, colour)
        cv2.putText(frame, caption, (left, top - 4), cv2.FONT_HERSHEY_SIMPLEX, len(frame) / 400, colour)
    return replace(clip, frames=frames)
