"""A minimal copy of each benchmark's layout. `make_benchmark(format)` returns the pair list's path."""

import pickle

import numpy as np
import pytest
from scipy.io import savemat


def write_lines(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def create_empty_files(directory, names):
    for name in names:
        write_lines(directory / name)


def write_lfw(root):
    create_empty_files(root, [f"{name}/{name}_000{number}.jpg" for name in ("Al", "Bo") for number in (1, 2)])
    return write_lines(root / "pairs.txt", "2\t1", "Al\t1\t2", "Al\t1\tBo\t2", "Bo\t1\t2", "Bo\t1\tAl\t2")


def write_mfr2(root):
    create_empty_files(root, ["Al/Al_0001.png", "Al/Al_0002.png", "Bo/Bo_0001.png"])
    write_lines(root / "mfr2_labels.txt", "Bo, 1, cloth", "Al, 1, no-mask", "Al, 2, surgical_blue")
    return write_lines(root / "pairs.txt", "Al 1 Bo 1", "Al 1 2")


def write_calfw(root):
    create_empty_files(root, [f"{number}.jpg" for number in range(80)])
    labels = [*np.arange(1, 11).repeat(4), *[0] * 40]
    return write_lines(root / "pairs.txt", *(f"{number}.jpg {label}" for number, label in enumerate(labels)))


def write_cfp(root):
    for view in ("frontal", "profile"):
        names = [f"00{subject}/{view}/01.jpg" for subject in (1, 2)]
        create_empty_files(root / "Data/Images", names)
        lines = (f"{number} ../Data/Images/{name}" for number, name in enumerate(names, start=1))
        write_lines(root / f"Protocol/Pair_list_{view[0].upper()}.txt", *lines)
    for fold, mated, non_mated in (("01", "1,1", "1,2"), ("02", "2,2", "2,1")):
        write_lines(root / f"Protocol/Split/FP/{fold}/same.txt", mated)
        write_lines(root / f"Protocol/Split/FP/{fold}/diff.txt", non_mated)
    return root / "Protocol/Split/FP"


def write_agedb(root):
    create_empty_files(root, [f"{name}.jpg" for name in "abcd"])
    splits = np.empty((2, 1), dtype=object)
    for fold, rows in enumerate((["aa", "bc"], ["cd", "db"])):
        faces = np.array([[{"name": name, "age": 30} for name in row] for row in rows])
        splits[fold, 0] = {"pairs": faces, "labels": np.array([[1, -1]])}
    savemat(root / "protocol.mat", {"splits": splits})
    return root / "protocol.mat"


def write_bin(root):
    images = [np.frombuffer(b"picture %d" % number, np.uint8).reshape(-1, 1) for number in range(4)]
    (root / "pairs.bin").write_bytes(pickle.dumps((images, [True, False]), 3))
    return root / "pairs.bin"


def write_ijbc(root):
    members = [(70, 1), (70, 1), (70, 2), (9, 1), (300, 5)]
    create_empty_files(root / "loose_crop", [f"{number}.jpg" for number in range(5)])
    write_lines(
        root / "meta/ijbc_face_tid_mid.txt", *(f"{n}.jpg {t} {m}" for n, (t, m) in enumerate(members))
    )
    write_lines(
        root / "meta/ijbc_name_5pts_score.txt", *(f"{n}.jpg 1 2 3 4 5 6 7 8 9 {n} 0.8" for n in range(5))
    )
    return write_lines(root / "meta/ijbc_template_pair_label.txt", "70 300 1", "9 300 0", "70 9 0")


@pytest.fixture
def make_benchmark(tmp_path):
    writers = {
        "lfw": write_lfw,
        "mfr2": write_mfr2,
        "calfw": write_calfw,
        "cfp": write_cfp,
        "agedb": write_agedb,
        "bin": write_bin,
        "ijbc": write_ijbc,
    }
    return lambda format: writers[format](tmp_path)
