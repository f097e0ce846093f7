import h5py
import numpy as np
import pytest

from facevouch.data.liveness.frames import open_sample
from facevouch.data.liveness.manifest import Sample
from facevouch.errors import MediaError

FRAMES = np.random.default_rng(0).integers(0, 256, (3, 6, 8, 3), dtype=np.uint8)
CHANNELS_FIRST = FRAMES.transpose(0, 3, 1, 2)


def write_hdf5_sample(tmp_path, arrays):
    with h5py.File(tmp_path / "sample.hdf5", "w") as file:
        file.update(arrays)
    return Sample(tmp_path / "sample.hdf5", columns={"seconds_per_frame": "0.5"})


@pytest.mark.parametrize(
    "arrays",
    [
        {"Color_Data": CHANNELS_FIRST, "Eye_Pos": np.zeros((3, 4))},
        {
            "Frame_2/array": CHANNELS_FIRST[0],
            "Frame_9/array": CHANNELS_FIRST[1],
            "Frame_10/array": CHANNELS_FIRST[2],
            "Index": [0],
        },
    ],
)
def test_hdf5_frames_use_numeric_order_and_manifest_interval(tmp_path, arrays):
    with open_sample(write_hdf5_sample(tmp_path, arrays)) as source:
        assert source.seconds.tolist() == [0, 0.5, 1]
        np.testing.assert_array_equal(list(source.read(range(3))), FRAMES)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"other": CHANNELS_FIRST}, "no frames"),
        ({"Frame_0": CHANNELS_FIRST[0]}, "unknown layout"),
        ({"Color_Data": 1}, "unknown layout"),
        ({"Frame_0/array": np.zeros((4, 6, 8), np.uint8)}, "not uint8 RGB"),
    ],
)
def test_unknown_hdf5_layout_raises_media_error(tmp_path, arrays, message):
    with pytest.raises(MediaError, match=message), open_sample(write_hdf5_sample(tmp_path, arrays)) as source:
        next(source.read([0]))
