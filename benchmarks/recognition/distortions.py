"""Print the false match rate when both photos have the same distortion, and the failures to enroll.

    python benchmarks/recognition/distortions.py FACES [PEOPLE]

FACES is the `dev-faces` of training_set.py. Only the masks share code with the distortions that
the model trained on.
"""

import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import skimage.data
from photos import enroll_each, is_match, list_test_people, select_single_face_photos
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from facevouch import Template, Verifier
from facevouch.data.masks import apply_mask, sample_mask_style
from facevouch.faces.face import Face

Distortion = Callable[[Image.Image, Face], Image.Image]
IMAGES_OF_PEOPLE = ("astronaut.png", "camera.png")


def pixelate(block: int, image: Image.Image, face: Face) -> Image.Image:
    return image.reduce(block).resize(image.size, Image.Resampling.NEAREST)


def blur(sigma: float, image: Image.Image, face: Face) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(sigma))


def expose(gain: float, image: Image.Image, face: Face) -> Image.Image:
    return image.point(lambda level: level * gain)


def scale_width(factor: float, image: Image.Image, face: Face | None) -> Image.Image:
    return image.resize((round(image.width * factor), image.height))


def add_mask_and_glasses(is_dark: bool, image: Image.Image, face: Face) -> Image.Image:
    """Everyone gets the same mask and the same glasses."""
    masked = Image.fromarray(
        apply_mask(np.array(image), face.landmarks, sample_mask_style(np.random.default_rng(2)))
    )
    draw, eyes, width = ImageDraw.Draw(masked), face.five_points[:2], round(0.045 * face.size)
    for eye in eyes:
        corners = (eye + face.size * np.array([[-0.17, -0.11], [0.17, 0.13]])).ravel().tolist()
        draw.rounded_rectangle(corners, 2 * width, (20, 18, 22) if is_dark else None, (10, 10, 10), width)
    return masked


def add_beard(image: Image.Image, face: Face) -> Image.Image:
    """Everyone gets the same dark beard, from the nose to the jaw."""
    bearded, outline = image.copy(), face.landmarks[[*range(2, 15), 33], :2]
    ImageDraw.Draw(bearded).polygon(outline.ravel().tolist(), (45, 35, 30))
    return bearded


DISTORTIONS: dict[str, Distortion] = {
    **{f"Blocks of {block} pixels": partial(pixelate, block) for block in (5, 7, 10)},
    **{f"Blurred, sigma {sigma}": partial(blur, sigma) for sigma in (2.5, 4, 6)},
    **{f"Exposed {gain} times": partial(expose, gain) for gain in (2.5, 4, 0.15)},
    "A mask and dark glasses": partial(add_mask_and_glasses, True),
    "A mask and thick frames": partial(add_mask_and_glasses, False),
    **{f"Width times {factor}": partial(scale_width, factor) for factor in (0.75, 1.33)},
    "Full beard": add_beard,
    "Negative": lambda image, face: ImageOps.invert(image),
    "Upside down": lambda image, face: image.rotate(180),
}


def measure_false_matches(verifier: Verifier, images: list[Image.Image]) -> None:
    faces = [verifier.finder.find_faces(np.array(image))[0] for image in images]
    for name, distort in DISTORTIONS.items():
        enrolled = enroll_each(verifier, map(distort, images, faces))
        results = [is_match(verifier, *pair) for pair in combinations(enrolled, 2)]
        rejected = Counter(enrolment.value for enrolment in enrolled if not isinstance(enrolment, Template))
        print(
            f"| {name} | {rejected.total()} of {len(enrolled)} | {np.mean(results):.2%} | {dict(rejected)} |",
            flush=True,
        )


def measure_mated_pairs(verifier: Verifier, pairs: list[list[Image.Image]]) -> None:
    """Compare one photo of each person, with a changed width, with another as taken."""
    references = enroll_each(verifier, [first for first, _ in pairs])
    for factor in (1, 0.75, 1.33):
        probes = enroll_each(verifier, [scale_width(factor, second, None) for _, second in pairs])
        match_count = sum(map(partial(is_match, verifier), references, probes))
        failure_count = sum(not isinstance(probe, Template) for probe in probes)
        print(
            f"Width times {factor}: {match_count} of {len(pairs)} match, and {failure_count} fail to enroll"
        )


def measure_non_faces(verifier: Verifier) -> None:
    """scikit-image's sample images that show no person."""
    passed, count = [], 0
    for path in sorted(Path(skimage.data.__file__).parent.iterdir()):
        if path.suffix in (".png", ".jpg") and path.name not in IMAGES_OF_PEOPLE:
            count += 1
            if verifier.check(path).passed or isinstance(enroll_each(verifier, [path])[0], Template):
                passed.append(path.name)
    print(f"Of {count} images with no person, these are live or enrol: {passed}")


if __name__ == "__main__":
    shipped, count = Verifier(), int(sys.argv[2]) if len(sys.argv) > 2 else 80
    print("| Both photos | Failures to enroll | FMR | Reasons |")
    measure_false_matches(
        shipped,
        [
            first
            for (first,) in select_single_face_photos(shipped, list_test_people(Path(sys.argv[1])), count)
        ],
    )
    measure_mated_pairs(
        shipped, select_single_face_photos(shipped, list_test_people(Path(sys.argv[1])), count, 2)
    )
    measure_non_faces(shipped)
