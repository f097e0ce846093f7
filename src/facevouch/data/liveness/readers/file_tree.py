"""A recursive listing of a data set's directory, which also records the paths that a reader skips."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from facevouch.errors import DataError
from facevouch.files import is_system_file


class FileTree:
    """The files under `root`, listed once. Symbolic links are followed, and hidden files are ignored."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise DataError(f"{root} is not a directory.")
        self.root = root.resolve()
        self.file_names: dict[Path, list[str]] = {}  # by directory
        self.notes: list[str] = []
        self._skipped: dict[str, list[Path]] = defaultdict(list)
        self._list_files: list[Path] = []
        for path, subdirectories, files in os.walk(self.root, onerror=self._record_error, followlinks=True):
            directory = Path(path)
            if directory.is_symlink() and any(directory.samefile(parent) for parent in directory.parents):
                subdirectories.clear()  # a link to an ancestor is a cycle
                continue
            subdirectories[:] = _filter_visible(subdirectories)
            self.file_names[directory] = _filter_visible(files)

    def match_files(self, pattern: str) -> Iterator[tuple[Path, re.Match[str]]]:
        """Yield each file whose absolute path ends with the regular expression `pattern`, ignoring case."""
        files = (directory / name for directory, names in self.file_names.items() for name in names)
        return _match_paths(files, pattern)

    def match_directories(self, pattern: str) -> Iterator[tuple[Path, re.Match[str]]]:
        """Yield each directory whose absolute path ends with `pattern`, as `match_files` does for files."""
        return _match_paths(self.file_names, pattern)

    def find_list_file(self, name: str) -> Path | None:
        """Find the data set's split list `name` at any depth. If it is missing, add a note."""
        paths = [path for path, _ in self.match_files(re.escape(name))]
        if not paths:
            self.notes.append(f"{name} is not under {self.root}, so the splits that it gives are left empty.")
        self._list_files += paths
        return paths[0] if paths else None

    def skip_path(self, path: Path, reason: str) -> None:
        """Record that `path` is not a sample. `reason` is a plural noun phrase, printed after a count."""
        self._skipped[reason].append(path)

    def collect_skipped(self, sample_paths: Iterable[Path]) -> dict[str, list[Path]]:
        """Return, by reason, every path other than `sample_paths` and the split lists."""
        skipped = defaultdict(list, {reason: list(paths) for reason, paths in self._skipped.items()})
        handled = {*sample_paths, *self._list_files, *(path for paths in skipped.values() for path in paths)}
        for directory, names in self.file_names.items():
            if handled.isdisjoint((directory, *directory.parents)):
                for path in (directory / name for name in names if directory / name not in handled):
                    skipped[f"{path.suffix.lower() or 'other'} files outside the layout"].append(path)
        return dict(skipped)

    def _record_error(self, error: OSError) -> None:
        self.skip_path(Path(error.filename), f"directories that cannot be read ({error.strerror})")


def _filter_visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not is_system_file(name))


def _match_paths(paths: Iterable[Path], pattern: str) -> Iterator[tuple[Path, re.Match[str]]]:
    regex = re.compile(rf"/(?:{pattern})\Z", re.IGNORECASE | re.ASCII)
    return ((path, match) for path in paths if (match := regex.search(path.as_posix())))
