import os
import random

import pytest

from facevouch.data.recognition.pairs import read_pairs
from facevouch.errors import DataError

ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", "100"))
TOKENS = [b"\0", b"\n", b" ", b",", b"-1", b"9" * 30, b"nan", b"\xff", "²".encode(), b"../", b"x" * 300]


def corrupt_bytes(content, rng):
    offset = rng.randrange(len(content))
    flipped = bytes([content[offset] ^ 1 << rng.randrange(8)])
    replacement = rng.choice([flipped, flipped, b"", rng.choice(TOKENS), rng.randbytes(4)])
    return (
        content[:offset]
        + replacement
        + rng.choice([content[offset + 1 :]] * 4 + [content[offset + len(replacement) :], b""])
    )


@pytest.mark.parametrize("format", ["lfw", "mfr2", "calfw", "cfp", "agedb", "bin", "ijbc"])
def test_corrupt_file_gives_valid_pairs_or_data_error(make_benchmark, tmp_path, format):
    path, rng, rejected_count = make_benchmark(format), random.Random(0), 0
    files = [file for file in sorted(tmp_path.rglob("*.*")) if file.stat().st_size]
    round_count = ROUND_COUNT // 16 if format == "agedb" else ROUND_COUNT  # each read starts a subprocess
    for _ in range(round_count):
        file = rng.choice(files)
        original = file.read_bytes()
        file.write_bytes(corrupt_bytes(original, rng))
        try:
            pairs = read_pairs(path, format)
        except DataError:
            rejected_count += 1
        else:
            item_count = pairs.pooling.templates.max() + 1 if pairs.pooling else len(pairs.photos)
            assert pairs.indices.shape == (len(pairs.is_mated), 2)
            assert 0 <= pairs.indices.min() <= pairs.indices.max() < item_count
            assert pairs.folds is None or len(pairs.folds) == len(pairs.is_mated)
        file.write_bytes(original)
    assert 0 < rejected_count < round_count
