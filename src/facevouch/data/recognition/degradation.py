"""Degradations of an aligned crop (S, S, 3), from mild to unrecognisable, and synthetic non-faces."""

from collections.abc import Callable

import cv2
import numpy as np

from facevouch.data.scenes.scene import Rng
from facevouch.faces.face import Image
from facevouch.faces.roi import resize_image
from facevouch.reasons import Reason


def degrade_crop(crop: Image, rng: Rng) -> tuple[Image, Reason]:
    """Return `crop` with one degradation sampled by `rng`, and the reason code that names it."""
    degrade, reason = _DEGRADATIONS[rng.integers(len(_DEGRADATIONS))]
    return _to_uint8(degrade(crop, rng.random(), rng)), reason


def simulate_id_card(crop: Image, rng: Rng) -> Image:
    """Return `crop` as on an identity card: small, faded, tinted and under security lines from `rng`."""
    side, grey = len(crop), crop.mean(axis=2, keepdims=True)
    light = (grey + (crop - grey) * rng.choice([0, rng.random()])) / 255
    ink, paper = rng.uniform(0, 0.25), rng.uniform(0.75, 1) * np.exp(rng.normal(0, 0.08, 3))
    light = ink + (paper - ink) * light ** np.exp(rng.normal(-0.1, 0.2))
    x, y = np.meshgrid(*[np.linspace(0, 1, side)] * 2)
    for _ in range(rng.integers(0, 4)):
        along, across = (x, y) if rng.random() < 0.6 else (y, x)
        wave = across + rng.normal(0, 0.3) * along + rng.uniform(0, 0.08) * np.sin(rng.uniform(5, 25) * along)
        lines = np.sin(wave * rng.uniform(25, 140) + rng.uniform(0, 7)).clip(0) ** rng.uniform(4, 16)
        light += (rng.uniform(0.2, 1, 3) - light) * rng.uniform(0.1, 0.45) * lines[..., None]
    small = round(side * rng.uniform(0.35, 1))
    return resize_image(
        _round_trip_jpeg(resize_image(_to_uint8(255 * light), small, small), rng.uniform(40, 95)), side, side
    )


def synthesise_non_face(crop: Image, rng: Rng) -> Image:
    """Return a false detection, made from the colours of `crop` with `rng`."""
    image = (_rotate, _scramble, _render_clutter, _render_clutter, _render_muzzle)[rng.integers(5)](crop, rng)
    return _to_uint8(cv2.GaussianBlur(image, (0, 0), rng.uniform(0.2, 1.5)))


def _pixelate(crop: Image, strength: float, rng: Rng) -> np.ndarray:
    side = len(crop)
    blocks = round(side / (3 + 11 * strength))
    rotation = cv2.getRotationMatrix2D((side / 2, side / 2), rng.normal(0, 6), 1)
    rotated = cv2.warpAffine(crop, rotation, (side, side), borderMode=cv2.BORDER_REFLECT)
    method = cv2.INTER_AREA if rng.random() < 0.8 else cv2.INTER_NEAREST_EXACT
    small = cv2.resize(rotated, (blocks, blocks), interpolation=method)
    large = cv2.resize(small, (side, side), interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.warpAffine(large, rotation, (side, side), None, cv2.WARP_INVERSE_MAP | 1, cv2.BORDER_REFLECT)


def _blur(crop: Image, strength: float, rng: Rng) -> np.ndarray:
    """Apply defocus blur, or motion blur along one axis."""
    x, y = (1.2 + 6 * strength) * rng.permutation([1, rng.choice([1, 1, rng.uniform(0.05, 1)])])
    return _round_trip_jpeg(cv2.GaussianBlur(crop, (0, 0), x, sigmaY=y), rng.uniform(50, 100))


def _compress(crop: Image, strength: float, rng: Rng) -> np.ndarray:
    side, small = len(crop), round(len(crop) * rng.uniform(0.2, 1))
    return resize_image(
        _round_trip_jpeg(resize_image(crop, small, small), 25 * (1 - strength) ** 2), side, side
    )


def _add_noise(crop: Image, strength: float, rng: Rng) -> np.ndarray:
    cells = round(len(crop) / rng.uniform(1, 3))
    noise = cv2.resize(rng.standard_normal((cells, cells, rng.choice([1, 3]))), crop.shape[:2])
    return crop + (15 + 70 * strength) * np.atleast_3d(noise)


def _overexpose(crop: Image, strength: float, rng: Rng) -> np.ndarray:
    gain = 1.5 + 4 * strength
    return crop * gain if rng.random() < 0.7 else crop + 45 * gain


def _underexpose(crop: Image, strength: float, rng: Rng) -> np.ndarray:
    dim = crop * 0.35 * 0.15**strength + rng.normal(0, rng.uniform(0, 4), crop.shape)
    return _round_trip_jpeg(_to_uint8(dim), rng.uniform(40, 95))


def _occlude(crop: Image, strength: float, rng: Rng) -> np.ndarray:
    """Draw a bar over the eyes, or a block anywhere."""
    occluded, side = crop.copy(), len(crop)
    if rng.random() < 0.5:
        centre, radius = side * np.array([0.5, 0.45]), side * np.array([0.45, 0.05 + 0.2 * strength])
    else:
        centre, radius = (
            side * rng.uniform(0.25, 0.75, 2),
            side * (0.15 + 0.3 * strength * rng.random(2) ** 0.3),
        )
    start, end = np.array([centre - radius, centre + radius], int).tolist()
    return cv2.rectangle(occluded, start, end, (rng.uniform(0, 255, 3) * rng.random() ** 2).tolist(), -1)


_DEGRADATIONS: tuple[tuple[Callable[[Image, float, Rng], np.ndarray], Reason], ...] = (
    (_pixelate, Reason.TOO_BLURRED),
    (_blur, Reason.TOO_BLURRED),
    (_blur, Reason.TOO_BLURRED),
    (_compress, Reason.TOO_BLURRED),
    (_add_noise, Reason.TOO_DARK),
    (_overexpose, Reason.TOO_BRIGHT),
    (_underexpose, Reason.TOO_DARK),
    (_occlude, Reason.FACE_COVERED),
)


def _rotate(crop: Image, rng: Rng) -> np.ndarray:
    side = len(crop)
    rotation = cv2.getRotationMatrix2D((side / 2, side / 2), rng.uniform(80, 280), rng.uniform(0.6, 1.3))
    return cv2.warpAffine(crop, rotation, (side, side), borderMode=cv2.BORDER_REFLECT)


def _scramble(crop: Image, rng: Rng) -> np.ndarray:
    """Resample the crop along a random smooth field."""
    side, cells = len(crop), int(rng.integers(3, 8))
    coordinates = rng.uniform(0, side, (cells, cells, 2)).astype(np.float32)
    field = cv2.resize(coordinates, (side, side), interpolation=cv2.INTER_CUBIC)
    return cv2.remap(crop, field, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _render_clutter(crop: Image, rng: Rng) -> np.ndarray:
    """Draw shapes of every size over one another, which have the statistics of a photograph."""
    side, palette = len(crop), crop.reshape(-1, 3)[rng.integers(len(crop) ** 2, size=12)]
    image = np.ascontiguousarray(_scramble(crop, rng))
    for radius in np.sort(2 / rng.uniform(0.03, 0.7, rng.integers(10, 120)))[::-1]:
        start = rng.uniform(0, side, 2)
        first, last = np.array([start, start + rng.normal(0, 2 * radius, 2)], int).tolist()
        colour = palette[rng.integers(12)] + rng.normal(0, 20, 3)
        cv2.line(image, first, last, colour.tolist(), max(1, int(radius * rng.random())), cv2.LINE_AA)
    return image


def _render_muzzle(crop: Image, rng: Rng) -> np.ndarray:
    """Draw two eyes and a snout on fur or paint, as on an animal, a toy or the front of a car."""
    side = len(crop)
    half = np.tile(crop[rng.integers(side), rng.integers(side)] + rng.normal(0, 20, 3), (side, side // 2, 1))
    for cells in (4, 12, 40):
        streaks = rng.standard_normal((cells, rng.integers(2, cells)))
        half += rng.uniform(0, 35) * cv2.resize(streaks, half.shape[1::-1])[..., None]
    half = _to_uint8(half)
    eye, snout = rng.normal([0.33, 0.46], 0.03), rng.normal([0.5, 0.75], [0, 0.06])
    for centre, max_radius in ((eye, 0.14), (eye, 0.06), (snout, 0.14)):
        axes = (side * max_radius * rng.uniform(0.5, 1, 2)).astype(int).tolist()
        colour = (rng.uniform(0, 220, 3) * rng.random()).tolist()
        cv2.ellipse(half, (side * centre).astype(int).tolist(), axes, rng.uniform(0, 180), 0, 360, colour, -1)
    return np.hstack([half, half[:, ::-1]]) + rng.normal(0, rng.uniform(0, 15), (side, side, 1))


def _round_trip_jpeg(image: np.ndarray, quality: float) -> Image:
    _, jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(quality)])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))


def _to_uint8(image: np.ndarray) -> Image:
    return image.clip(0, 255).astype(np.uint8)
