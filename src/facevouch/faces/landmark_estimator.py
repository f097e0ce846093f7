"""Landmark estimation with Face Mesh: 468 points in three dimensions, of which 68 are the landmarks."""

from dataclasses import replace

import numpy as np

from facevouch.faces.face import Face, Image, warp_points
from facevouch.faces.network import FaceNetwork
from facevouch.faces.roi import RegionOfInterest
from facevouch.faces.topology import MESH_INDICES
from facevouch.runtime.pretrained_assets import MESH_FILE

_INPUT_SIDE = 192
_MARGIN = 1.5  # the crop scale that the model was trained with
PRESENCE_THRESHOLD = 8.0
_MAX_SHIFT = 0.1  # face sizes


class LandmarkEstimator:
    """Fits a mesh to a face, and returns it with the model's presence logit."""

    def __init__(self) -> None:
        self._network = FaceNetwork(MESH_FILE, black_level=0)

    def __call__(self, image: Image, box: RegionOfInterest) -> tuple[Face, float]:
        """Return the face in `box` of `image`, and the logit that a face is present."""
        face, presence = self._fit_mesh(image, box)
        if presence < PRESENCE_THRESHOLD:  # a second pass diverges from an unreliable mesh, as under a mask
            return face, presence
        # The detector's box is imprecise; a second pass on the first mesh's box is more stable.
        return self._fit_mesh(image, _compute_box(face))[0], presence

    def track_landmarks(self, image: Image, previous_face: Face) -> tuple[Face, float]:
        """Return the face and presence logit in `image` at the box of `previous_face`.

        A second pass runs if the face has moved.
        """
        face, presence = self._fit_mesh(image, _compute_box(previous_face))
        if presence >= PRESENCE_THRESHOLD:  # a head rotation within the same box needs no second pass
            shift = face.compute_shift(previous_face)
        else:
            shift = float(np.abs(face.landmarks - previous_face.landmarks).max())
        if shift > _MAX_SHIFT * previous_face.size:
            return self._fit_mesh(image, _compute_box(face))
        return face, presence

    def _fit_mesh(self, image: Image, box: RegionOfInterest) -> tuple[Face, float]:
        region = replace(box, side=box.side * _MARGIN)
        points, presence = self._network(region.crop(image, _INPUT_SIDE))
        mesh = warp_points(points.reshape(-1, 3), region.compute_crop_to_image_matrix(_INPUT_SIDE))
        return Face(mesh[MESH_INDICES], mesh), presence.item()


def _compute_box(face: Face) -> RegionOfInterest:
    points_2d = (face.landmarks if face.mesh is None else face.mesh)[:, :2]
    minimum, maximum = points_2d.min(axis=0), points_2d.max(axis=0)
    x, y = (minimum + maximum) / 2
    return RegionOfInterest(float(x), float(y), float((maximum - minimum).max()), face.roll)
