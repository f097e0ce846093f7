"""The landmarks and pose of one face in one image."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from facevouch.faces import topology

Image = NDArray[np.uint8]  # (H, W, 3), RGB
Points = NDArray[np.float32]

_NEUTRAL_PITCH = 5  # degrees that Face Mesh estimates for a level head


@dataclass(frozen=True, eq=False)
class Face:
    """Landmarks in pixels: x to the right, y down, z away from the camera on the same scale."""

    landmarks: Points  # (68, 3)
    mesh: Points | None = None  # (468, 3); None for user-supplied landmarks

    @cached_property
    def centre(self) -> Points:
        """The centre (2,) of the landmarks' bounding box, in pixels."""
        points_2d = self.landmarks[:, :2]
        return (points_2d.min(axis=0) + points_2d.max(axis=0)) / 2

    @cached_property
    def size(self) -> float:
        """The longer side of the landmarks' bounding box in pixels: about brow to chin at any yaw."""
        return float(np.ptp(self.landmarks[:, :2], axis=0).max())

    @cached_property
    def five_points(self) -> Points:
        """Eye centres, nose tip and mouth corners, (5, 2), each pair from left to right in the image."""
        points_2d = self.landmarks[:, :2]
        eyes = (points_2d[eye].mean(axis=0) for eye in (topology.LEFT_EYE, topology.RIGHT_EYE))
        return np.stack([*eyes, *points_2d[[topology.NOSE_TIP, topology.MOUTH_LEFT, topology.MOUTH_RIGHT]]])

    @cached_property
    def roll(self) -> float:
        """The clockwise angle of the line of the eyes, in radians."""
        eye_dx, eye_dy = self.five_points[1] - self.five_points[0]
        return float(np.arctan2(eye_dy, eye_dx))

    @property
    def quarter_turns(self) -> int:
        """The orientation: the number of right angles clockwise from upright, 0 to 3."""
        return round(self.roll / (np.pi / 2)) % 4

    @property
    def yaw(self) -> float:
        """The head's rotation in degrees to the subject's left, which is the image's right."""
        return self._compute_depth_angle(topology.JAW[0], topology.JAW[-1])

    @property
    def pitch(self) -> float:
        """The head's downward rotation in degrees."""
        return self._compute_depth_angle(topology.NOSE_BRIDGE[0], topology.CHIN)

    @property
    def rotation_angle(self) -> float:
        """The head's rotation from the frontal pose in degrees, in any direction."""
        return float(np.hypot(self.yaw, self.pitch - _NEUTRAL_PITCH))

    def _compute_depth_angle(self, start_index: int, end_index: int) -> float:
        line = self.landmarks[end_index] - self.landmarks[start_index]
        return float(np.degrees(np.arctan2(line[2], np.hypot(*line[:2]))))

    def compute_shift(self, other: "Face") -> float:
        """Return the largest difference from `other` in centre coordinate or size, in pixels."""
        return float(max(*abs(self.centre - other.centre), abs(self.size - other.size)))

    def mirror(self, width: int) -> "Face":
        """Return the face after a horizontal flip of an image that is `width` pixels wide."""
        return Face(warp_points(self.landmarks, np.array([[-1, 0, width], [0, 1, 0]]))[topology.MIRROR])

    def warp(self, matrix: NDArray[np.floating | np.integer]) -> "Face":
        """Return the face after its image is warped by the affine `matrix` (2, 3)."""
        return Face(warp_points(self.landmarks, matrix))


def warp_points(points: Points, matrix: NDArray[np.floating | np.integer]) -> Points:
    """Apply the affine `matrix` (2, 3) to `points` (..., 3). Depth is multiplied by its mean scale."""
    points_2d = points[..., :2] @ matrix[:, :2].T + matrix[:, 2]
    depth = points[..., 2:] * np.sqrt(abs(np.linalg.det(matrix[:, :2])))
    return np.concatenate([points_2d, depth], axis=-1).astype(np.float32)
