import pickle

import numpy as np
import pytest

from facevouch.data.recognition.pairs import read_pairs
from facevouch.errors import DataError


def list_pair_names(pairs, part_count=1):
    names = ["/".join(photo.parts[-part_count:]) for photo in pairs.photos]
    return [
        (names[first], names[second], same)
        for (first, second), same in zip(pairs.indices, pairs.is_mated, strict=True)
    ]


def test_lfw_folds_follow_header(make_benchmark):
    path = make_benchmark("lfw")
    pairs = read_pairs(path, "lfw")
    assert list_pair_names(pairs)[:2] == [
        ("Al_0001.jpg", "Al_0002.jpg", True),
        ("Al_0001.jpg", "Bo_0002.jpg", False),
    ]
    assert pairs.folds.tolist() == [0, 0, 1, 1]
    assert len(pairs.photos) == 4

    path.write_text("\ufeff" + path.read_text().replace("2\t1", "2", 1).replace("\n", "\r\n\r\n"))
    assert read_pairs(path, "LFW").folds is None
    assert list_pair_names(read_pairs(path, "lfw")) == list_pair_names(pairs)


def test_truncated_lfw_list_is_rejected(make_benchmark):
    path = make_benchmark("lfw")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(DataError, match="line 1: the header declares 4 pairs, and 3 follow"):
        read_pairs(path, "lfw")


def test_pairs_with_missing_image_are_skipped_and_folds_are_kept(make_benchmark, tmp_path):
    path = make_benchmark("lfw")
    (tmp_path / "Al/Al_0002.jpg").unlink()
    pairs = read_pairs(path, "lfw")
    assert list_pair_names(pairs) == [
        ("Al_0001.jpg", "Bo_0002.jpg", False),
        ("Bo_0001.jpg", "Bo_0002.jpg", True),
    ]
    assert (pairs.skipped, pairs.folds.tolist()) == (2, [0, 1])
    with pytest.raises(DataError, match="--images"):
        read_pairs(path, "lfw", tmp_path / "elsewhere")


def test_mfr2_reads_mask_labels(make_benchmark):
    pairs = read_pairs(make_benchmark("mfr2"), "mfr2")
    assert list_pair_names(pairs) == [
        ("Al_0001.png", "Bo_0001.png", False),
        ("Al_0001.png", "Al_0002.png", True),
    ]
    assert (pairs.masked.tolist(), pairs.folds) == ([False, True, True], None)


@pytest.mark.parametrize("header", ["", "name same_person\r\n"])
def test_calfw_folds_contain_mated_and_non_mated_pairs(make_benchmark, header):
    path = make_benchmark("calfw")
    path.write_text(header + path.read_text())
    pairs = read_pairs(path, "cplfw")
    assert list_pair_names(pairs)[19:21] == [("38.jpg", "39.jpg", True), ("40.jpg", "41.jpg", False)]
    assert pairs.folds.tolist() == 2 * np.arange(10).repeat(2).tolist()


def test_cfp_indexes_frontal_then_profile_list(make_benchmark):
    pairs = read_pairs(make_benchmark("cfp"), "cfp")
    assert list_pair_names(pairs, 3)[2:] == [
        ("002/frontal/01.jpg", "002/profile/01.jpg", True),
        ("002/frontal/01.jpg", "001/profile/01.jpg", False),
    ]
    assert pairs.folds.tolist() == [0, 0, 1, 1]


def test_agedb_reads_pairs_and_folds(make_benchmark):
    pairs = read_pairs(make_benchmark("agedb"), "agedb")
    assert list_pair_names(pairs)[1:3] == [("a.jpg", "c.jpg", False), ("c.jpg", "d.jpg", True)]
    assert pairs.folds.tolist() == [0, 0, 1, 1]


def test_ijbc_weights_video_as_one_photo(make_benchmark, tmp_path):
    path = make_benchmark("ijbc")
    pairs = read_pairs(path, "ijbc")
    assert pairs.pooling.templates.tolist() == [1, 1, 1, 0, 2]
    assert pairs.pooling.weights.tolist() == [0.4, 0.4, 0.8, 0.8, 0.8]
    assert pairs.pooling.five_points[3].tolist() == [[1, 2], [3, 4], [5, 6], [7, 8], [9, 3]]
    assert (pairs.indices.tolist(), pairs.is_mated.tolist()) == (
        [[1, 2], [0, 2], [1, 0]],
        [True, False, False],
    )

    (tmp_path / "loose_crop/1.jpg").unlink()
    remaining = read_pairs(path, "ijbc")
    assert ([photo.name for photo in remaining.photos], remaining.skipped) == (["3.jpg", "4.jpg"], 2)
    assert (remaining.indices.tolist(), remaining.pooling.templates.tolist()) == ([[0, 1]], [0, 1])


@pytest.mark.parametrize("protocol", [0, 2, 3, 4, 5])
@pytest.mark.parametrize(
    "wrap", [bytes, bytearray, lambda data: np.frombuffer(data, np.uint8).reshape(-1, 1)]
)
@pytest.mark.parametrize("labels", [[True, False], [np.True_, np.False_], np.array([1, 0]), [1, -1]])
def test_bin_reader_supports_pickle_protocols_and_value_types(tmp_path, protocol, wrap, labels):
    images = [b"\xff\xd8%d" % number for number in range(4)]
    (tmp_path / "a.bin").write_bytes(pickle.dumps((list(map(wrap, images)), labels), protocol))
    pairs = read_pairs(tmp_path / "a.bin", "bin")
    assert (pairs.photos, pairs.indices.tolist(), pairs.is_mated.tolist()) == (
        images,
        [[0, 1], [2, 3]],
        [True, False],
    )


def test_bin_reader_supports_python_2_pickle(tmp_path):
    (tmp_path / "a.bin").write_bytes(b"\x80\x02]q\x00(U\x02\xff1q\x01U\x02\xff2q\x02e]q\x03\x88a\x86q\x04.")
    assert read_pairs(tmp_path / "a.bin", "bin").photos == [b"\xff1", b"\xff2"]


def test_bin_reader_rejects_disallowed_global(tmp_path):
    (tmp_path / "a.bin").write_bytes(b"cos\nmkdir\n(V%s\ntR." % bytes(tmp_path / "made"))
    with pytest.raises(DataError, match=r"os\.mkdir, which is not allowed"):
        read_pairs(tmp_path / "a.bin", "bin")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("content", [b"Nr\xff\xff\xff\x0f.", b"\x8e" + (2**40).to_bytes(8, "little"), b"}."])
def test_bin_reader_rejects_resource_exhausting_opcodes(tmp_path, content):
    (tmp_path / "a.bin").write_bytes(content)
    with pytest.raises(DataError, match="not an InsightFace"):
        read_pairs(tmp_path / "a.bin", "bin")
