"""Readers that list a distributed data set's samples from its file names and list files, without decoding."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from facevouch.data.liveness.manifest import Sample, write_manifest
from facevouch.data.liveness.readers import directories, mask_sets, multimodal, ocim
from facevouch.data.liveness.readers.file_tree import FileTree
from facevouch.data.table import read_table
from facevouch.errors import DataError
from facevouch.files import copy_access, reject_input_overwrite, stage_path

# Each reader, with an example path for the error that is raised if it finds no sample.
READERS: dict[str, tuple[Callable[[FileTree], Iterable[Sample]], str]] = {
    "folders": (directories.read_clips, "live/a.mp4, attack/b.jpg or attack/clip1/0001.jpg"),
    "photos": (directories.read_photos, "live/a.jpg or attack/b.jpg"),
    "oulu_npu": (ocim.read_oulu_npu, "Train_files/1_1_01_1.avi"),
    "casia_fasd": (ocim.read_casia_fasd, "train_release/1/1.avi or test_release/1/HR_1.avi"),
    "replay_attack": (ocim.read_replay_attack, "train/real/client001_session01_webcam_authenticate_*.mov"),
    "msu_mfsd": (ocim.read_msu_mfsd, "scene01/real/real_client001_android_SD_scene01.mp4"),
    "casia_surf": (multimodal.read_casia_surf, "Training/real_part/CLKJ_AS0005/real.rssdk/color/1.jpg"),
    "cefa": (multimodal.read_cefa, "Ethnicity/AF/AF-000/1_000_1_1_1/color/0001.jpg"),
    "wmca": (multimodal.read_wmca, "WMCA_preprocessed_RGB/WMCA/face-station/31.01.18/514_01_035_1_05.hdf5"),
    "3dmad": (mask_sets.read_3dmad, "session01/Data/01_01_01.hdf5"),
    "hkbu_mars": (mask_sets.read_hkbu_mars, "s1/01_01_01.mp4"),
    "hkbu_mars_v2": (mask_sets.read_hkbu_mars_v2, "real/01/01_01_01.avi"),
}
_GENERIC_READERS = ("folders", "photos")


@dataclass(frozen=True, slots=True)
class ImportedDataset:
    """The result of `import_dataset`."""

    samples: list[Sample]
    skipped: dict[str, list[Path]]  # by reason
    notes: list[str]

    def save_manifest(self, path: Path) -> Path | None:
        """Write the manifest to `path`, which must be absent, an empty file or a manifest.

        Returns:
            The backup of an existing manifest that differs, since it may hold manual edits; else None.
        """
        inputs = [file for sample in self.samples for file in (sample.path, sample.landmarks)]
        reject_input_overwrite(inputs, [path])
        if not path.exists() or (path.is_file() and not path.stat().st_size):
            write_manifest(path, self.samples)
            return None
        if not _is_manifest(path):
            raise DataError(f"{path} exists and is not a manifest.", "Choose another --out.")
        candidates = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
        backup = next(candidate for candidate in candidates if not candidate.exists())
        with stage_path(backup) as temporary:
            shutil.copyfile(path, temporary)
            copy_access(path, temporary)
        try:
            write_manifest(path, self.samples)
        finally:
            if path.read_bytes() == backup.read_bytes():
                backup.unlink()
        return backup if backup.exists() else None

    def format_summary(self) -> list[str]:
        """Format the counts by split and attack type, the skipped files and the notes, as lines of text."""
        lines = [f"{'split':<8}{'live':>8}{'attack':>8}{'subjects':>10}"]
        for split in ("train", "dev", "test", ""):
            if subset := [sample for sample in self.samples if sample.split == split]:
                live_count = sum(bool(sample.live) for sample in subset)
                attack_count = len(subset) - live_count
                subject_count = len({sample.subject.casefold() for sample in subset} - {""})
                lines.append(f"{split or 'none':<8}{live_count:>8}{attack_count:>8}{subject_count:>10}")
        if counts := Counter(sample.attack_type for sample in self.samples if sample.attack_type):
            lines.append("Attack types: " + ", ".join(f"{name} {counts[name]}" for name in sorted(counts)))
        if missing := sum(not sample.subject for sample in self.samples):
            lines.append(
                f"{missing} samples have no subject: fill that column to keep each person in one split."
            )
        for reason, paths in self.skipped.items():
            lines.append(f"Skipped {len(paths)} {reason}, such as {paths[0]}")
        return lines + self.notes


def import_dataset(name: str, root: Path, *, landmarks: Path | None = None) -> ImportedDataset:
    """List the samples of a data set.

    Args:
        name: A key of `READERS`.
        root: A directory that contains all or part of the data set, at any depth.
        landmarks: A directory that mirrors `root`, with `.csv` appended to each annotated sample's name.
    """
    name = name.lower().replace("-", "_")
    if name not in READERS:
        raise DataError(f"There is no reader named {name!r}.", f"Choose from: {', '.join(READERS)}.")
    tree, (read_samples, example_path) = FileTree(root), READERS[name]
    samples = sorted(read_samples(tree), key=lambda sample: sample.path)
    skipped = tree.collect_skipped(sample.path for sample in samples)
    if not samples:
        reasons = "".join(f" Skipped {len(paths)} {reason}." for reason, paths in skipped.items())
        raise DataError(f"Found no samples under {root}.{reasons}", f"Expected paths like {example_path}.")
    if name not in _GENERIC_READERS:
        # Subject numbers collide between data sets, and a manifest may combine several data sets.
        samples = [replace(sample, source=name, subject=f"{name}:{sample.subject}") for sample in samples]
    if landmarks:
        samples = _attach_landmark_files(samples, tree, landmarks)
    return ImportedDataset(samples, skipped, tree.notes)


def _is_manifest(path: Path) -> bool:
    """Whether `path` is a table with `path` and `label` columns. One with `score` too is a score file."""
    try:
        return path.is_file() and "score" not in read_table(path, ("path", "label")).columns
    except DataError:
        return False


def _attach_landmark_files(samples: list[Sample], tree: FileTree, directory: Path) -> list[Sample]:
    files = [directory.resolve() / f"{sample.path.relative_to(tree.root)}.csv" for sample in samples]
    missing = {file for file in files if not file.is_file()}
    if len(missing) == len(files):
        raise DataError(f"No sample has a landmark file in {directory}.", f"Expected paths like {files[0]}.")
    if missing:
        tree.notes.append(f"{len(missing)} samples have no landmark file, such as {min(missing)}.")
    pairs = zip(samples, files, strict=True)
    return [sample if file in missing else replace(sample, landmarks=file) for sample, file in pairs]
