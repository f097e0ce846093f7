import os
import subprocess
import sys
from io import StringIO

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from facevouch.errors import LimitError, MediaError
from facevouch.media.limits import MAX_BYTES
from facevouch.media.source import open_media
from tests.media.support import compute_mean_error, read_all_frames, render_scene, write_encoded_video

FRAMES = [render_scene(index) for index in range(12)]


@pytest.fixture
def frame_directory(tmp_path):
    for index, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(tmp_path / (f"Frame{index}.PNG" if index % 2 else f"frame{index}.png"))
    for other_name in (".DS_Store", "._frame1.png", "Thumbs.db", "notes.txt"):
        (tmp_path / other_name).write_bytes(b"\0stray")
    return tmp_path


def test_directory_is_read_in_natural_order_ignoring_other_files(frame_directory):
    assert np.array_equal(read_all_frames(frame_directory), FRAMES)
    with open_media(str(frame_directory), seconds_per_frame=0.5) as source:
        assert source.seconds[-1] == 5.5


def test_sequence_may_mix_arrays_paths_and_bytes(frame_directory):
    mixed = [
        FRAMES[0],
        frame_directory / "Frame1.PNG",
        (frame_directory / "frame2.png").read_bytes(),
        f"{frame_directory}/Frame3.PNG",
    ]
    assert np.array_equal(read_all_frames(mixed), FRAMES[:4])


def test_open_files_buffers_and_pil_images_decode_identically(frame_directory):
    path = frame_directory / "frame0.png"
    with path.open("rb") as file, Image.open(path) as image:
        for media in (file, file, image, memoryview(path.read_bytes()), bytearray(path.read_bytes())):
            assert np.array_equal(read_all_frames(media), FRAMES[:1])
            assert np.array_equal(read_all_frames([media, FRAMES[1]]), FRAMES[:2])


def test_video_is_read_from_pipe(tmp_path):
    path = write_encoded_video(tmp_path / "clip.mp4", FRAMES)
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        assert np.array_equal(read_all_frames(cat.stdout), read_all_frames(path))


def test_pil_image_is_oriented_without_modification():
    image = Image.fromarray(np.rot90(render_scene()))
    image.getexif()[ExifTags.Base.Orientation] = 6
    assert np.array_equal(read_all_frames(image), [render_scene()])
    assert np.array_equal(image, np.rot90(render_scene()))


@pytest.mark.parametrize("separator", [b"", bytes(7), b"\r\n--frame\r\nContent-Type: image/jpeg\r\n\r\n"])
def test_jpeg_stream_is_video(separator):
    jpegs = [cv2.imencode(".jpg", frame[..., ::-1])[1].tobytes() for frame in FRAMES]
    is_multipart = b"--" in separator
    stream = (
        separator[2:] + separator.join(jpegs) + b"\r\n--frame--\r\n"
        if is_multipart
        else separator.join(jpegs)
    )
    assert compute_mean_error(read_all_frames(stream), FRAMES) < 2.5


def test_read_yields_distinct_frames_in_increasing_order():
    with open_media(np.array(FRAMES)) as source:
        assert np.array_equal(list(source.read([9, 2, 9])), [FRAMES[2], FRAMES[9]])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_single_array_is_photo(mode):
    image = Image.fromarray(render_scene()).convert(mode)
    with open_media(np.asarray(image)) as source:
        assert source.is_photo
        assert np.array_equal(next(source.read([0])), image.convert("RGB"))
        assert next(source.read([0], max_side=48)).shape == (32, 48, 3)


@pytest.mark.parametrize(
    ("media", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>\n", "not a video or image"),
        ("no/such/file.mp4", "no such file"),
        ("", "not a regular file"),
        ("nul\0.mp4", "no such file"),
        ("x." * 5000, "too long|no such file"),
        ("https://example.invalid/selfie.mp4", "URL is never fetched"),
        ("/9j/" * 500, "base64 text"),
        (StringIO("text"), "open as text"),
        (Image.new("1", (70_000, 1)), "pixels a side"),
        ([], "no frames"),
        ([b"GIF89a"], "not an image"),
        (None, "not NoneType"),
        (render_scene() / 255, "must be uint8"),
        (render_scene().transpose(2, 0, 1), r"\(H, W, 3\)"),
        (render_scene()[:0], "empty"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_invalid_input_is_rejected_with_cause(media, cause):
    with pytest.raises(MediaError, match=cause):
        read_all_frames(media)


def test_empty_directory_and_fifo_are_rejected(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(MediaError, match="no images"):
        read_all_frames(tmp_path)
    with pytest.raises(MediaError, match="not a regular file"):
        read_all_frames(tmp_path / "pipe")


def test_file_size_limit_is_checked_before_reading(tmp_path):
    with (tmp_path / "sparse.mp4").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(LimitError, match="bytes"):
        read_all_frames(tmp_path / "sparse.mp4")


def test_images_need_neither_pyav_nor_pillow_heif(frame_directory):
    script = (
        "import sys; sys.modules.update(av=None, pillow_heif=None)\n"
        "from facevouch.media.source import open_media\n"
        "with open_media(sys.argv[1]) as source: next(source.read([0]))"
    )
    subprocess.run([sys.executable, "-c", script, frame_directory], check=True)
