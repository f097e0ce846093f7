"""Corrupt manifests, landmark files, data set lists and HDF5 files give a result or a FacevouchError."""

import os
import random
from collections import Counter

import h5py
import numpy as np
import pytest

from facevouch.data.liveness.frames import open_sample
from facevouch.data.liveness.landmark_files import POINT_COLUMNS, read_face_annotations
from facevouch.data.liveness.manifest import Sample, read_manifest
from facevouch.data.liveness.readers import import_dataset
from facevouch.errors import FacevouchError

ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", "200"))
TOKENS = [
    *(bytes([byte]) for byte in b"\0\"',;\t\r\n\\/-"),
    b"\xff\xfe",
    b"nan",
    b"1e999",
    b"..",
    b"9" * 5000,
]
LANDMARK_CSV = f"frame,{','.join(POINT_COLUMNS)}\n0,{','.join(map(str, range(204)))}\n"


def corrupt_bytes(content, rng):
    for _ in range(rng.randint(1, 3)):
        offset = rng.randrange(len(content) + 1)
        head, tail = content[:offset], content[offset:]
        flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in tail[:1]) + tail[1:]
        content = head + rng.choice([b"", flipped, flipped, tail[3:], rng.choice(TOKENS) + tail, content])
    return content


def count_fuzz_outcomes(file, parse):
    """Count the distinct outcomes. Both must occur, or the corruption is too weak or too strong."""
    original, rng, outcomes = file.read_bytes(), random.Random(0), Counter()
    for _ in range(ROUND_COUNT):
        file.write_bytes(corrupt_bytes(original, rng))
        try:
            parse(file)
            outcomes["read"] += 1
        except FacevouchError:
            outcomes["rejected"] += 1
    return len(outcomes)


@pytest.mark.parametrize(
    ("name", "content", "parse"),
    [
        ("m.csv", 'path,label,seconds_per_frame,x\na.mp4,live,0.5,"a,b"\n.\\a.mp4,fake,,c\n', read_manifest),
        ("boxes.csv", "frame;left;top;right;bottom\n0;1,5;2;50;60\n1;0;0;0;0\n", read_face_annotations),
        ("points.csv", LANDMARK_CSV, read_face_annotations),
        ("train_sub_list.txt", "02\r\n03", lambda file: import_dataset("msu_mfsd", file.parent)),
        (
            "PROTOCOL-grandtest.csv",
            "a/001_01_000_0_00,0,x,eval\n",
            lambda file: import_dataset("wmca", file.parent),
        ),
    ],
    ids=["manifest", "boxes", "landmarks", "msu_mfsd", "wmca"],
)
def test_corrupt_text_file_parses_or_raises_facevouch_error(tmp_path, name, content, parse):
    for sample in ("a.mp4", "real_client002_android_SD_scene01.mp4", "001_01_000_0_00.hdf5"):
        (tmp_path / sample).touch()
    (tmp_path / name).write_text(content)

    assert count_fuzz_outcomes(tmp_path / name, parse) == 2


@pytest.mark.parametrize(("key", "shape"), [("Color_Data", (2, 3, 4, 4)), ("Frame_0/array", (3, 4, 4))])
def test_corrupt_hdf5_file_parses_or_raises_facevouch_error(tmp_path, key, shape):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file[key] = np.zeros(shape, np.uint8)

    def read_first_frame(file):
        with open_sample(Sample(file)) as source:
            return next(source.read([0]))

    assert count_fuzz_outcomes(tmp_path / "a.hdf5", read_first_frame) == 2
