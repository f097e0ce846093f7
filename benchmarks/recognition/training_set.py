"""Write the manifest of the default recogniser's training, calibration and test photos.

    python benchmarks/recognition/training_set.py CORPORA OUT

CORPORA holds `dev-faces` (`lfw/images`, `lfw/protocol`, `cfp/Data`, `mfr2`), `dev-portraits` (a directory
for each person), and `dev-masks`, `dev-phones`, `dev-liveness` and `dev-vendors`, each with a manifest.
OUT gets `faces.csv` and the frames that are extracted from videos.
"""

import csv
import hashlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from facevouch.media.source import open_media

MAX_PHOTOS_PER_PERSON = 20  # LFW has hundreds of a few people
MAX_FRAME_SIDE = 1280
# The number of people for training and for calibration. The rest of each source is for testing.
SPLIT_SIZES = {"comask20": (54, 40), "fapa": (4, 6), "ravikumar": (5, 0)}
# DevTrain names whose photos the teacher matched to someone in DevTest: aliases, or LFW's labelling errors.
ALIASES_OF_TEST_PEOPLE = {
    "Andrew_Gilligan",
    "Bison_Dele",
    "Choi_Sung-hong",
    "Diana_Taurasi",
    "Hasan_Wirayuda",
    "Noer_Moeis",
    "Raul_Ibanez",
    "Ray_Young",
    "Takahiro_Mori",
    "Talisa_Bratt",
    "Yingfan_Wang",
}
# Portraits that the teacher matched to a calibration or test person, with a cosine of 0.44 or more.
PORTRAITS_OF_HELD_OUT_PEOPLE = {
    *(40, 55, 56, 62, 84, 172, 186, 258, 264, 298, 405, 440, 448, 452),
    *(605, 606, 607, 620, 670, 702, 714, 811, 815, 839, 934, 938, 948),
}


class Row(NamedTuple):
    path: Path
    subject: str
    source: str
    split: str  # empty: the recipe's `held_out` decides
    masked: bool = False


def split_words(name: str) -> list[str]:
    return re.findall(r"[A-Z][a-z]*|[a-z]+", name)


def normalise_name(name: str) -> str:
    return "".join(split_words(name)).lower()


def abbreviate_name(name: str) -> tuple[str, str]:
    """Return the part of `name` that Joe Biden and Joseph Biden share."""
    return normalise_name(name)[:2], split_words(name)[-1].lower()


def is_similar_name(name: str, others: list[str]) -> bool:
    """The lists misspell and shorten names, so an exact comparison would miss some people."""
    close = get_close_matches(normalise_name(name), map(normalise_name, others), cutoff=0.87)
    return bool(close) or abbreviate_name(name) in map(abbreviate_name, others)


def list_press_photos(faces: Path) -> Iterator[Row]:
    """Yield LFW DevTrain and CFP without the test people, and then LFW DevTest and MFR2."""
    train, test = (
        (faces / f"lfw/protocol/peopleDev{part}.txt").read_text().split()[1::2] for part in ("Train", "Test")
    )
    mfr2_names = sorted(person.name for person in (faces / "mfr2").glob("*/"))
    photos: dict[str, list[Path]] = defaultdict(list)
    for name in train:
        if name not in ALIASES_OF_TEST_PEOPLE and not is_similar_name(name, mfr2_names):
            photos[normalise_name(name)] += sorted((faces / "lfw/images" / name).glob("*.jpg"))
    for number, name in enumerate((faces / "cfp/Data/list_name.txt").read_text().splitlines(), start=1):
        if not is_similar_name(name, test + mfr2_names):
            # One person under two spellings would count as a false match in calibration.
            person, *_ = *get_close_matches(normalise_name(name), photos, cutoff=0.9), normalise_name(name)
            photos[person] += sorted((faces / f"cfp/Data/Images/{number:03}").glob("*/*.jpg"))
    for person, paths in photos.items():
        yield from (Row(path, person, "press", "") for path in paths[-MAX_PHOTOS_PER_PERSON:])
    for source, directory, names in (("lfw", "lfw/images", test), ("mfr2", "mfr2", mfr2_names)):
        for name in names:
            paths = sorted((faces / directory / name).glob("*.*"))
            yield from (Row(path, f"{source}:{name}", source, "test") for path in paths)


def list_portraits(portraits: Path) -> Iterator[Row]:
    for path in sorted(portraits.glob("*/*.jpg")):
        split = "test" if int(path.parent.name[1:]) in PORTRAITS_OF_HELD_OUT_PEOPLE else "train"
        yield Row(path, f"portraits:{path.parent.name}", "portraits", split)


def list_selfies(corpus: Path, output_directory: Path) -> Iterator[Row]:
    """Yield a photo, or frames, of each live sample in the manifest of `corpus`."""
    with (corpus / "manifest.csv").open(encoding="utf-8") as file:
        samples = [sample for sample in csv.DictReader(file) if sample["label"] == "live"]
    splits = assign_splits(samples)
    for sample in samples:
        path, split = corpus / sample["path"], splits[sample["subject"]]
        if not path.exists():
            continue
        if sample["kind"] == "image":
            paths = [path]
        else:
            paths = extract_frames(path, 3 if split == "train" else 1, output_directory / sample["path"])
        source = sample["source"] if split == "test" or sample["source"] in SPLIT_SIZES else "webcams"
        masked = sample.get("shows", "").startswith("mask")
        yield from (Row(path, sample["subject"], source, split, masked) for path in paths)


def assign_splits(samples: list[dict[str, str]]) -> dict[str, str]:
    """Return each subject's split. Terms that allow only evaluation put a whole source in the test split."""
    splits = {sample["subject"]: "train" if sample["use"] == "train" else "test" for sample in samples}
    for source, (train_count, dev_count) in SPLIT_SIZES.items():
        subjects = {sample["subject"] for sample in samples if sample["source"] == source}
        for rank, subject in enumerate(
            sorted(subjects, key=lambda name: hashlib.sha256(name.encode()).digest())
        ):
            if rank >= train_count:
                splits[subject] = "dev" if rank < train_count + dev_count else "test"
    return splits


def extract_frames(video: Path, count: int, directory: Path) -> list[Path]:
    """Write `count` evenly spaced frames of `video` to `directory`, unless they are there."""
    if not directory.exists():
        with open_media(video) as source:
            indices = np.linspace(0, len(source.seconds), count, endpoint=False).astype(int).tolist()
            frames = list(source.read(indices, MAX_FRAME_SIDE))
        directory.mkdir(parents=True)
        for index, frame in enumerate(frames):
            Image.fromarray(frame).save(directory / f"{index}.jpg", quality=95)
    return sorted(directory.glob("*.jpg"))


def write_manifest(corpora: Path, output_directory: Path) -> None:
    rows = [*list_press_photos(corpora / "dev-faces"), *list_portraits(corpora / "dev-portraits")]
    for name in ("masks", "phones", "liveness", "vendors"):
        rows += list_selfies(corpora / f"dev-{name}", output_directory / "frames")
    with (output_directory / "faces.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([Row._fields, *rows])


if __name__ == "__main__":
    write_manifest(*(Path(argument).resolve() for argument in sys.argv[1:]))
