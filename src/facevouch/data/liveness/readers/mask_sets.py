"""The 3D mask data sets 3DMAD and HKBU-MARs. HKBU-MARs has no official splits, so GRAD-GPAD's are used."""

from collections.abc import Container, Iterator
from pathlib import Path
from re import Match

from facevouch.data.liveness.manifest import Sample
from facevouch.data.liveness.readers.file_tree import FileTree

_STEM_PATTERN = r"(?P<subject>\d\d)_(?P<session>0[1-3])_\d\d"


def read_3dmad(tree: FileTree) -> Iterator[Sample]:
    """Yield the 3DMAD samples in `tree`. Session 3 holds the attacks."""
    for path, match in tree.match_files(rf"{_STEM_PATTERN}\.hdf5"):
        yield _create_sample(path, match["session"] != "03", match, dev=range(8, 13), test=range(13, 18))


def read_hkbu_mars(tree: FileTree) -> Iterator[Sample]:
    """Yield the HKBU-MARs V1 samples in `tree`. Directory `s3` holds the attacks."""
    for path, match in tree.match_files(rf"s(?P<directory>[1-3])/{_STEM_PATTERN}\.mp4"):
        yield _create_sample(path, match["directory"] != "3", match, dev=(4, 5, 8), test=(6, 7))


def read_hkbu_mars_v2(tree: FileTree) -> Iterator[Sample]:
    """Yield the HKBU-MARs V2 samples in `tree`."""
    for path, match in tree.match_files(r"(?P<label>real|attack)/(?P<subject>\d\d)/\d+_\d+_\d+\.avi"):
        yield _create_sample(path, match["label"].lower() == "real", match, dev=(8, 9, 10), test=(11, 12))


def _create_sample(path: Path, live: bool, match: Match, dev: Container[int], test: Container[int]) -> Sample:
    """`dev` and `test` are the subject numbers of those splits; all other subjects are train."""
    subject = int(match["subject"])
    split = "dev" if subject in dev else "test" if subject in test else "train"
    return Sample(path, live, "" if live else "mask", f"{subject:02}", split=split)
