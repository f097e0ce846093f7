"""Readers for the pair lists of face verification benchmarks."""

from pathlib import Path

from facevouch.data.recognition.pairs.agedb import read_agedb
from facevouch.data.recognition.pairs.cfp import read_cfp
from facevouch.data.recognition.pairs.ijb import read_ijb
from facevouch.data.recognition.pairs.insightface_bin import read_bin
from facevouch.data.recognition.pairs.lfw import read_calfw, read_lfw, read_mfr2
from facevouch.data.recognition.pairs.pairs import Pairs
from facevouch.errors import DataError

__all__ = ["FORMATS", "Pairs", "read_pairs"]

FORMATS = ("lfw", "mfr2", "calfw", "cplfw", "cfp", "agedb", "bin", "ijbc")


def read_pairs(path: Path, format: str, image_directory: Path | None = None) -> Pairs:
    """Read a benchmark's pairs, omitting those that need a missing file.

    Args:
        path: The pair list or, for `cfp`, the split's directory.
        format: One of `FORMATS`, in any letter case.
        image_directory: By default, the directory that the benchmark's layout specifies.
    """
    directory = image_directory or path.parent
    match format.lower():
        case "lfw":
            all_pairs = read_lfw(path, directory)
        case "mfr2":
            all_pairs = read_mfr2(path, directory)
        case "calfw" | "cplfw":
            all_pairs = read_calfw(path, directory)
        case "cfp":
            all_pairs = read_cfp(path, image_directory)
        case "agedb":
            all_pairs = read_agedb(path, directory)
        case "bin":
            all_pairs = read_bin(path)
        case "ijbc":
            all_pairs = read_ijb(path, image_directory)
        case _:
            raise DataError(f"There is no pair format {format!r}.", f"Use one of: {', '.join(FORMATS)}.")
    if not len(all_pairs.is_mated):
        raise DataError(f"{path} lists no pairs.")
    pairs = all_pairs.drop_missing_files()
    if not len(pairs.is_mated):
        raise DataError(
            f"Every pair in {path} has a missing image; expected paths like {all_pairs.photos[0]!s}.",
            "Pass the image directory as --images.",
        )
    return pairs
