"""The generic layout: `[source/]live/[subject/]clip` and `[source/]attack/[type/][subject/]clip`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from facevouch.data.liveness.manifest import SPLITS, Sample, parse_label
from facevouch.data.liveness.readers.file_tree import FileTree
from facevouch.media.image import IMAGE_SUFFIXES

_VIDEO_SUFFIX = re.compile(r"\.(mp4|m4v|mov|3gp|webm|mkv|avi|mpe?g|m?ts|m2ts|wmv|flv|ogv|gif)", re.I)
_GENERIC_CLIP_NAME = re.compile(r"(clip|frames|recording|sample|take|vid|video)[\W_]*\d*$", re.I)


@dataclass(frozen=True, slots=True)
class _ParsedPath:
    """The metadata in the names of a sample's parent directories."""

    live: bool
    split: str
    above_label: list[str]  # the other directory names, before the label's
    below_label: list[str]


def read_clips(tree: FileTree) -> Iterator[Sample]:
    """Yield the videos, directories of numbered frames and other images in `tree`."""
    return _read_samples(tree, group_frames=True)


def read_photos(tree: FileTree) -> Iterator[Sample]:
    """Yield the images and videos in `tree`. Numbered images are separate samples."""
    return _read_samples(tree, group_frames=False)


def _read_samples(tree: FileTree, *, group_frames: bool) -> Iterator[Sample]:
    entries = {path: entry for path in _list_media(tree, group_frames) if (entry := _parse_path(tree, path))}
    if directories := [path for path in entries if path in tree.file_names]:
        tree.notes.append(
            f"{len(directories)} directories of numbered images are one clip each; `photos` splits them."
        )
    _infer_subjects_from_clip_names(entries, directories)
    # A directory under `attack` names a subject or an attack type. Subjects also have one under `live`.
    top_names: dict[bool, set[str]] = {True: set(), False: set()}  # by label
    for entry in entries.values():
        top_names[entry.live].update(name.casefold() for name in entry.below_label[:1])
    subjects, is_type_first = top_names[True], top_names[True].isdisjoint(top_names[False])
    for path, entry in entries.items():
        names, attack_type, source = entry.below_label, "", "/".join(entry.above_label)
        if not entry.live and names:
            attack_type, names = _extract_attack_type(names, subjects, is_type_first)
        subject = names[0] if names else source
        yield Sample(path, entry.live, attack_type.lower(), subject, source or tree.root.name, entry.split)


def _extract_attack_type(names: list[str], subjects: set[str], is_type_first: bool) -> tuple[str, list[str]]:
    """Return the attack type in the directory `names`, if any, and the names from the subject's onwards."""
    first, *rest = names
    if is_type_first or (rest and first.casefold() not in subjects and rest[0].casefold() in subjects):
        return first, rest
    return rest[0] if rest and rest[0].casefold() not in subjects else "", names


def _infer_subjects_from_clip_names(entries: dict[Path, _ParsedPath], directories: list[Path]) -> None:
    """Append the name of each clip in `directories` to its `below_label` if it is under both labels."""
    candidates = {path for path in directories if not _GENERIC_CLIP_NAME.match(path.name)}
    names_by_label: dict[bool, set[str]] = {True: set(), False: set()}
    for path, entry in entries.items():
        names = [*entry.below_label, path.name] if path in candidates else entry.below_label
        names_by_label[entry.live].update(name.casefold() for name in names[: 1 if entry.live else 2])
    subjects = names_by_label[True] & names_by_label[False]
    for path in candidates:
        if path.name.casefold() in subjects:
            entries[path].below_label.append(path.name)


def _list_media(tree: FileTree, group_frames: bool) -> Iterator[Path]:
    for directory, names in tree.file_names.items():
        files = [directory / name for name in names]
        videos = [file for file in files if _VIDEO_SUFFIX.fullmatch(file.suffix)]
        images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
        is_sequence = len(images) > 1 and len({re.sub(r"\d+", "0", file.name) for file in images}) == 1
        may_be_clip = not videos and directory != tree.root and parse_label(directory.name) is None
        if group_frames and is_sequence and may_be_clip:
            yield directory
        else:
            yield from videos + images


def _parse_path(tree: FileTree, path: Path) -> _ParsedPath | None:
    directories = path.parts[len(tree.root.parts) : -1]
    splits = [SPLITS[name.lower()] for name in directories if name.lower() in SPLITS]
    names = [name for name in directories if name.lower() not in SPLITS]
    labels = [parse_label(name) for name in names]
    live = True in labels
    if live == (False in labels):
        tree.skip_path(path, f"samples under {'both live and' if live else 'neither live nor'} attack")
        return None
    label_index = labels.index(live)
    below_label = [name for name in names[label_index:] if parse_label(name) is None]
    return _ParsedPath(live, splits[0] if splits else "", names[:label_index], below_label)
