"""OULU-NPU, CASIA-FASD, Replay-Attack and MSU-MFSD."""

from collections.abc import Iterator

from facevouch.data.liveness.manifest import SPLITS, Sample
from facevouch.data.liveness.readers.file_tree import FileTree
from facevouch.data.table import read_text
from facevouch.errors import DataError

_OULU_ATTACK_TYPES = ("", "print1", "print2", "video_replay1", "video_replay2")
_CASIA_ATTACK_TYPES = ("", "warped", "cut", "replay")


def read_oulu_npu(tree: FileTree) -> Iterator[Sample]:
    """Yield the OULU-NPU videos in `tree`. The user number determines the split."""
    pattern = r"(?P<phone>[1-6])_(?P<session>[1-3])_(?P<user>\d\d)_(?P<type>[1-5])\.avi"
    for path, match in tree.match_files(pattern):
        attack_type, user = _OULU_ATTACK_TYPES[int(match["type"]) - 1], int(match["user"])
        split = "train" if user <= 20 else "dev" if user <= 35 else "test"
        columns = {"phone": match["phone"], "session": match["session"]}
        yield Sample(path, not attack_type, attack_type, match["user"], split=split, columns=columns)


def read_casia_fasd(tree: FileTree) -> Iterator[Sample]:
    """Yield the CASIA-FASD videos in `tree`."""
    pattern = r"(?P<split>train|test)_release/(?P<id>\d{1,2})/(?:(?P<video>[1-8])|HR_(?P<high>[1-4]))\.avi"
    for path, match in tree.match_files(pattern):
        if match["high"]:
            attack_type, quality = _CASIA_ATTACK_TYPES[int(match["high"]) - 1], "high"
        else:
            type_index, is_low = divmod(int(match["video"]) - 1, 2)
            attack_type, quality = _CASIA_ATTACK_TYPES[type_index], "low" if is_low else "normal"
        split = match["split"].lower()
        subject = f"{split}_{int(match['id'])}"  # subject numbers restart in the test split
        yield Sample(path, not attack_type, attack_type, subject, split=split, columns={"quality": quality})


def read_replay_attack(tree: FileTree) -> Iterator[Sample]:
    """Yield the Replay-Attack videos in `tree`, except the enrolment videos."""
    for path, _ in tree.match_files(r"client\d+_session01_webcam_enroll_\w+\.mov"):
        tree.skip_path(path, "enrolment videos, which are in no anti-spoofing protocol")
    root = r"(?:replayattack-)?(?P<split>train|devel|test)"
    client, light = r"client(?P<client>\d+)_session01", r"(?P<light>adverse|controlled)"
    for path, match in tree.match_files(rf"{root}/real/{client}_webcam_authenticate_{light}_\d\.mov"):
        split = SPLITS[match["split"].lower()]
        yield Sample(path, True, "", match["client"], split=split, columns={"light": match["light"]})
    attack_name = rf"attack_(?P<device>[a-z]+)_{client}_[a-z]+_(?P<medium>photo|video)_{light}\.mov"
    for path, match in tree.match_files(rf"{root}/attack/(?P<support>fixed|hand)/{attack_name}"):
        attack_type, split = f"{match['device']}_{match['medium']}".lower(), SPLITS[match["split"].lower()]
        columns = {"light": match["light"], "support": match["support"]}
        yield Sample(path, False, attack_type, match["client"], split=split, columns=columns)


def read_msu_mfsd(tree: FileTree) -> Iterator[Sample]:
    """Yield the MSU-MFSD videos in `tree`, with the splits of its two subject lists."""
    splits: dict[str, str] = {}  # by client number, which has two digits in the lists and three in file names
    for split in ("train", "test"):
        if file := tree.find_list_file(f"{split}_sub_list.txt"):
            for client in read_text(file).split():
                if not client.isdecimal() or splits.setdefault(client.zfill(3), split) != split:
                    raise DataError(f"{file}: {client!r} is not a client number, or is in both lists.")
    pattern = (
        r"(?P<label>real|attack)_client(?P<client>\d{3})_(?P<camera>android|laptop)_SD"
        r"(?:_(?P<type>ipad_video|iphone_video|printed_photo))?_scene01\.(?:mp4|mov)"
    )
    for path, match in tree.match_files(pattern):
        live, attack_type = match["label"].lower() == "real", (match["type"] or "").lower()
        split, columns = splits.get(match["client"], ""), {"camera": match["camera"]}
        yield Sample(path, live, attack_type, match["client"], split=split, columns=columns)
