"""Rendering of medical and cloth masks on a face, from its 68 landmarks.

A `MaskStyle` holds every random parameter, so one style is consistent across the frames of a clip.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from facevouch.faces.topology import CHIN, JAW, LEFT_EYE, MOUTH_LEFT, MOUTH_RIGHT, NOSE_TIP, RIGHT_EYE

_TEXTURE_SIZE = 64
# Texture coordinates: U runs from cheek (-1) to cheek (1), and V from the top edge (0) to the chin (1).
_U, _V = np.meshgrid(*np.linspace([-1, 0], [1, 1], _TEXTURE_SIZE, dtype=np.float32).T)
_BLUE, _GREEN, _WHITE, _BLACK = (140, 190, 225), (130, 200, 185), (232, 232, 235), (28, 28, 34)
_MIDLINE = [27, 28, 29, 30, 33, 51, 57, CHIN]  # landmarks from between the eyes, over the lips, to the chin
_FRACTION_BITS = 4  # of OpenCV's fixed-point drawing coordinates


@dataclass(frozen=True, slots=True, eq=False)
class MaskStyle:
    """The texture and fit of one mask."""

    texture: np.ndarray  # (64, 64, 3) uint8, with pattern, folds and shading
    top_position: float  # along the midline: 0 is between the eyes, 3 the nose tip, 6 the lower lip
    side_positions: tuple[float, float]  # along each side of the jaw: 0 is the temple, 8 the chin
    edge_exponent: float  # shape of the top edge: under 1 is pinched at the nose, 2 is a round arch
    bulge: float  # offset from the face, in eye-to-chin distances
    strap_colour: tuple[int, ...]  # RGB
    shadow_opacity: float  # on the skin along the edge, from 0 to 1


def sample_mask_style(rng: np.random.Generator) -> MaskStyle:
    """Sample from `rng` a surgical mask, a respirator or a cloth mask, with its colour and fit."""
    fabric_samplers = (_sample_surgical_fabric, _sample_respirator_fabric, _sample_cloth_fabric)
    mask_type = rng.choice(3, p=[0.4, 0.15, 0.45])
    colour, folds = fabric_samplers[mask_type](rng)
    shading = 1 + rng.normal(0, 0.15) * _U - rng.uniform(0.05, 0.4) * _U**2
    shading -= rng.uniform(0, 0.45) * (_V - 0.3).clip(0) ** 1.5
    coarse_noise = rng.uniform(0.02, 0.08) * _sample_noise(rng, 7)
    shading += folds + coarse_noise + rng.uniform(0, 0.03) * _sample_noise(rng, 24)
    shading += rng.uniform(0, 0.2) * _sample_wrinkles(rng) + rng.uniform(0, 0.25) * _sample_nose_shading(rng)
    # The offset of 25 makes part of the shading additive, so that folds are visible on black fabric too.
    texture = (colour * rng.uniform(0.75, 1.1) + 25) * shading[..., None] - 25
    is_below_nose = rng.random() < 0.06
    side = rng.uniform(2, 3) if is_below_nose else rng.uniform(0.7, 2.8)
    has_white_straps = rng.random() < (0.2 if mask_type == 2 else 0.85)
    return MaskStyle(
        texture=texture.clip(0, 255).astype(np.uint8),
        top_position=rng.uniform(3, 4.2) if is_below_nose else rng.triangular(0.1, 0.8, 2.4),
        side_positions=(side + rng.uniform(-0.25, 0.25), side + rng.uniform(-0.25, 0.25)),
        edge_exponent=rng.uniform(0.5, 1.8),
        bulge=rng.uniform(0.02, 0.24),
        strap_colour=_WHITE if has_white_straps else tuple(map(int, colour.reshape(-1, 3)[0].clip(0, 255))),
        shadow_opacity=rng.uniform(0, 0.5),
    )


def lower_mask(style: MaskStyle, rng: np.random.Generator) -> MaskStyle:
    """Return `style` moved below the mouth, to a position sampled from `rng`."""
    side, top, bulge = rng.uniform(3, 4.5), rng.uniform(6, 6.7), rng.uniform(0.3, 0.9)
    return replace(style, top_position=top, side_positions=(side, side), edge_exponent=2, bulge=bulge)


def apply_mask(image: np.ndarray, landmarks: np.ndarray, style: MaskStyle) -> np.ndarray:
    """Return a copy of `image` (H, W, 3) uint8 RGB with `style` on `landmarks` (68, 2 or 3), in pixels."""
    return composite_layer(image, render_mask_layer(image, landmarks, style))


def composite_layer(image: np.ndarray, layer: np.ndarray) -> np.ndarray:
    """Alpha-composite the RGBA `layer` (H, W, 4) over a copy of `image` (H, W, 3). Both are uint8."""
    opacity = layer[..., 3].astype(np.float32) / 255
    return cv2.blendLinear(np.ascontiguousarray(layer[..., :3]), image, opacity, 1 - opacity)


def render_mask_layer(image: np.ndarray, landmarks: np.ndarray, style: MaskStyle) -> np.ndarray:
    """Render a mask as an RGBA layer (H, W, 4) uint8.

    Args:
        image: (H, W, 3) uint8, which sets the layer's size and exposure.
        landmarks: (68, 2 or 3), in pixels.
        style: The mask to render.
    """
    points = landmarks[:, :2].astype(np.float64)
    down = points[CHIN] - points[[*LEFT_EYE, *RIGHT_EYE]].mean(axis=0)
    length = np.hypot(*down)
    top = _interpolate_polyline(points[_MIDLINE], style.top_position)
    left, right = style.side_positions
    jaw = _interpolate_polyline(points[JAW], np.linspace(left, 16 - right, 15))
    # The offset from the face is smallest at the cheeks and largest under the chin.
    jaw += (jaw - top) * (0.02 + style.bulge * np.sin(np.linspace(0, np.pi, len(jaw)))[:, None] * 0.8)
    # At high yaw the nose and lips lie outside the jaw's outline, and the mask must cover them.
    front = points[[NOSE_TIP if style.top_position < 3 else 51, MOUTH_LEFT, MOUTH_RIGHT, 57]]
    front += (front - jaw[[0, -1]].mean(axis=0)) * (0.1 + style.bulge)
    is_below_mouth = style.top_position >= _MIDLINE.index(57)
    centre_points = np.vstack([top, jaw[3:-3]] if is_below_mouth else [top, front, jaw[3:-3]])

    alpha = np.zeros(image.shape[:2], np.uint8)
    # High yaw occludes one cheek, with that half of the mask and its strap.
    across = np.array([down[1], -down[0]]) * 0.62
    cheeks = [(jaw[:9], points[0], -across), (jaw[:5:-1], points[16], across)]
    visible = [(edge, temple) for edge, temple, outwards in cheeks if (edge[0] - top) @ outwards > 0]
    for edge, _ in visible:
        outline = np.vstack([_compute_top_edge(top, edge[0], down, style.edge_exponent), edge])
        cv2.fillPoly(alpha, [_to_fixed_point(outline)], 255, cv2.LINE_AA, _FRACTION_BITS)
    hull = cv2.convexHull(_to_fixed_point(centre_points))
    cv2.fillConvexPoly(alpha, hull, 255, cv2.LINE_AA, _FRACTION_BITS)

    exposure = np.clip(image[::8, ::8].max() / 230, 0.1, 1)
    texture_to_image = cv2.getAffineTransform(
        _TEXTURE_SIZE * np.array([[0.5, 0], [0.5, 1], [1, 0]], np.float32),
        np.array([top, jaw[len(jaw) // 2], top + across], np.float32),
    )
    texture = cv2.convertScaleAbs(style.texture, alpha=exposure)
    texture = cv2.warpAffine(texture, texture_to_image, alpha.shape[::-1], borderMode=cv2.BORDER_REFLECT)

    # The black shadow and the straps are rendered first, under the texture.
    layer = np.zeros((*alpha.shape, 4), np.uint8)
    shadow = cv2.blur(alpha, (int(length / 12) | 1,) * 2)
    layer[..., 3] = cv2.convertScaleAbs(shadow, alpha=style.shadow_opacity)
    colour = (*(np.array(style.strap_colour) * exposure * 0.85), 255)
    straps = [_to_fixed_point(np.array([edge[0], ear + (ear - top) * 0.12])) for edge, ear in visible]
    cv2.polylines(layer, straps, False, colour, max(1, round(length / 60)), cv2.LINE_AA, _FRACTION_BITS)
    opacity = cv2.GaussianBlur(alpha, (3, 3), 0.6).astype(np.float32) / 255
    return cv2.blendLinear(cv2.cvtColor(texture, cv2.COLOR_RGB2RGBA), layer, opacity, 1 - opacity)


def _sample_surgical_fabric(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each fabric sampler returns a colour, (3,) or (64, 64, 3), and the shading of its folds, (64, 64)."""
    colour = (_BLUE, _BLUE, _GREEN, _WHITE, _BLACK)[rng.integers(5)] + rng.normal(0, 10, 3)
    sag = (_V - 0.45) * (1 + rng.uniform(0.2, 1) * _U**2) + 0.015 * _sample_noise(rng, 4)
    pleats = (sag * rng.uniform(3, 6) + rng.random()) % 1 - 0.5
    is_hem = 0.08 + 0.2 * _U**2 > _V
    return colour.astype(np.float32), np.where(is_hem, np.float32(0.12), pleats * rng.uniform(0.08, 0.3))


def _sample_respirator_fabric(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    base_colour = (_WHITE, _WHITE, _GREEN, _BLACK)[rng.integers(4)] + rng.normal(0, 6, 3)
    colour = np.tile(base_colour, (_TEXTURE_SIZE, _TEXTURE_SIZE, 1))
    if rng.random() < 0.4:  # an exhalation valve
        centre, radius = (int(rng.integers(14, 50)), int(rng.integers(24, 40))), int(rng.integers(5, 9))
        cv2.circle(colour, centre, radius, rng.normal(rng.uniform(40, 220), 20, 3).tolist(), cv2.FILLED)
    ridge = np.tanh((_U + rng.normal(0, 0.08)) * rng.uniform(3, 30)) * rng.normal(0, 0.1)
    return colour.astype(np.float32), ridge - 0.3 * (abs(_V - 0.07) < 0.02) * (abs(_U) < 0.3)


def _sample_cloth_fabric(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    palette = (rng.uniform(0, 255, (3, 3)) * rng.uniform(0.2, 1, (3, 1))).astype(np.float32)
    if rng.random() < 0.45:
        palette[0] = (_BLACK, _BLACK, _WHITE)[rng.integers(3)] + rng.normal(0, 5, 3)
    pattern = np.zeros((_TEXTURE_SIZE, _TEXTURE_SIZE), np.uint8)  # indices into the palette
    match rng.integers(6):
        case 0:  # stripes, or checks
            for _ in range(rng.integers(1, 3)):
                pattern += np.sin(rng.normal(0, 14) * _U + rng.normal(0, 28) * _V) > rng.uniform(0, 0.7)
        case 1 | 2:  # floral or camouflage
            noise = _sample_noise(rng, int(rng.integers(4, 24)))
            pattern[noise > 0.5], pattern[noise < -0.7] = 1, 2
        case 3:  # text
            letters = "".join(map(chr, rng.integers(65, 91, rng.integers(1, 6))))
            origin = (int(rng.integers(4, 36)), int(rng.integers(22, 48)))
            cv2.putText(pattern, letters, origin, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.3, 0.8), 255)
            pattern, palette[1] = pattern // 128, 255 - palette[0]
    return palette[pattern], rng.uniform(0, 0.15) * np.exp(-((_U * 6) ** 2))


def _sample_wrinkles(rng: np.random.Generator) -> np.ndarray:
    """Sample the shading (64, 64) of creases that radiate from the straps."""
    phase = (_V - rng.uniform(0.2, 0.5)) / (1.3 - np.abs(_U)) + 0.08 * _sample_noise(rng, 5)
    return np.abs(np.sin(rng.uniform(3, 9) * phase + rng.uniform(0, 3))) * np.abs(_U) - 0.3


def _sample_nose_shading(rng: np.random.Generator) -> np.ndarray:
    """Sample shading (64, 64) that is bright over the bridge of the nose and dark under its tip."""
    tip_offset = _V - rng.uniform(0.2, 0.35)
    return -np.tanh(12 * tip_offset) * np.exp(-((_U * 3) ** 2) - (tip_offset * 4) ** 2)


def _sample_noise(rng: np.random.Generator, grid_size: int) -> np.ndarray:
    coarse = rng.standard_normal((grid_size, grid_size), np.float32)
    return cv2.resize(coarse, (_TEXTURE_SIZE, _TEXTURE_SIZE), interpolation=cv2.INTER_CUBIC)


def _interpolate_polyline(points: np.ndarray, position: float | np.ndarray) -> np.ndarray:
    """Interpolate `points` (N, 2) at the fractional index or indices `position`."""
    return np.stack([np.interp(position, np.arange(len(points)), axis) for axis in points.T], axis=-1)


def _compute_top_edge(top: np.ndarray, corner: np.ndarray, down: np.ndarray, exponent: float) -> np.ndarray:
    """Compute the edge (8, 2) from `top`, on the nose, to one `corner`."""
    fraction = np.linspace(0, 1, 8)[:, None]
    drop = down * ((corner - top) @ down) / (down @ down)
    return top + (corner - top - drop) * fraction + drop * np.sin(fraction * np.pi / 2) ** (2 * exponent)


def _to_fixed_point(points: np.ndarray) -> np.ndarray:
    return np.round(points * 2**_FRACTION_BITS).astype(np.int32)
