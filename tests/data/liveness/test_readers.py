import pytest
from typer.testing import CliRunner

from facevouch.cli.data import app
from facevouch.data.liveness.frames import open_sample
from facevouch.data.liveness.manifest import read_manifest
from facevouch.data.liveness.readers import READERS, import_dataset
from facevouch.errors import DataError
from tests.data.liveness import minimal_datasets


def create_empty_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def get_fields_by_path(imported, root, *fields):
    return {
        sample.path.relative_to(root).as_posix(): tuple(getattr(sample, field) for field in fields)
        for sample in imported.samples
    }


@pytest.mark.parametrize("name", minimal_datasets.SUBJECTS)
def test_reader_returns_paths_labels_splits_and_decodable_faces(name, tmp_path, finder):
    root = minimal_datasets.write_dataset(name, tmp_path / "unpacked" / name)
    expected = {}
    for live, attack, split in minimal_datasets.SUBJECTS[name]:
        expected |= {live: (True, split), attack: (False, split)}

    imported = import_dataset(name, root)

    assert get_fields_by_path(imported, root, "live", "split") == expected
    assert len({sample.subject for sample in imported.samples}) == len(minimal_datasets.SUBJECTS[name])
    assert not imported.skipped
    assert import_dataset(name, tmp_path).samples == imported.samples
    assert (imported.samples[0].columns.get("framing") == "tight") == (name in ("casia_surf", "cefa", "wmca"))
    with open_sample(imported.samples[0]) as source:
        assert len(source.seconds) == minimal_datasets.FRAME_COUNT
        assert len(finder.find_faces(next(source.read([0])))) == 1


@pytest.mark.parametrize(
    ("name", "file", "live", "attack", "subject"),
    [
        ("casia_fasd", "test_release/1/HR_1.avi", True, "", "test_1"),
        ("casia_fasd", "train_release/1/HR_2.avi", False, "warped", "train_1"),
        ("casia_fasd", "train_release/1/6.AVI", False, "cut", "train_1"),
        (
            "replay_attack",
            "replayattack-devel/attack/fixed/attack_print_client003_session01_highdef_photo_adverse.mov",
            *(False, "print_photo", "003"),
        ),
        ("cefa", "CeFA-Race/CA/CA-246-x/2_246_3_2_2/profile/0001.jpg", False, "print", "CA-246"),
        ("cefa", "CeFA-Mask/3D-Mask/024/1_024_1_1_2_1_1/profile/0001.jpg", False, "3d-mask", "3D-Mask-024"),
        ("cefa", "phase1/train/3_000_1_1_1/profile/0001.jpg", True, "", "EA-000"),
        ("wmca", "514_01_035_1_05.hdf5", False, "glasses", "514"),
        ("wmca", "514_01_035_2_18.hdf5", False, "flexiblemask", "514"),
        ("hkbu_mars_v2", "attack/09/01_02_9.avi", False, "mask", "09"),
    ],
)
def test_reader_parses_irregular_file_names(tmp_path, name, file, live, attack, subject):
    (sample,) = import_dataset(name, create_empty_files(tmp_path, file)).samples

    assert (sample.live, sample.attack_type, sample.subject) == (live, attack, f"{name}:{subject}")


@pytest.mark.parametrize(
    ("name", "file", "reason"),
    [
        ("replay_attack", "enroll/train/client001_session01_webcam_enroll_adverse.mov", "enrolment"),
        ("wmca", "514_01_035_1_08.hdf5", "wigs"),
        ("wmca", "WMCA_preprocessed_CDIT/WMCA/514_01_035_0_00.hdf5", "CDIT"),
        ("casia_surf", "Val/0000/000000-color.jpg", "single frames"),
        ("cefa", "phase2/test/000010/profile/0001.jpg", "clips of the challenge"),
        ("cefa", "1_000_1_1_1/depth/0001.jpg", "clips without colour"),
        ("oulu_npu", "Train_files/1_1_01_1.txt", r"\.txt files"),
        ("folders", "other/a.mp4", "samples under neither"),
        ("folders", "real/spoof/a.mp4", "samples under both"),
    ],
)
def test_skipped_files_are_counted_by_reason(tmp_path, name, file, reason):
    with pytest.raises(DataError, match=f"Found no samples .* Skipped 1 {reason}.* Expected"):
        import_dataset(name, create_empty_files(tmp_path, file))


def test_missing_split_list_gives_empty_split_and_note(tmp_path):
    imported = import_dataset(
        "msu_mfsd", create_empty_files(tmp_path, minimal_datasets.SUBJECTS["msu_mfsd"][0][0])
    )

    assert imported.samples[0].split == ""
    assert "train_sub_list.txt is not under" in imported.notes[0]


@pytest.mark.parametrize(
    "expected",
    [
        {
            "Live/a.MOV": (True, "", "", ""),
            "live/1.jpg": (True, "", "", ""),
            "fake/b.mp4": (False, "", "", ""),
        },
        {
            "live/ann/a.mp4": (True, "ann", "", ""),
            "attack/ann/a.mp4": (False, "ann", "", ""),
            "attack/bo/print/a.mp4": (False, "bo", "print", ""),
        },
        {"live/ann/a.mp4": (True, "ann", "", ""), "attack/Print/ann/a.mp4": (False, "ann", "print", "")},
        {
            "live/ann/a.mp4": (True, "ann", "", ""),
            "attack/ann/a.mp4": (False, "ann", "", ""),
            "attack/print/ann/a.mp4": (False, "ann", "print", ""),
        },
        {"live/a.mp4": (True, "", "", ""), "attack/replay/a.mp4": (False, "", "replay", "")},
        {"train/ann/live/a.mp4": (True, "ann", "", "train"), "val/bo/spoof/a.mp4": (False, "bo", "", "dev")},
    ],
)
def test_directory_names_give_label_subject_attack_type_and_split(tmp_path, expected):
    imported = import_dataset("folders", create_empty_files(tmp_path, *expected))

    assert get_fields_by_path(imported, tmp_path, "live", "subject", "attack_type", "split") == expected


def test_numbered_images_are_one_clip_unless_imported_as_photos(tmp_path):
    photos = ["live/1.jpg", "live/2.jpg", "live/ann/beach.jpg", "live/ann/desk.jpg"]
    frames = ["live/clip/f9.jpg", "live/clip/f10.jpg"]
    create_empty_files(
        tmp_path, *photos, *frames, "live/._1.jpg", "live/clip/Thumbs.db", "__MACOSX/live/1.jpg"
    )
    (tmp_path / "live/loop").symlink_to(tmp_path)

    assert get_fields_by_path(import_dataset("folders", tmp_path), tmp_path).keys() == {*photos, "live/clip"}
    assert get_fields_by_path(import_dataset("photos", tmp_path), tmp_path).keys() == {*photos, *frames}


@pytest.mark.parametrize("live", [["live/p0/a.mp4"], ["live/p0/1.jpg", "live/p0/2.jpg"]])
def test_frame_directory_name_is_used_as_subject(tmp_path, live):
    directories = ["attack/print/p0", "live/clip1", "attack/print/clip1"]
    create_empty_files(
        tmp_path, *live, *(f"{directory}/{number}.jpg" for directory in directories for number in (1, 2))
    )

    fields = get_fields_by_path(import_dataset("folders", tmp_path), tmp_path, "subject", "attack_type")

    assert [fields.pop(directory) for directory in directories] == [("p0", "print"), ("", ""), ("", "print")]
    assert list(fields.values()) == [("p0", "")]


def test_import_command_prints_counts_attaches_landmarks_and_backs_up_manifest(tmp_path):
    create_empty_files(
        tmp_path, "set/live/a.mp4", "set/attack/b.mp4", "set/notes.txt", "landmarks/live/a.mp4.csv"
    )
    output_path = tmp_path / "m.csv"
    edited = "Path;Label;Subject\nset/live/a.mp4;live;ann\n"
    output_path.write_text(edited)
    arguments = [
        "folders",
        str(tmp_path / "set"),
        "--out",
        str(output_path),
        "--landmarks",
        str(tmp_path / "landmarks"),
    ]

    output = CliRunner().invoke(app, arguments).output
    CliRunner().invoke(app, arguments)

    assert ["none", "1", "1", "0"] in [line.split() for line in output.splitlines()]
    assert "Skipped 1 .txt files" in output
    assert [sample.landmarks for sample in read_manifest(output_path)] == [
        None,
        tmp_path / "landmarks/live/a.mp4.csv",
    ]
    assert [backup.read_text() for backup in tmp_path.glob("*.bak")] == [edited]


@pytest.mark.parametrize("output_path", ["set/live/a.mp4", "landmarks/live/a.mp4.csv", "holiday.mp4"])
def test_import_command_never_overwrites_input_or_video(tmp_path, output_path):
    create_empty_files(tmp_path, "set/live/a.mp4", "landmarks/live/a.mp4.csv")
    (tmp_path / "holiday.mp4").write_bytes(b"\0\0\0\x20ftypisom\xff\xfe")
    original = (tmp_path / output_path).read_bytes()
    arguments = [
        "folders",
        tmp_path / "set",
        "--out",
        tmp_path / output_path,
        "--landmarks",
        tmp_path / "landmarks",
    ]

    result = CliRunner().invoke(app, list(map(str, arguments)))

    assert "Choose another --out" in str(result.exception)
    assert (tmp_path / output_path).read_bytes() == original


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("notes.txt", "Recorded in Oslo.\n"),
        ("people.jsonl", '{"person": "ann"}\n'),
        ("scores.csv", "path,label,score\na.mp4,live,0.9\n"),
        ("references.csv", "path,reference\na.mp4,a.jpg\n"),
        ("set/train_sub_list.txt", "02\n"),
    ],
)
def test_import_command_rejects_output_that_is_not_a_manifest(tmp_path, name, content):
    create_empty_files(tmp_path, "set/real_client002_android_SD_scene01.mp4")
    (tmp_path / name).write_text(content)

    result = CliRunner().invoke(app, ["msu_mfsd", str(tmp_path / "set"), "--out", str(tmp_path / name)])

    assert "is not a manifest" in str(result.exception)
    assert (tmp_path / name).read_text() == content
    assert not list(tmp_path.rglob("*.bak"))


def test_import_command_writes_to_existing_empty_file(tmp_path):
    create_empty_files(tmp_path, "set/live/a.mp4", "m.csv")

    CliRunner().invoke(app, ["folders", str(tmp_path / "set"), "--out", str(tmp_path / "m.csv")])

    assert len(read_manifest(tmp_path / "m.csv")) == 1
    assert not list(tmp_path.glob("*.bak"))


def test_import_command_keeps_manifest_when_no_sample_is_found(tmp_path):
    create_empty_files(tmp_path, "set/notes.txt")
    manifest_path, content = tmp_path / "m.csv", "path,label\na.mp4,live\n"
    manifest_path.write_text(content)

    result = CliRunner().invoke(app, ["folders", str(tmp_path / "set"), "--out", str(manifest_path)])

    assert "Found no samples" in str(result.exception)
    assert manifest_path.read_text() == content


def test_help_lists_every_reader():
    words = CliRunner().invoke(app, ["--help"]).output.replace(",", " ").replace(".", " ").split()

    assert set(READERS) <= set(words)
