"""A training set's faces, found and aligned once.

A cache is a directory of shards, each with up to 1,024 JPEG crops, and `faces.json`, which is written last.
It needs neither the photos nor the face models, so it can be copied to the machine that trains.
"""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from facevouch.base_config import BaseConfig
from facevouch.concurrency import get_cpu_count
from facevouch.data.recognition.identities import Photo, Split, list_photos
from facevouch.errors import DataError, FaceError, MediaError
from facevouch.faces.finder import FaceFinder
from facevouch.faces.roi import RegionOfInterest
from facevouch.files import compute_fingerprint, write_atomically
from facevouch.media.source import open_media
from facevouch.progress import track_progress
from facevouch.recognition.crops import CROP_SIZE, align, estimate_alignment, select_central_face

_INDEX_FILE = "faces.json"
_PHOTOS_PER_SHARD = 1024
_JPEG_QUALITY = 94
_ALIGNED_FACE_REGION = RegionOfInterest(56, 72, 84)  # the detector's box in a crop that is aligned already


class _Index(BaseConfig):
    format_version: Literal[1] = 1
    names: list[str]
    shards: list[str]
    sources: dict[str, str] = Field({})  # by name, where a manifest gives one
    splits: dict[str, Split] = Field({})


class FaceCache:
    """N aligned faces of P people, by index.

    Attributes:
        names: P names.
        sources: (P,) str, empty where the data names no source.
        splits: (P,) str, empty where the data names no split.
        identities: (N,), each face's index into `names`.
        masked: (N,) bool, whether the data labels the face as wearing a real mask.
    """

    def __init__(self, directory: Path) -> None:
        try:
            index = _Index.model_validate_json((directory / _INDEX_FILE).read_bytes())
            self._shards = [safe_open(directory / shard, "numpy") for shard in index.shards]
            identities = [shard.get_tensor("identities") for shard in self._shards]
        except (OSError, ValidationError, SafetensorError) as cause:
            raise DataError(
                f"The face cache {directory} is damaged.", "Delete it and train again."
            ) from cause
        self.directory, self.names = directory, index.names
        self.sources = np.array([index.sources.get(name, "") for name in index.names])
        self.splits = np.array([index.splits.get(name, "") for name in index.names])
        self.identities = np.concatenate(identities)
        self._shard_starts = np.cumsum([0, *map(len, identities)])
        self.masked = np.zeros(len(self.identities), bool)
        for start, shard in zip(self._shard_starts, self._shards, strict=False):
            if "masked_rows" in shard.keys():  # noqa: SIM118 (not a dict)
                self.masked[start + shard.get_tensor("masked_rows")] = True

    def __reduce__(self) -> tuple:
        return FaceCache, (self.directory,)  # A loader process opens the shards for itself.

    def __len__(self) -> int:
        return len(self.identities)

    def close(self) -> None:
        """Unmap the shards, which Windows cannot delete until then."""
        self._shards.clear()

    def read_face(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the RGB crop (112, 112, 3) uint8 at `index`, and its landmarks (68, 2) in pixels."""
        shard_index = int(np.searchsorted(self._shard_starts, index, side="right")) - 1
        shard, row = self._shards[shard_index], int(index - self._shard_starts[shard_index])
        start, end = shard.get_slice("bounds")[row : row + 2].tolist()
        crop = cv2.imdecode(shard.get_slice("jpeg")[start:end], cv2.IMREAD_COLOR_RGB)
        return np.asarray(crop), shard.get_slice("landmarks")[row].astype(np.float32)


def list_inputs(data: Path) -> Sequence[object]:
    """List what `cache_faces` would read from `data`, so that a run can detect a change."""
    return [(data / _INDEX_FILE).read_bytes()] if (data / _INDEX_FILE).is_file() else list_photos(data)


def cache_faces(data: Path, directory: Path) -> FaceCache:
    """Align the photos in `data` into `directory`, reusing unchanged shards. `data` may itself be a cache."""
    if (data / _INDEX_FILE).is_file():
        return FaceCache(data)
    photos = list_photos(data)
    identities = {name: index for index, name in enumerate(dict.fromkeys(photo.identity for photo in photos))}
    finder, shards = FaceFinder(), []
    starts = range(0, len(photos), _PHOTOS_PER_SHARD)
    for start in track_progress(starts, "Aligning faces, in thousands", len(starts)):
        members = [(photo, identities[photo.identity]) for photo in photos[start : start + _PHOTOS_PER_SHARD]]
        labels = [(identity, photo.masked) for photo, identity in members]
        shards.append(
            f"{compute_fingerprint(*labels, *(photo.get_media() for photo, _ in members))}.safetensors"
        )
        if not (directory / shards[-1]).exists():
            write_atomically(directory / shards[-1], _build_shard(dict(members), finder))
    index = _Index(
        names=list(identities),
        shards=shards,
        sources={photo.identity: photo.source for photo in photos if photo.source},
        splits={photo.identity: photo.split for photo in photos if photo.split},
    )
    write_atomically(directory / _INDEX_FILE, index.model_dump_json())
    return FaceCache(directory)


def _build_shard(identities: dict[Photo, int], finder: FaceFinder) -> bytes:
    with ThreadPoolExecutor(get_cpu_count()) as pool:
        faces = dict(zip(identities, pool.map(partial(_encode_face, finder), identities), strict=True))
    found = {photo: face for photo, face in faces.items() if face}
    images = [jpeg for jpeg, _ in found.values()]
    return save(
        {
            "jpeg": np.frombuffer(b"".join(images), np.uint8),
            "bounds": np.cumsum([0, *map(len, images)]),
            "landmarks": np.array([points for _, points in found.values()], np.float16),
            "identities": np.array([identities[photo] for photo in found], np.int64),
            "masked_rows": np.flatnonzero([photo.masked for photo in found]),
        }
    )


def _encode_face(finder: FaceFinder, photo: Photo) -> tuple[bytes, np.ndarray] | None:
    """Return the crop as JPEG with its landmarks (68, 2), or None if `photo` is unusable."""
    try:
        crop, landmarks = _align_photo(finder, photo)
    except (MediaError, FaceError) as error:
        logging.getLogger(__name__).warning("Skipped %s: %s", photo, error.message)
        return None
    _, jpeg = cv2.imencode(".jpg", crop[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return jpeg.tobytes(), landmarks[:, :2]


def _align_photo(finder: FaceFinder, photo: Photo) -> tuple[np.ndarray, np.ndarray]:
    with open_media(photo.get_media()) as source:
        (image,) = source.read([0])
    if image.shape[:2] == (CROP_SIZE, CROP_SIZE):  # as the published training sets are
        return image, finder.fit_landmarks(image, _ALIGNED_FACE_REGION).landmarks
    face = select_central_face(image, finder.find_faces(image))
    if face is None:
        raise FaceError("It shows no face.")
    return align(image, face.five_points), face.warp(estimate_alignment(face.five_points)).landmarks
