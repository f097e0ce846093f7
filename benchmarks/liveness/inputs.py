"""Write the training inputs of the shipped liveness models.

    python benchmarks/liveness/inputs.py LFW POSES TEACHER OUT MANIFEST...

LFW holds `images` and `protocol`, and POSES Pointing'04's `p01/series1/tilt+0_pan+0.jpg` and so on.
TEACHER is a clone of minivision-ai/Silent-Face-Anti-Spoofing (Apache-2.0).
OUT receives `teacher.onnx` and `photos.csv` for `default_texture`, `train.csv` for `default_liveness`,
`motion.csv` for `default_motion`, and `selfies.csv` for `selfies.py`. The people whom the recogniser holds
out for testing are held out here too.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch
from head_rotations import build_rotation_clips
from peer_checkpoint import load_checkpoint

from facevouch.data.liveness.manifest import Sample, read_manifest, write_manifest
from facevouch.models.g2v2former.texture import TEXTURE_SIZE

LIVE_PHOTO_STEP = 3  # every third person's photo joins the live class
SELFIE_SOURCES = ("fapa", "comask20", "trainingdata_selfies")


def write_teacher(teacher_repository: Path, target: Path) -> None:
    sys.path.insert(0, str(teacher_repository))
    from src.model_lib.MiniFASNet import MiniFASNetV2

    model = MiniFASNetV2(conv6_kernel=(5, 5)).eval()
    checkpoint = teacher_repository / "resources/anti_spoof_models/2.7_80x80_MiniFASNetV2.pth"
    model.load_state_dict(load_checkpoint(checkpoint))
    model.conv1.conv.weight.data = model.conv1.conv.weight.flip(1)  # it was trained on BGR
    model.conv_6_flatten = torch.nn.Flatten()
    example = (torch.zeros(1, 3, TEXTURE_SIZE, TEXTURE_SIZE),)
    torch.onnx.export(
        model, example, target, input_names=["rgb"], dynamic_axes={"rgb": {0: "B"}}, dynamo=False
    )


def list_first_photos(lfw: Path) -> list[Sample]:
    """Return the first photo of each person in DevTrain of the directory `lfw`."""
    lines = (lfw / "protocol" / "peopleDevTrain.txt").read_text().splitlines()[1:]
    paths = (lfw / "images" / name / f"{name}_0001.jpg" for name in sorted(line.split()[0] for line in lines))
    columns = {"use": "train", "framing": "photo"}
    return [
        Sample(path, True, subject=path.parent.name, source="lfw", columns=columns)
        for path in paths
        if path.exists()
    ]


def read_samples(manifests: list[Path]) -> list[Sample]:
    """Return the samples of `manifests`, with the recogniser's test subjects in the test split."""
    sys.path.append(str(Path(__file__).parents[1] / "recognition"))
    from training_set import assign_splits

    samples = [sample for manifest in manifests for sample in read_manifest(manifest)]
    rows = [
        {"subject": item.subject, "source": item.source, "use": item.columns["use"]}
        for item in samples
        if item.live
    ]
    test_subjects = {subject for subject, split in assign_splits(rows).items() if split == "test"}
    return [replace(item, split="test") if item.subject in test_subjects else item for item in samples]


def main(lfw: Path, poses: Path, teacher_repository: Path, output_directory: Path, *manifests: Path) -> None:
    photos, samples = list_first_photos(lfw), read_samples(list(manifests))
    selfies = [sample for sample in samples if sample.split == "test" and sample.source in SELFIE_SOURCES]
    write_manifest(output_directory / "photos.csv", photos)
    write_manifest(output_directory / "selfies.csv", selfies)
    write_manifest(output_directory / "train.csv", samples + photos[::LIVE_PHOTO_STEP])
    write_manifest(
        output_directory / "motion.csv", samples + build_rotation_clips(poses, output_directory / "turns")
    )
    write_teacher(teacher_repository, output_directory / "teacher.onnx")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
