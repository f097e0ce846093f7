"""Lazy access to the colour frames in the HDF5 files of WMCA and 3DMAD."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from facevouch.errors import MediaError, SetupError
from facevouch.media.limits import MAX_FRAMES, MAX_PHOTO_PIXELS, check_limit


@dataclass(frozen=True)
class _Hdf5Frames(Sequence[np.ndarray]):
    path: Path
    locations: list[tuple[Any, tuple[int, ...]]]  # each frame's `h5py.Dataset`, and its index in that

    def __len__(self) -> int:
        return len(self.locations)

    def __getitem__(self, index: Any) -> Any:
        dataset, dataset_index = self.locations[index]
        with _translate_errors(self.path):
            shape = dataset.shape[len(dataset_index) :]
            if len(shape) != 3 or shape[0] != 3 or dataset.dtype != np.uint8:
                raise MediaError(
                    f"Cannot read {self.path}: frames are {dataset.dtype} {shape}, not uint8 RGB (3, H, W)."
                )
            check_limit(str(self.path), math.prod(shape[1:]), MAX_PHOTO_PIXELS, "pixels")
            return dataset[dataset_index].transpose(1, 2, 0)


@contextmanager
def open_hdf5(path: Path) -> Iterator[Sequence[np.ndarray]]:
    """Yield the RGB frames (H, W, 3) uint8 under `Color_Data` or `Frame_<i>/array` in the file at `path`."""
    try:
        import h5py
    except ModuleNotFoundError as cause:
        raise SetupError.from_missing_extra("train", cause) from cause
    with _translate_errors(path):
        file = h5py.File(path, "r", locking=False)  # data sets are often on read-only or network file systems
    with file:
        with _translate_errors(path):
            locations = _locate_frames(path, file)
        if not locations:
            raise MediaError(f"Cannot read {path}: it has no frames under Color_Data or Frame_<number>.")
        yield _Hdf5Frames(path, locations)


def _locate_frames(path: Path, file: Any) -> list[tuple[Any, tuple[int, ...]]]:
    if "Color_Data" in file:
        video = file["Color_Data"]
        check_limit(str(path), len(video), MAX_FRAMES, "frames")
        return [(video, (index,)) for index in range(len(video))]
    keys = {int(match[1]): key for key in file if (match := re.fullmatch(r"Frame_(\d+)", key))}
    return [(file[keys[index]]["array"], ()) for index in sorted(keys)]


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (MediaError, MemoryError):
        raise
    except Exception as cause:  # h5py maps HDF5 errors to many built-in exception types
        raise MediaError(f"Cannot read {path}: the HDF5 file is corrupt or has an unknown layout.") from cause
