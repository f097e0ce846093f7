"""User-supplied face boxes or landmarks for one sample, such as the output of MTCNN and 3DDFA-V2."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from facevouch.data.table import Table, read_table
from facevouch.errors import DataError
from facevouch.faces import topology
from facevouch.faces.face import Face, Image
from facevouch.faces.finder import FaceFinder
from facevouch.faces.roi import RegionOfInterest

BOX_COLUMNS = ("left", "top", "right", "bottom")
POINT_COLUMNS = tuple(f"{axis}{point}" for point in range(68) for axis in "xyz")
_MIN_FACE_PIXELS = 4  # a smaller face indicates normalised coordinates
_MAX_COORDINATE = 1e5  # pixels


@dataclass(frozen=True, slots=True)
class FaceAnnotations:
    """The landmarks, or only the box, of each annotated frame."""

    frames: dict[int, Face | RegionOfInterest]  # by frame index, from 0

    def get_face(self, frame_index: int, image: Image, finder: FaceFinder) -> Face | None:
        """Return the face annotated at `frame_index`, or None.

        For a box, `finder` fits landmarks in `image` (H, W, 3), which is that frame upright and at full size.
        """
        annotation = self.frames.get(frame_index)
        if isinstance(annotation, RegionOfInterest):
            return finder.fit_landmarks(image, annotation)
        return annotation


def read_face_annotations(path: Path) -> FaceAnnotations:
    """Read the CSV file at `path`, with `frame` and either `POINT_COLUMNS` or `BOX_COLUMNS`, in pixels."""
    table = read_table(path, ("frame",))
    names = POINT_COLUMNS if table.columns.keys() & POINT_COLUMNS else BOX_COLUMNS
    if missing := [name for name in names if name not in table.columns]:
        raise DataError(
            f"{path} has no column named {missing[0]!r}.",
            "It needs x0, y0, z0 to x67, y67, z67, or else left, top, right and bottom.",
        )
    rows = np.column_stack([table.parse_numbers(name) for name in names])
    frames: dict[int, Face | RegionOfInterest] = {}
    for index, (frame, values) in enumerate(zip(table.parse_numbers("frame").tolist(), rows, strict=True)):
        if frame < 0 or not frame.is_integer() or frame in frames:
            raise table.create_error(index, f"frame must be a unique non-negative integer; got {frame:g}.")
        if np.nan_to_num(values).any():  # detectors write zeros or empty cells for a frame with no face
            frames[int(frame)] = _parse_annotation(table, index, values)
    return FaceAnnotations(frames)


def _parse_annotation(table: Table, index: int, values: NDArray[np.float64]) -> Face | RegionOfInterest:
    if not (abs(values) < _MAX_COORDINATE).all():
        raise table.create_error(
            index, f"a coordinate is missing, or its magnitude reaches {_MAX_COORDINATE:g}."
        )
    if len(values) == len(BOX_COLUMNS):
        left, top, right, bottom = values.tolist()
        if min(right - left, bottom - top) < _MIN_FACE_PIXELS:
            raise table.create_error(index, "the box is empty.", "Give its edges in pixels, not its size.")
        return RegionOfInterest((left + right) / 2, (top + bottom) / 2, max(right - left, bottom - top))
    points = values.reshape(-1, 3).astype(np.float32)
    # The origin and sign of z differ between tools. The nose tip is always nearer the camera than the jaw.
    points[:, 2] -= points[:, 2].mean()
    if points[topology.NOSE_TIP, 2] > points[topology.JAW, 2].mean():
        points[:, 2] *= -1
    if (face := Face(points)).size < _MIN_FACE_PIXELS:
        raise table.create_error(
            index, f"the face size is only {face.size:.2g}.", "Give the landmarks in pixels."
        )
    return face
