"""IJB-C and IJB-B in InsightFace's layout: pairs of templates, pooled from photos and video frames."""

import warnings
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from facevouch.data.recognition.pairs.pairs import Pairs, Pooling
from facevouch.errors import DataError

_PAIR_LIST_SUFFIX = "template_pair_label.txt"
_MEMBER_DTYPE = [("name", object), ("template", np.uint32), ("medium", np.uint32)]
_DETECTION_DTYPE = [("name", object), ("points", float, (5, 2)), ("score", float)]
_PAIR_DTYPE = [("templates", np.uint32, 2), ("label", np.uint8)]
_MAX_TEMPLATE_ID = 10**7


def read_ijb(path: Path, image_directory: Path | None) -> Pairs:
    """Read an IJB pair list, and the template and landmark lists beside it.

    Args:
        path: Such as `meta/ijbc_template_pair_label.txt`.
        image_directory: By default, `loose_crop` beside `meta`.
    """
    if not path.name.endswith(_PAIR_LIST_SUFFIX):
        raise DataError(f"{path} is not an IJB pair list.", f"Pass the file meta/ijbc_{_PAIR_LIST_SUFFIX}.")
    prefix = path.name.removesuffix(_PAIR_LIST_SUFFIX)
    members = _load_records(path.with_name(f"{prefix}face_tid_mid.txt"), _MEMBER_DTYPE)
    detections = _load_records(path.with_name(f"{prefix}name_5pts_score.txt"), _DETECTION_DTYPE)
    if len(members) != len(detections):
        raise DataError(f"{path.parent} lists {len(members)} images, and landmarks for {len(detections)}.")
    if not all(np.isfinite(detections[field]).all() for field in ("points", "score")):
        raise DataError(f"A landmark or detector score in {path.parent} is not a finite number.")

    ids, templates = np.unique(members["template"], return_inverse=True)
    _, media, counts = np.unique(members[["template", "medium"]], return_inverse=True, return_counts=True)
    # Dividing by the frame count gives a whole video the weight of one photo.
    pooling = Pooling(templates, detections["score"] / counts[media], detections["points"])

    rows = _load_records(path, _PAIR_DTYPE)
    if rows["label"].max() > 1:
        raise DataError(f"{path} has the label {rows['label'].max()}; expected 0 or 1.")
    image_directory = image_directory or path.resolve().parent.parent / "loose_crop"
    photos = [image_directory / name for name in detections["name"]]
    return Pairs(photos, _find_indices(rows["templates"], ids, path), rows["label"] == 1, pooling=pooling)


def _find_indices(requested: np.ndarray, ids: np.ndarray, path: Path) -> np.ndarray:
    """Return the index in `ids` of each `requested` id. A lookup table is much faster than a search."""
    max_id = int(max(ids[-1], requested.max()))
    if max_id > _MAX_TEMPLATE_ID:
        raise DataError(f"Template id {max_id} in {path.parent} exceeds the maximum, {_MAX_TEMPLATE_ID}.")
    lookup = np.full(max_id + 1, -1, dtype=np.int32)
    lookup[ids] = np.arange(len(ids))
    indices = lookup[requested]
    if indices.min() < 0:
        raise DataError(f"{path} refers to template {requested[indices < 0][0]}, which has no images.")
    return indices


def _load_records(path: Path, dtype: DTypeLike) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="error"):  # NumPy only warns about an empty file
            return np.loadtxt(path, dtype=dtype, ndmin=1, comments=None, encoding="utf-8-sig")
    except (OSError, ValueError, Warning) as cause:
        raise DataError(f"Cannot read {path}: {cause}") from cause
