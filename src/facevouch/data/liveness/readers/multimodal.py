"""CASIA-SURF, CeFA and WMCA: face crops in several modalities, of which only colour is read."""

import re
from collections.abc import Container, Iterator
from pathlib import Path

from facevouch.data.liveness.frames import COLOUR_DIRECTORIES
from facevouch.data.liveness.manifest import SPLITS, Sample
from facevouch.data.liveness.readers.file_tree import FileTree
from facevouch.data.table import read_text
from facevouch.errors import DataError

_ETHNICITIES = {"1": "AF", "2": "CA", "3": "EA"}
_CEFA_ATTACK_TYPES = {"1": "", "2": "print", "4": "replay"}
_WMCA_STEM_PATTERN = r"(?P<client>\d{3})_\d\d_\d{3}_(?P<type>\d)_(?P<instrument>\d\d)"
_WMCA_ATTACK_TYPES: dict[str, dict[int, Container[int]]] = {  # instrument ids, by type id
    "glasses": {1: (1, 4, 5, 6, 7, 15, 16)},
    "rigidmask": {1: (2, 13, 14), 2: range(12, 18)},
    "fakehead": {2: range(1, 8)},
    "papermask": {2: range(8, 12)},
    "flexiblemask": {2: (18, *range(75, 100))},
    "prints": {3: (1, 2, 3, 4, 6, 7, 8, 9, 11, 12, 13, 14)},
    "replay": {3: (5, 10, 15), 4: range(1, 19)},
}


def read_casia_surf(tree: FileTree) -> Iterator[Sample]:
    """Yield the CASIA-SURF clips in `tree`."""
    for path, _ in tree.match_files(r"\d+-(?:color|depth|ir)\.jpg"):
        tree.skip_path(path, "single frames of the challenge release, which have no clip or subject")
    pattern = (
        r"(?P<split>Training|Val|Testing)/(?P<label>real|fake)_part/(?P<subject>[^/]+)/(?P<clip>\w+)\.rssdk"
    )
    for path, match in _match_clips(tree, pattern):
        live, split = match["label"].lower() == "real", SPLITS[match["split"].lower()]
        columns = {"framing": "tight", "seconds_per_frame": "0.333"}  # the release has every tenth frame
        attack_type = "" if live else match["clip"]
        yield Sample(path, live, attack_type, match["subject"], split=split, columns=columns)


def read_cefa(tree: FileTree) -> Iterator[Sample]:
    """Yield the CeFA clips in `tree`, including those of 3D masks."""
    for path, _ in _match_clips(tree, r"\d{6}"):
        tree.skip_path(path, "clips of the challenge release, which have no subject")
    for path, match in _match_clips(tree, r"(?P<ethnicity>[1-3])_(?P<id>\d{3})_\d_\d_(?P<type>[124])"):
        attack_type, ethnicity = _CEFA_ATTACK_TYPES[match["type"]], _ETHNICITIES[match["ethnicity"]]
        split = "train" if int(match["id"]) < 200 else "dev" if int(match["id"]) < 300 else "test"
        subject, columns = f"{ethnicity}-{match['id']}", {"framing": "tight", "ethnicity": ethnicity}
        yield Sample(path, not attack_type, attack_type, subject, split=split, columns=columns)
    # In a mask clip the last field is the lighting condition, so 1 does not mean live.
    for path, match in _match_clips(tree, r"(?P<mask>3D-Mask|Silicone-Mask)/[^/]+/\d_(?P<id>\d+)(?:_\d+){5}"):
        subject = f"{match['mask']}-{match['id']}"
        yield Sample(path, False, match["mask"].lower(), subject, split="test", columns={"framing": "tight"})


def read_wmca(tree: FileTree) -> Iterator[Sample]:
    """Yield the WMCA samples in `tree`, with the splits of the grandtest protocol."""
    protocol = tree.find_list_file("PROTOCOL-grandtest.csv")
    splits = _read_wmca_splits(protocol) if protocol else {}
    for path, match in tree.match_files(rf"{_WMCA_STEM_PATTERN}\.hdf5"):
        type_id, instrument = int(match["type"]), int(match["instrument"])
        names = (name for name, ids in _WMCA_ATTACK_TYPES.items() if instrument in ids.get(type_id, ()))
        attack_type, live = next(names, ""), type_id == 0
        if re.search(r"preprocessed[^/]*_CDIT/", path.as_posix(), re.IGNORECASE):
            tree.skip_path(path, "CDIT files, which hold no colour")
        elif not live and not attack_type:
            tree.skip_path(path, "wigs and make-up, which are in no protocol")
        else:
            split = splits.get(path.stem, "")
            yield Sample(path, live, attack_type, match["client"], split=split, columns={"framing": "tight"})


def _match_clips(tree: FileTree, pattern: str) -> Iterator[tuple[Path, re.Match[str]]]:
    for path, match in tree.match_directories(pattern):
        if any(tree.file_names.get(path / name) for name in COLOUR_DIRECTORIES):
            yield path, match
        elif path != tree.root:
            tree.skip_path(path, "clips without colour frames")


def _read_wmca_splits(protocol: Path) -> dict[str, str]:
    """Map each file stem to its split. The columns of `protocol` are path, label, attack type and split."""
    splits = {}
    for row, line in enumerate(read_text(protocol).splitlines(), start=1):
        if match := re.search(_WMCA_STEM_PATTERN, line):
            split = re.findall(r"\w+", line)[-1].lower()
            if split not in SPLITS:
                raise DataError(f"{protocol}, row {row}: the last cell is {split!r}, not train, dev or eval.")
            splits[match[0]] = SPLITS[split]
    if not splits:
        raise DataError(f"{protocol} lists no WMCA file.")
    return splits
