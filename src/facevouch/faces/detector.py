"""Face detection with BlazeFace (short range), within one region of an image."""

from dataclasses import dataclass

import numpy as np

from facevouch.faces.face import Image
from facevouch.faces.network import FaceNetwork
from facevouch.faces.roi import RegionOfInterest
from facevouch.runtime.pretrained_assets import DETECTOR_FILE

_INPUT_SIDE = 128
_MIN_SCORE = 0.3


def _build_anchors(grid_side: int, anchors_per_cell: int) -> np.ndarray:
    centres = (np.arange(grid_side) + 0.5) * _INPUT_SIDE / grid_side
    return np.stack(np.meshgrid(centres, centres), axis=-1).reshape(-1, 2).repeat(anchors_per_cell, axis=0)


_ANCHORS = np.concatenate([_build_anchors(16, 2), _build_anchors(8, 6)])  # (896, 2)


@dataclass(frozen=True, slots=True)
class Detection:
    """A face's box, and the detector's score in [0, 1]."""

    box: RegionOfInterest  # rotated to the line of the eyes
    score: float


class Detector:
    """Detects faces whose size is from about a tenth of the region's side to nearly all of it."""

    def __init__(self) -> None:
        self._network = FaceNetwork(DETECTOR_FILE, black_level=-1)

    def __call__(self, image: Image, region: RegionOfInterest) -> list[Detection]:
        """Return the detections in `region` of `image`, RGB uint8 (H, W, 3), in image coordinates."""
        offsets, logits = self._network(region.crop(image, _INPUT_SIDE))
        scores = 1 / (1 + np.exp(-logits[:, 0].clip(-30, 30)))
        is_candidate = scores >= _MIN_SCORE
        # Each row of `offsets` is a centre, a width, a height and six keypoints.
        offsets, scores = offsets[is_candidate], scores[is_candidate]
        matrix = region.compute_crop_to_image_matrix(_INPUT_SIDE)
        centres = (offsets[:, :2] + _ANCHORS[is_candidate]) @ matrix[:, :2].T + matrix[:, 2]
        sides = offsets[:, 2:4].max(axis=1) * region.side / _INPUT_SIDE
        eye_lines = (offsets[:, 6:8] - offsets[:, 4:6]) @ matrix[:, :2].T
        rows = np.column_stack([centres, sides, eye_lines])

        # Weighted non-maximum suppression: the mean of a face's anchors is more stable than the best one.
        detections = []
        while len(rows):
            best_index = scores.argmax()
            is_same_face = np.hypot(*(rows[:, :2] - rows[best_index, :2]).T) <= abs(rows[best_index, 2]) / 2
            x, y, side, eye_dx, eye_dy = np.average(rows[is_same_face], axis=0, weights=scores[is_same_face])
            box = RegionOfInterest(x, y, side, np.arctan2(eye_dy, eye_dx))
            detections.append(Detection(box, float(scores[best_index])))
            rows, scores = rows[~is_same_face], scores[~is_same_face]
        return detections
