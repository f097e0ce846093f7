"""Print how often a person matches a synthetic identity card that holds another photo of them.

    python benchmarks/recognition/cards.py FACES [PEOPLE]

FACES is the `dev-faces` of training_set.py. A card is 1011 by 638 pixels, as one scanned at 300 dpi is.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from photos import enroll_each, is_match, list_test_people, select_single_face_photos
from PIL import Image, ImageDraw

from facevouch import Verifier

CARD, A4, PAPER = (1011, 638), (2480, 3508), (222, 230, 238)


def render_card(photo: Image.Image, ghost: float = 0) -> Image.Image:
    """Draw `photo` tinted under security lines, with a fainter copy of `ghost` times its size."""
    portrait = photo.crop((45, 20, 205, 230)).resize((300, 394), Image.Resampling.BICUBIC)
    image = Image.new("RGB", CARD, PAPER)
    image.paste(Image.blend(portrait, Image.new("RGB", portrait.size, PAPER), 0.15), (50, 160))
    if ghost:
        small = portrait.convert("L").convert("RGB").resize((round(ghost * 300), round(ghost * 394)))
        image.paste(Image.blend(small, Image.new("RGB", small.size, PAPER), 0.4), (740, 260))
    draw, x = ImageDraw.Draw(image, "RGBA"), np.arange(CARD[0])
    for y in range(0, CARD[1], 22):
        draw.line(
            np.column_stack([x, y + 14 * np.sin(x / 31 + y / 60)]).ravel().tolist(), (70, 120, 170, 50), 1
        )
    for row, text in enumerate(("IDENTITY CARD", "SPECIMEN", "No. 0000 0000", "Valid until 00.00.0000")):
        draw.text((380, 60 + 110 * row), text, (20, 20, 40), font_size=34)
    return image


def render_rotated_card(degrees: int, photo: Image.Image) -> Image.Image:
    return render_card(photo).rotate(degrees, expand=True)


def render_page(degrees: int, photo: Image.Image) -> Image.Image:
    page = Image.new("RGB", A4, "white")
    page.paste(render_rotated_card(degrees, photo), (300, 420))
    return page


REFERENCES = {
    "The photo itself": lambda photo: photo,
    **{
        f"A card rotated by {degrees} degrees": partial(render_rotated_card, degrees)
        for degrees in (0, 90, 180, 270)
    },
    "A card on an A4 page": partial(render_page, 0),
    "A card on its side on an A4 page": partial(render_page, 90),
    "A card with a ghost portrait of 75%": partial(render_card, ghost=0.75),
}

if __name__ == "__main__":
    verifier, count = Verifier(), int(sys.argv[2]) if len(sys.argv) > 2 else 60
    firsts, seconds = zip(
        *select_single_face_photos(verifier, list_test_people(Path(sys.argv[1])), count, photos=2),
        strict=True,
    )
    probes = enroll_each(verifier, seconds)
    for name, render in REFERENCES.items():
        results = list(map(partial(is_match, verifier), enroll_each(verifier, map(render, firsts)), probes))
        print(f"| {name} | {sum(results)} of {len(results)} |", flush=True)
