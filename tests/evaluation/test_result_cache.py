import numpy as np
import pytest

from facevouch.errors import DataError
from facevouch.evaluation.result_cache import RESUME_FILE, CachedResult, compute_fingerprint, map_with_cache


def test_interrupted_run_keeps_finished_results(tmp_path):
    computed = []

    def compute(item):
        computed.append(item)
        if computed == [0, 1, 2]:
            raise KeyboardInterrupt
        return CachedResult({"item": item}, np.full(2, item))

    with pytest.raises(KeyboardInterrupt):
        list(map_with_cache(compute, str, range(6), tmp_path, 1, "Working"))
    results = list(map_with_cache(compute, str, range(6), tmp_path, 3, "Working"))
    assert [(fields["item"], vector[1]) for fields, vector in results] == [(n, n) for n in range(6)]
    assert sorted(computed) == [0, 1, 2, 2, 3, 4, 5]


def test_directory_fingerprint_depends_on_file_names_and_content(tmp_path):
    (tmp_path / "1.jpg").write_text("a")
    first = compute_fingerprint(tmp_path)
    (tmp_path / "1.jpg").write_text("b")
    second = compute_fingerprint(tmp_path)
    (tmp_path / "1.jpg").rename(tmp_path / "2.jpg")
    assert len({first, second, compute_fingerprint(tmp_path)}) == 3


def test_corrupt_cache_is_a_clear_error(tmp_path):
    (tmp_path / RESUME_FILE).write_text("not a database, but longer than the file header")
    with pytest.raises(DataError, match="Delete it"):
        list(map_with_cache(CachedResult, str, [{}], tmp_path, 1, "Working"))
