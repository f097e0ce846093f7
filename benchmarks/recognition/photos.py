"""The test people's photos, and templates of them as `enroll` makes them."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from facevouch import Template, Verifier
from facevouch.errors import FaceError
from facevouch.reasons import Reason

Enrolment = Template | Reason  # or why there is none


def list_test_people(faces: Path) -> list[list[Path]]:
    """List the photos of each person in LFW DevTest."""
    names = (faces / "lfw/protocol/peopleDevTest.txt").read_text().split()[1::2]
    return list(filter(None, (sorted((faces / "lfw/images" / name).glob("*.jpg")) for name in names)))


def select_single_face_photos(
    verifier: Verifier, people: Iterable[list[Path]], count: int, photos: int = 1
) -> list[list[Image.Image]]:
    """Return the first `count` of `people` with `photos` photos that show nobody else."""
    selected = []
    for paths in people:
        images = [Image.open(path).convert("RGB") for path in paths[:photos]]
        if len(images) == photos and all(
            len(verifier.finder.find_faces(np.array(image))) == 1 for image in images
        ):
            selected.append(images)
        if len(selected) == count:
            break
    return selected


def enroll_each(verifier: Verifier, images: Iterable[Image.Image | Path]) -> list[Enrolment]:
    def enroll(image: Image.Image | Path) -> Enrolment:
        try:
            return verifier.enroll(image)
        except FaceError as error:
            return error.reasons[0]

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(enroll, images))


def is_match(verifier: Verifier, first: Enrolment, second: Enrolment) -> bool:
    return (
        isinstance(first, Template)
        and isinstance(second, Template)
        and verifier.compare(first, second).passed
    )
