from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from facevouch.data.recognition.identities import Photo, list_photos
from facevouch.errors import DataError
from tests.recognition.people import MAGIC, write_records

IMAGES = [b"first", b"4321" + MAGIC + MAGIC + b"cut" + MAGIC, b"third image"]
PEOPLE = [0, 0, 7]
LAYOUTS = {
    "flat": dict(enumerate(zip(PEOPLE, IMAGES, strict=True))),
    "indexed": dict(enumerate(zip(PEOPLE, IMAGES, strict=True), start=1))
    | {4: ([1, 3], b""), 5: ([3, 4], b""), 0: ([4, 6], b"")},
    "mask parameters": {key: ([PEOPLE[key], *[-1] * 236], image) for key, image in enumerate(IMAGES)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_recordio_layout_lists_only_its_images(tmp_path, layout):
    records = write_records(tmp_path, LAYOUTS[layout])

    photos = list_photos(tmp_path)

    assert [(int(photo.identity), photo.get_media()) for photo in photos] == list(
        zip(PEOPLE, IMAGES, strict=True)
    )
    assert list_photos(records) == photos


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("train.rec", lambda content: content[:-8], "truncated"),
        ("train.rec", lambda content: content[:4] + b"\xff\xff\xff\x1f" + content[8:], "truncated"),
        ("train.rec", lambda content: content[:12] + b"\xff" * 4 + content[16:], "identity nan"),
        ("train.idx", lambda _: b"0\t-4\n", "damaged"),
        ("train.idx", lambda _: b"key;offset\n", "a key and a byte offset"),
    ],
)
def test_corrupt_recordio_error_names_the_cause(tmp_path, name, corrupt, message):
    write_records(tmp_path, LAYOUTS["flat"])
    (tmp_path / name).write_bytes(corrupt((tmp_path / name).read_bytes()))

    with pytest.raises(DataError, match=message):
        list_photos(tmp_path)


@given(
    st.sampled_from(["train.rec", "train.idx"]), st.integers(0, 300), st.integers(0, 8), st.binary(max_size=8)
)
def test_garbage_in_recordio_never_crashes(tmp_path_factory, name, start, length, garbage):
    directory = tmp_path_factory.mktemp("records")
    write_records(directory, LAYOUTS["indexed"])
    content = bytearray((directory / name).read_bytes())
    start %= len(content)
    content[start : start + length] = garbage
    (directory / name).write_bytes(content)

    with suppress(DataError):
        assert all(photo.get_media() for photo in list_photos(directory))


def test_directories_list_images_at_any_depth_except_hidden_files(tmp_path):
    for name in ("Ann/1.JPG", "Ann/._1.JPG", "Ann/Thumbs.db", "Bo/side/2.heic", ".trash/3.jpg", "4.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    photos = list_photos(tmp_path)

    assert [(photo.identity, photo.path.name) for photo in photos] == [("Ann", "1.JPG"), ("Bo", "2.heic")]
    with pytest.raises(DataError, match="one directory of photos for each person"):
        list_photos(tmp_path / "Ann")


def test_manifest_gives_source_split_and_mask(tmp_path):
    rows = "Path;Subject;Source;Split;Masked", "a.jpg;ann;door;Dev;", "", r"masks\b.jpg;ann;door;dev;TRUE"
    (tmp_path / "faces.csv").write_text("\n".join(rows))

    assert list_photos(tmp_path / "faces.csv") == [
        Photo("ann", tmp_path / "a.jpg", source="door", split="dev"),
        Photo("ann", tmp_path / "masks/b.jpg", source="door", split="dev", masked=True),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b.jpg,ann,test,", "row 3: subject 'ann' has another source or split"),
        ("b.jpg,bo,holdout,", "row 3: split must be empty or one of train, dev, test; got 'holdout'"),
        ("b.jpg,bo,dev,half", "row 3: masked must be"),
        ("b.jpg,,dev,", "row 3: path and subject must not be empty"),
    ],
)
def test_invalid_manifest_row_is_named(tmp_path, row, message):
    (tmp_path / "faces.csv").write_text(f"path,subject,split,masked\na.jpg,ann,train,\n{row}")

    with pytest.raises(DataError, match=message):
        list_photos(tmp_path / "faces.csv")
