import numpy as np
import pytest

from facevouch.data.liveness.attack_synthesis.local_edits import move_jaw


@pytest.mark.parametrize("seed", range(5))
def test_moving_jaw_changes_only_the_lower_face(seed):
    rng = np.random.default_rng(seed)
    frames = np.stack([rng.integers(256, size=(128, 128, 3), dtype=np.uint8)] * 8)

    changed_rows = np.flatnonzero((move_jaw(frames, rng) != frames).any(axis=(0, 2, 3)))

    assert len(changed_rows) > 5
    assert changed_rows.min() > 0.4 * 128
