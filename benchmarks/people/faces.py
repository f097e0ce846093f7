"""The embeddings on which search thresholds are evaluated, cached in a directory."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from facevouch import Verifier
from facevouch.data.masks import apply_mask, sample_mask_style
from facevouch.recognition.crops import select_central_face

MAX_PHOTO_COUNT = 3  # per person
MASK_STYLE_COUNT = 4  # few, so that many people wear an identical synthetic mask, as at one workplace


class Faces(NamedTuple):
    """The embeddings of the N photos that could be enrolled. The field names are the keys of a cache file."""

    vectors: np.ndarray  # (N, D)
    masked: np.ndarray  # (N,), as predicted by the model
    people: np.ndarray  # (N,) names
    photos: np.ndarray  # (N,) names
    refused: np.ndarray  # the failure reason of each photo that could not be enrolled

    def select_rows(self, rows: np.ndarray) -> "Faces":
        """Return the faces at `rows`, an array of indices or a boolean mask of shape (N,)."""
        return Faces(*(column[rows] for column in self[:4]), self.refused)


def load_or_compute(
    cache_directory: Path, name: str, verifier: Verifier, compute: Callable[[], Faces]
) -> Faces:
    """Return the set `name` for `verifier`'s model from `cache_directory`, calling `compute` on a miss."""
    file = cache_directory / f"{name}-{verifier.embedder.model[:12]}.npz"
    if not file.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        np.savez(file, **compute()._asdict())
    return Faces(**np.load(file))


def list_lfw_photos(data_directory: Path, max_count: int = MAX_PHOTO_COUNT) -> list[Path]:
    """List up to `max_count` photos of each LFW DevTest person under `data_directory`."""
    names = (data_directory / "lfw/protocol/peopleDevTest.txt").read_text().split()[1::2]
    return [
        photo
        for name in names
        for photo in sorted((data_directory / "lfw/images" / name).glob("*.jpg"))[:max_count]
    ]


def embed_photos(verifier: Verifier, photos: list[Path], is_masked: bool = False) -> Faces:
    """Enroll the central face of each of `photos` with `verifier`, synthetically masked if `is_masked`."""
    styles = [sample_mask_style(np.random.default_rng([1, seed])) for seed in range(MASK_STYLE_COUNT)]

    def enroll_photo(index: int) -> tuple:
        image = np.array(Image.open(photos[index]).convert("RGB"))
        if is_masked and (face := select_central_face(image, verifier.finder.find_faces(image))):
            image = apply_mask(image, face.landmarks[:, :2], styles[index % MASK_STYLE_COUNT])
        detections = verifier.faces(image)
        if not detections:
            return None, "no_face"
        central = min(detections, key=lambda face: np.hypot(*np.reshape(face.box, (2, 2)).mean(axis=0) - 0.5))
        return central.template, "".join(central.reasons[:1])

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(enroll_photo, range(len(photos))))
    rows = [
        (template.vector, template.masked, photo.parent.name, photo.name)
        for (template, _), photo in zip(results, photos, strict=True)
        if template
    ]
    return Faces(
        *map(np.array, zip(*rows, strict=True)), np.array([reason for _, reason in results if reason], str)
    )
