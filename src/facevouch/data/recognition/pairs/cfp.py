"""Celebrities in Frontal-Profile: ten folds of indices into a frontal and a profile image list."""

from pathlib import Path

import numpy as np

from facevouch.data.recognition.pairs.lines import read_lines
from facevouch.data.recognition.pairs.pairs import Pairs
from facevouch.errors import DataError


def read_cfp(path: Path, image_directory: Path | None) -> Pairs:
    """Read a CFP split.

    Args:
        path: `Protocol/Split/FF` or `Protocol/Split/FP`. Each letter names the list that one column indexes.
        image_directory: By default, `Data/Images` beside `Protocol`.
    """
    path = path.resolve()
    views = path.name.upper()
    if views not in ("FF", "FP") or not path.is_dir():
        raise DataError(f"{path} is not a CFP split.", "Pass Protocol/Split/FF or Protocol/Split/FP.")
    protocol = path.parent.parent
    image_directory = image_directory or protocol.parent / "Data" / "Images"
    image_lists = [_read_image_list(protocol / f"Pair_list_{view}.txt", image_directory) for view in views]
    rows, folds = [], []
    for fold, directory in enumerate(sorted(path.glob("[0-9][0-9]"))):
        for label in ("same", "diff"):
            for line in read_lines(directory / f"{label}.txt", split_commas=True):
                indices = [line.parse_integer(field) for field in line.expect_fields("index, index")]
                first, second = image_lists[0].get(indices[0]), image_lists[1].get(indices[1])
                if first is None or second is None:
                    raise line.create_error(f"one of the indices {indices} is not in its image list")
                rows.append((first, second, label == "same"))
                folds.append(fold)
    return Pairs.from_rows(rows, np.array(folds))


def _read_image_list(path: Path, image_directory: Path) -> dict[int, Path]:
    paths = {}
    for line in read_lines(path):
        index, file = line.expect_fields("index path")
        paths[line.parse_integer(index)] = image_directory.joinpath(*file.replace("\\", "/").split("/")[-3:])
    return paths
