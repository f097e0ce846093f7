"""Heatmaps over faces, as in G²V²former's Figures 6 and 7. Weights are from 0 to 1."""

import cv2
import numpy as np
from matplotlib import colormaps

from facevouch.faces.topology import EDGES

DISPLAY_SIZE = 224
COLOUR_MAP = colormaps["turbo"]
_LANDMARK_COLOUR = (255, 214, 0)
_SUBPIXEL_BITS = 4


def resize_for_display(image: np.ndarray) -> np.ndarray:
    """Resize a square `image` to `DISPLAY_SIZE` pixels a side."""
    return cv2.resize(image, (DISPLAY_SIZE, DISPLAY_SIZE), interpolation=cv2.INTER_CUBIC)


def draw_heatmap(image: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Overlay a grid of `weights` (G, G) on a square RGB `image`, with warm colours for high values."""
    colours = COLOUR_MAP(resize_for_display(weights.astype(np.float32)).clip(0, 1), bytes=True)[..., :3]
    return cv2.addWeighted(_to_greyscale(resize_for_display(image)), 0.5, colours, 0.5, 0)


def draw_landmark_map(image: np.ndarray, landmarks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Draw `landmarks` (68, 3), from -1 to 1, with opacities `weights` (68,) on a tight crop of `image`."""
    pixels = (landmarks[:, :2] + 1) * len(image) / 2
    scale = DISPLAY_SIZE / (1.2 * np.ptp(pixels, axis=0).max())
    shift = DISPLAY_SIZE / 2 - scale * (pixels.min(axis=0) + pixels.max(axis=0)) / 2
    crop = cv2.warpAffine(image, np.column_stack([scale * np.eye(2), shift]), (DISPLAY_SIZE, DISPLAY_SIZE))
    canvas = _to_greyscale(crop) // 2
    points = ((scale * pixels + shift) * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.polylines(canvas, list(points[np.array(EDGES)]), False, (150,) * 3, 1, cv2.LINE_AA, _SUBPIXEL_BITS)
    opacity = np.zeros((DISPLAY_SIZE, DISPLAY_SIZE, 1), np.uint8)
    for index in np.argsort(weights):
        centre, radius = points[index].tolist(), 6 << _SUBPIXEL_BITS
        cv2.circle(opacity, centre, radius, (255 * float(weights[index]),), -1, cv2.LINE_AA, _SUBPIXEL_BITS)
    return (canvas + opacity / 255 * np.subtract(_LANDMARK_COLOUR, canvas)).astype(np.uint8)


def _to_greyscale(image: np.ndarray) -> np.ndarray:
    """Keep three channels. The image's own colours would be mistaken for the heatmap's."""
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
