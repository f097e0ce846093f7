import pickle
import shutil

import pytest

from facevouch.data.liveness.manifest import Sample, read_manifest, write_manifest
from facevouch.errors import DataError


@pytest.fixture
def write_manifest_text(tmp_path):
    (tmp_path / "clips").mkdir()
    for name in ("clips/a.mp4", "clips/é.mp4", "=x.mp4", "a.csv"):
        (tmp_path / name).touch()

    def write_text(text):
        (tmp_path / "m.csv").write_text(text, encoding="utf-8")
        return tmp_path / "m.csv"

    return write_text


def test_spreadsheet_manifest_is_normalised(write_manifest_text, tmp_path):
    samples = read_manifest(
        write_manifest_text(
            "\ufeffOur clips;;;\nPath;LABEL;Attack type;Split;Seconds per frame;Site\n"
            "clips\\a.mp4;Bona fide;;Validation;0,04;Oslo\n;;;\n.\\clips\\e\u0301.mp4;SPOOF;Print;eval;;X\n"
        )
    )

    assert [
        (sample.path, sample.live, sample.attack_type, sample.split, sample.row) for sample in samples
    ] == [
        (tmp_path / "clips/a.mp4", True, "", "dev", 3),
        (tmp_path / "clips/é.mp4", False, "print", "test", 5),
    ]
    assert samples[0].columns == {"seconds_per_frame": "0.04", "site": "Oslo"}
    assert pickle.loads(pickle.dumps(samples)) == samples


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("missing.mp4,live", "'missing.mp4' does not exist"),
        (f"{'x' * 5000},live", "does not exist"),
        (",live", "path is empty"),
        ("clips/a.mp4,alive", "'alive' is unknown"),
        ("clips/a.mp4,1", "'1' is ambiguous"),
        ("clips/a.mp4,", "label is empty"),
        ("clips/a.mp4,live,missing.csv", "'missing.csv' does not exist"),
        ("clips/a.mp4,live,,0", "positive"),
    ],
    ids=lambda value: value[:24],
)
def test_invalid_cell_error_names_row(write_manifest_text, row, message):
    with pytest.raises(DataError, match=f"m.csv, row 4: .*{message}"):
        read_manifest(
            write_manifest_text(f"path,label,landmarks,seconds_per_frame\nclips/a.mp4,live\n\n{row}\n")
        )


@pytest.mark.parametrize("split", ["trian", "train1"])
def test_unknown_split_error_names_row(write_manifest_text, split):
    with pytest.raises(DataError, match=f"m.csv, row 3: the split '{split}' is unknown"):
        read_manifest(write_manifest_text(f"path,label,split\nclips/a.mp4,live,\nclips/a.mp4,live,{split}\n"))


def test_labels_are_optional_only_if_labelled_is_false(write_manifest_text):
    file = write_manifest_text("path\nclips/a.mp4\n")

    assert [sample.live for sample in read_manifest(file, labelled=False)] == [None]
    with pytest.raises(DataError, match="no column named 'label'"):
        read_manifest(file)


def test_manifest_round_trips_with_relative_paths(write_manifest_text, tmp_path, tmp_path_factory):
    samples = [
        Sample(
            tmp_path / "=x.mp4", True, subject="@ann", landmarks=tmp_path / "a.csv", columns={"site": "-"}
        ),
        Sample(
            tmp_path / "clips/a.mp4",
            False,
            "print",
            split="dev",
            reference=tmp_path / "a.csv",
            columns={"site": "a, b"},
        ),
    ]
    write_manifest(tmp_path / "lists/m.csv", samples)
    moved_directory = shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "data")

    assert read_manifest(tmp_path / "lists/m.csv") == samples
    assert read_manifest(moved_directory / "lists/m.csv")[0].path == moved_directory / "=x.mp4"
