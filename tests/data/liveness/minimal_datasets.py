"""Minimal data sets in the published layouts and file formats, with a detectable face in every sample."""

import shutil
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from facevouch.data.liveness.readers import import_dataset
from tests.support import make_selfie_frames, write_video

FRAME_COUNT = 4
_SURF_SUBJECTS = [*[("Training", "train")] * 3, ("Val", "dev"), *[("Testing", "test")] * 2]
_CEFA_SUBJECTS = {"000": "train", "001": "train", "199": "train", "200": "dev", "300": "test", "499": "test"}
_WMCA_SUBJECTS = {
    f"00{number}": split for number, split in enumerate(["train"] * 4 + ["dev", "test", "test"])
}

# For each data set and each subject in it: a live sample's path, an attack's path, and their split.
SUBJECTS = {
    "oulu_npu": [
        (f"{split.title()}_files/1_1_{user}_1.avi", f"{split.title()}_files/6_3_{user}_4.avi", split)
        for user, split in (("20", "train"), ("21", "dev"), ("36", "test"))
    ],
    "casia_fasd": [
        (f"{split}_release/{subject}/2.avi", f"{split}_release/{subject}/HR_2.avi", split)
        for subject, split in ((1, "train"), (2, "train"), (1, "test"))
    ],
    "replay_attack": [
        (
            f"{directory}/real/client{client}_session01_webcam_authenticate_adverse_1.mov",
            f"{directory}/attack/hand/attack_print_client{client}_session01_highdef_photo_adverse.mov",
            directory.replace("devel", "dev"),
        )
        for client, directory in (("001", "train"), ("003", "devel"), ("009", "test"))
    ],
    "msu_mfsd": [
        (
            f"scene01/real/real_client{client}_android_SD_scene01.mp4",
            f"scene01/attack/attack_client{client}_laptop_SD_ipad_video_scene01.mov",
            split,
        )
        for client, split in (("002", "train"), ("003", "train"), ("001", "test"))
    ],
    "casia_surf": [
        (
            f"{directory}/real_part/CLKJ_AS000{number}/real.rssdk",
            f"{directory}/fake_part/CLKJ_AS000{number}/04_en_b.rssdk",
            split,
        )
        for number, (directory, split) in enumerate(_SURF_SUBJECTS)
    ],
    "cefa": [
        (f"Ethnicity/AF/AF-{number}/1_{number}_1_1_1", f"Ethnicity/AF/AF-{number}/1_{number}_3_1_4", split)
        for number, split in _CEFA_SUBJECTS.items()
    ],
    "wmca": [
        (
            f"face-station/31.01.18/{number}_01_000_0_01.hdf5",
            f"face-station/31.01.18/{number}_01_035_3_05.hdf5",
            split,
        )
        for number, split in _WMCA_SUBJECTS.items()
    ],
    "3dmad": [
        (f"session02/Data/{number}_02_01.hdf5", f"session03/Data/{number}_03_01.hdf5", split)
        for number, split in (("07", "train"), ("08", "dev"), ("13", "test"))
    ],
    "hkbu_mars": [
        (f"s2/{number}_02_01.mp4", f"s3/{number}_03_01.mp4", split)
        for number, split in (("03", "train"), ("08", "dev"), ("06", "test"))
    ],
}


def write_dataset(name: str, root: Path) -> Path:
    """Write the data set `name` into `root`. Its attacks are low-contrast copies of its live samples."""
    live_frames = make_selfie_frames(FRAME_COUNT)
    first_paths: dict[tuple[bool, str], Path] = {}
    for subject in SUBJECTS[name]:
        for is_live, relative_path in zip((True, False), subject, strict=False):
            path = root / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            first_path = first_paths.setdefault((is_live, path.suffix), path)
            if first_path == path:
                _write_sample(name, path, live_frames if is_live else live_frames // 2 + 90)
            else:
                (shutil.copytree if first_path.is_dir() else shutil.copy)(first_path, path)
    if name == "msu_mfsd":
        (root / "train_sub_list.txt").write_bytes(b"02\r\n03")
        (root / "test_sub_list.txt").write_bytes(b"01")
    if name == "wmca":
        rows = (
            f"{path.removesuffix('.hdf5')},{label},{('bonafide', 'replay')[label]},{split}\n"
            for *paths, split in SUBJECTS[name]
            for label, path in enumerate(paths)
        )
        (root / "PROTOCOL-grandtest.csv").write_text("".join(rows).replace(",test", ",eval"))
    return root


def create_manifests(names, root: Path) -> list[Path]:
    """Write the data sets `names` under `root`, import them, and return their manifests' paths."""
    for name in names:
        import_dataset(name, write_dataset(name, root / name)).save_manifest(root / f"{name}.csv")
    return [root / f"{name}.csv" for name in names]


def _write_sample(name: str, path: Path, frames: np.ndarray) -> None:
    if name == "3dmad":
        with h5py.File(path, "w") as file:
            file["Color_Data"] = frames.transpose(0, 3, 1, 2)
    elif name == "wmca":
        with h5py.File(path, "w") as file:
            for index, frame in enumerate(frames):
                file[f"Frame_{5 * index}/array"] = np.array(_crop_face(frame, 128)).transpose(2, 0, 1)
    elif name in ("casia_surf", "cefa"):
        for modality, mode in (("color", "RGB"), ("depth", "L")):
            (path / modality).mkdir(parents=True)
            for index, frame in enumerate(frames):
                stem = f"{index + 1:04}" if name == "cefa" else 10 * index + 1
                _crop_face(frame, 150 + index).convert(mode).save(path / modality / f"{stem}.jpg")
    else:
        write_video(path, frames)


def _crop_face(frame: np.ndarray, side: int) -> Image.Image:
    height, width = frame.shape[:2]
    box = np.multiply([0.3, 0.2, 0.75, 0.6], [width, height] * 2)
    return Image.fromarray(frame).resize((side, side), box=tuple(box))
