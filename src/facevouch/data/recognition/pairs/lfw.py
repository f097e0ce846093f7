"""The pair lists of LFW and of the benchmarks derived from its format: MFR2, CALFW and CPLFW."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from facevouch.data.recognition.pairs.lines import Line, read_lines
from facevouch.data.recognition.pairs.pairs import BENCHMARK_FOLD_COUNT, Pairs, assign_consecutive_folds
from facevouch.errors import DataError


def read_lfw(path: Path, image_directory: Path, suffix: str = ".jpg") -> Pairs:
    """Read a pair list in LFW's format.

    Args:
        path: Lines `name n n` and `name n name n`, under an optional header `[fold_count] pairs_per_label`.
        image_directory: Contains one subdirectory per name.
        suffix: Of the image files.
    """
    lines = list(read_lines(path))
    folds = None
    if lines and len(lines[0].fields) <= 2:
        header = lines.pop(0)
        counts = [header.parse_integer(field) for field in header.fields]
        if (expected := 2 * int(np.prod(counts))) != len(lines):
            raise header.create_error(f"the header declares {expected} pairs, and {len(lines)} follow")
        if len(counts) == 2 and counts[0] > 1:
            folds = assign_consecutive_folds(len(lines), counts[0])
    rows = []
    for line in lines:
        fields = line.fields if len(line.fields) == 3 else line.expect_fields("name number name number")
        second_name = fields[0] if len(fields) == 3 else fields[2]
        first = image_directory / _format_path(line, fields[0], fields[1], suffix)
        second = image_directory / _format_path(line, second_name, fields[-1], suffix)
        rows.append((first, second, second_name == fields[0]))
    return Pairs.from_rows(rows, folds)


def read_mfr2(path: Path, image_directory: Path) -> Pairs:
    """Read `path` and `image_directory` as `read_lfw` does, with mask labels from any `mfr2_labels.txt`."""
    pairs = read_lfw(path, image_directory, ".png")
    labels_path = path.with_name("mfr2_labels.txt")
    if not labels_path.exists():
        return pairs
    is_masked: dict[Path | bytes, bool] = {}
    for line in read_lines(labels_path, split_commas=True):
        name, number, mask_type = line.expect_fields("name, number, mask")
        is_masked[image_directory / _format_path(line, name, number, ".png")] = mask_type.lower() != "no-mask"
    if unlabelled := [photo for photo in pairs.photos if photo not in is_masked]:
        raise DataError(f"{labels_path} does not list {unlabelled[0]!s}.")
    return replace(pairs, masked=np.array([is_masked[photo] for photo in pairs.photos], dtype=bool))


def read_calfw(path: Path, image_directory: Path) -> Pairs:
    """Read the CALFW or CPLFW list at `path`, whose file names are relative to `image_directory`.

    A pair is two lines `file label`, and label 0 means non-mated.
    """
    lines = list(read_lines(path))
    if lines and not lines[0].fields[-1].isdecimal():
        lines.pop(0)  # some copies have a header
    if len(lines) % 2:
        raise lines[-1].create_error("a pair is two lines, and the second is missing")
    rows = []
    for first_line, second_line in zip(lines[::2], lines[1::2], strict=True):
        first, label = first_line.expect_fields("file label")
        second, second_label = second_line.expect_fields("file label")
        if label != second_label:
            raise second_line.create_error("the label differs from that of the pair's first line")
        rows.append((image_directory / first, image_directory / second, first_line.parse_integer(label) > 0))
    pairs = Pairs.from_rows(rows)
    if min(pairs.is_mated.sum(), (~pairs.is_mated).sum()) < BENCHMARK_FOLD_COUNT:
        return pairs
    # All mated pairs come first, so mated and non-mated pairs are assigned to folds separately.
    folds = np.empty(len(rows), dtype=int)
    for has_label in (pairs.is_mated, ~pairs.is_mated):
        folds[has_label] = assign_consecutive_folds(has_label.sum())
    return replace(pairs, folds=folds)


def _format_path(line: Line, name: str, number: str, suffix: str) -> Path:
    return Path(name, f"{name}_{line.parse_integer(number):04d}{suffix}")
