"""An ideal print of a photo, bent and rotated in front of a camera. Only its geometry is detectable."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from facevouch.faces.face import Face, Image

SHAPES = ("flat", "curled", "curled askew", "folded", "domed")
_AXES = {"left": (0, -1, 0), "right": (0, 1, 0), "up": (-1, 0, 0), "down": (1, 0, 0)}


@dataclass(frozen=True)
class BentPrint:
    """Lengths are in face sizes, from the face's centre. The bend's axis adapts to each direction."""

    photo: Image
    face: Face
    shape: str
    bend: float
    skew: float  # radians
    distance: float
    cut_out: bool
    shading: float
    noise: float

    @classmethod
    def sample(cls, photo: Image, face: Face, shape: str, rng: np.random.Generator) -> "BentPrint":
        """Sample the parameters of a print of `photo` that shows `face` and has `shape`, with `rng`."""
        return cls(
            photo,
            face,
            shape,
            bend=0 if shape == "flat" else rng.uniform(0.8, 2),
            skew=rng.uniform(-0.6, 0.6) if shape == "curled askew" else 0,
            distance=rng.uniform(2.5, 6),
            cut_out=rng.random() < 0.5,
            shading=rng.uniform(-0.5, 0.5),
            noise=rng.uniform(0, 6),
        )

    def render(self, direction: str, degrees: float, rng: np.random.Generator) -> Image:
        """Render the print rotated by `degrees` towards `direction`, with noise from `rng`."""
        height, width = self.photo.shape[:2]
        rotation = Rotation.from_rotvec(np.radians(degrees) * np.array(_AXES[direction])).as_matrix()
        pixels = np.stack(np.meshgrid(np.arange(0, width, 4), np.arange(0, height, 4)), axis=-1)
        rays = np.dstack(
            [(pixels + 1.5 - self.face.centre) / self.face.size, np.full(pixels.shape[:2], self.distance)]
        )
        camera_position, rays = np.array([0, 0, -self.distance]) @ rotation, rays / self.distance @ rotation
        # Ray marching: find each ray's first intersection with the surface.
        depths = self.distance + np.linspace(-1.5, 2, 36)
        points = camera_position + depths[:, None, None, None] * rays
        signed_distance = points[..., 2] - self._compute_depth(points, direction)
        crossing_index = np.maximum((signed_distance > 0).argmax(axis=0), 1)[None]
        before, after = (
            np.take_along_axis(signed_distance, index, axis=0)[0]
            for index in (crossing_index - 1, crossing_index)
        )
        depth = depths[crossing_index[0] - 1] + (depths[1] - depths[0]) * before / (before - after - 1e-9)
        surface_point = (camera_position + depth[..., None] * rays)[..., :2]
        normalised_radius = (
            np.hypot(surface_point[..., 0] / 0.7, (surface_point[..., 1] + 0.15) / 0.95)
            if self.cut_out
            else np.abs(surface_point).max(-1) / 1.3
        )
        coverage = ((before <= 0) & (after > 0) & (normalised_radius < 1)).astype(np.float32)
        light = 1 + self.shading * np.sin(np.radians(degrees)) * np.tanh(2 * surface_point.sum(axis=-1))
        surface_point, coverage, light = (
            cv2.resize(array.astype(np.float32), None, fx=4, fy=4)[:height, :width]
            for array in (surface_point, coverage, light)
        )
        source = (surface_point * self.face.size + self.face.centre).astype(np.float32)
        print_pixels = cv2.remap(self.photo, source, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        background = np.median(self.photo[:8], axis=(0, 1))
        frame = background + (print_pixels * light[..., None] - background) * coverage[..., None]
        return (frame + self.noise * rng.standard_normal((height, width, 1))).clip(0, 255).astype(np.uint8)

    def _compute_depth(self, points: np.ndarray, direction: str) -> np.ndarray:
        angle = self.skew + (np.pi / 2 if direction in ("up", "down") else 0)
        lateral_offset = points[..., 0] * np.cos(angle) + points[..., 1] * np.sin(angle)
        if self.shape == "folded":
            return 0.45 * self.bend * np.abs(lateral_offset)
        if self.shape == "domed":
            lateral_offset = np.hypot(points[..., 0], 0.7 * points[..., 1])
        return self.bend * lateral_offset**2 / (1 + np.sqrt((1 - (self.bend * lateral_offset) ** 2).clip(0)))
