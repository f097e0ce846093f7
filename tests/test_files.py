import stat
from pathlib import Path

import pytest

from facevouch.files import open_private_file, stage_files, stage_path, write_atomically


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_replaced_file_keeps_its_mode(tmp_path, mode):
    file = tmp_path / "person.face"
    file.write_text("old")
    file.chmod(mode)

    write_atomically(file, "new")

    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", mode)


def test_empty_directory_is_replaced_with_windows_rename_semantics(tmp_path, monkeypatch):
    def replace_like_windows(self, target):
        assert not target.is_dir()
        self.rename(target)

    monkeypatch.setattr(Path, "replace", replace_like_windows)
    (tmp_path / "model").mkdir()

    with stage_path(tmp_path / "model") as directory:
        directory.mkdir()
        (directory / "card.json").write_text("new")

    assert (tmp_path / "model/card.json").read_text() == "new"


def test_failed_block_commits_none_of_its_files(tmp_path):
    def write_files(text, should_fail):
        with stage_files(tmp_path) as staging_directory:
            (staging_directory / "a").write_text(text)
            if should_fail:
                raise KeyboardInterrupt
            (staging_directory / "b").write_text(text)

    write_files("old", should_fail=False)
    with pytest.raises(KeyboardInterrupt):
        write_files("new", should_fail=True)

    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "old", "b": "old"}


@pytest.mark.parametrize("has_o_tmpfile", [True, False])
def test_private_file_has_no_name_until_it_is_complete(tmp_path, monkeypatch, has_o_tmpfile):
    if not has_o_tmpfile:
        monkeypatch.setattr("os.O_TMPFILE", 0, raising=False)  # `os.open` then fails, as on NFS
    target = tmp_path / "person.face"

    with open_private_file(target) as file:
        file.write(b"template")
        assert list(tmp_path.iterdir()) == []

    assert list(tmp_path.iterdir()) == [target]
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (b"template", 0o600)
