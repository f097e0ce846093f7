import time
from fractions import Fraction
from io import BytesIO

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from facevouch.errors import LimitError, MediaError
from facevouch.media.source import open_media
from facevouch.media.video import Video
from tests.media.support import (
    FRAMES,
    HEIGHT,
    VIDEO_VARIANTS,
    WIDTH,
    compute_mean_error,
    read_all_frames,
    render_scene,
    write_encoded_video,
)


@pytest.fixture(scope="module", params=VIDEO_VARIANTS)
def video(request, tmp_path_factory):
    return write_encoded_video(
        tmp_path_factory.mktemp("video") / request.param, FRAMES, **VIDEO_VARIANTS[request.param]
    )


def decode_sequentially(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def remux(source, target, transform_packets, **options):
    with av.open(source) as stored, av.open(target, "w", options=options) as container:
        stream = container.add_stream_from_template(stored.streams.video[0])
        packets = [packet for packet in stored.demux() if packet.size]
        for packet in transform_packets(packets):
            packet.stream = stream
            container.mux(packet)
    return target


def test_video_variants_decode_to_frames_and_timestamps(video):
    with open_media(video.read_bytes()) as source:
        assert source.seconds == pytest.approx(
            np.arange(40) / 25, abs=0.041 if video.suffix == ".avi" else 1e-6
        )
        assert not source.is_photo
    assert compute_mean_error(read_all_frames(video), FRAMES) < 2.5


def test_selective_decoding_matches_full_decoding(video, monkeypatch):
    monkeypatch.setattr(Video, "_decode_all", lambda *_: pytest.fail("decoded in full"))
    expected, rng = decode_sequentially(video), np.random.default_rng(0)
    with open_media(video) as source:
        for count in (1, 1, 2, 3, 8, 8, 40):
            indices = rng.choice(40, count)
            assert np.array_equal(list(source.read(indices)), [expected[i] for i in np.unique(indices)])


def test_unrequested_gop_is_not_decoded(tmp_path):
    def corrupt_second_gop(packets):
        for packet in packets[10:20]:
            packet.update(bytes(packet)[:6].ljust(packet.size, b"\xff"))
        return packets

    original = write_encoded_video(tmp_path / "clean.mp4", FRAMES, gop_size=10, max_b_frames=0)
    with open_media(remux(original, tmp_path / "corrupt.mp4", corrupt_second_gop)) as source:
        assert compute_mean_error(list(source.read([5, 35])), [FRAMES[5], FRAMES[35]]) < 2.5


@pytest.mark.parametrize(
    ("name", "params"), [("refresh.mp4", "intra-refresh=1:keyint=10"), ("untimed.avi", "bframes=3:b-adapt=0")]
)
def test_wrong_key_frame_flags_yield_nearby_frames(tmp_path, name, params):
    path = write_encoded_video(tmp_path / name, FRAMES, options={"x264-params": params})
    expected_frames = decode_sequentially(path)
    with open_media(path) as source:
        for indices in ([12, 23, 39], range(40)):
            for index, frame in zip(indices, source.read(indices), strict=True):
                assert any(
                    np.array_equal(frame, neighbour)
                    for neighbour in expected_frames[max(0, index - 3) : index + 4]
                )


def test_corrupt_frame_is_replaced_by_neighbour(tmp_path):
    def corrupt_packet(packets):
        packets[7].update(bytes(packets[7].size))
        return packets

    original = write_encoded_video(tmp_path / "clean.avi", FRAMES, **VIDEO_VARIANTS["full_range.avi"])
    frames = read_all_frames(remux(original, tmp_path / "corrupt.avi", corrupt_packet))
    assert np.array_equal(frames[7], frames[8])
    assert np.array_equal(frames[8:], read_all_frames(original)[8:])


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrix_is_applied(tmp_path, quarter_turns, mirror):
    stored = np.rot90(render_scene()[:, ::-1] if mirror else render_scene(), -quarter_turns)
    path = write_encoded_video(
        tmp_path / "rotated.MOV",
        [stored] * 2,
        configure_stream=lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=mirror),
    )
    assert compute_mean_error(read_all_frames(path)[0], render_scene()) < 2.5


@pytest.mark.parametrize(
    ("name", "codec"), [("a.ts", "libx264"), ("a.mpg", "mpeg2video"), ("a.mkv", "libx264")]
)
@pytest.mark.filterwarnings("ignore:VideoStream.sample_aspect_ratio")  # both are set
def test_non_square_pixels_are_stretched(tmp_path, name, codec):
    def set_aspect_ratio(stream):
        stream.sample_aspect_ratio = stream.codec_context.sample_aspect_ratio = Fraction(16, 9)

    path = write_encoded_video(
        tmp_path / name, [render_scene()[:, :48]] * 9, codec, configure_stream=set_aspect_ratio
    )
    assert read_all_frames(path)[0].shape == (64, 85, 3)


def test_pixel_aspect_ratio_is_applied_before_rotation(tmp_path):
    path = write_encoded_video(
        tmp_path / "squeezed.mp4",
        [render_scene()[:, ::2]] * 2,
        sample_aspect_ratio=Fraction(2),
        configure_stream=lambda stream: stream.set_display_rotation(90),
    )
    assert compute_mean_error(read_all_frames(path)[0], np.rot90(render_scene())) < 3.5
    assert read_all_frames(path, max_side=48)[0].shape == (48, 32, 3)


def test_variable_frame_rate_preserves_timestamps(tmp_path):
    milliseconds = [0, 33, 66, 200, 210, 900]
    with open_media(
        write_encoded_video(tmp_path / "uneven.mp4", FRAMES[:6], milliseconds=milliseconds)
    ) as source:
        assert source.seconds * 1000 == pytest.approx(milliseconds)


def test_edit_list_excludes_trimmed_frames(tmp_path):
    def trim(packets):
        offset = 7 * packets[0].duration
        for packet in packets:
            packet.pts, packet.dts = packet.pts - offset, packet.dts - offset
        return packets

    original = write_encoded_video(tmp_path / "clean.mp4", FRAMES)
    assert np.array_equal(
        read_all_frames(remux(original, tmp_path / "trimmed.mp4", trim)), read_all_frames(original)[7:]
    )


def test_stream_starts_at_first_key_frame(tmp_path):
    original = write_encoded_video(
        tmp_path / "clean.webm", FRAMES, "libvpx", gop_size=10, options={"keyint_min": "10"}
    )
    late = remux(original, tmp_path / "late.webm", lambda packets: packets[4:])
    assert np.array_equal(read_all_frames(late), read_all_frames(original)[10:])


def test_resolution_change_is_scaled_to_header_size(tmp_path):
    half_size_frames = [
        cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for frame in FRAMES[5:10]
    ]
    with av.open(write_encoded_video(tmp_path / "small.webm", half_size_frames, "libvpx")) as small:
        later_packets = [packet for packet in small.demux() if packet.size]
        for packet in later_packets:
            packet.pts = packet.dts = packet.pts + 200
        large = write_encoded_video(tmp_path / "large.webm", FRAMES[:5], "libvpx")
        joined = remux(large, tmp_path / "joined.webm", lambda packets: packets + later_packets)
    assert compute_mean_error(read_all_frames(joined), FRAMES[:10]) < 3.5


def test_animated_gif_is_video_and_still_gif_is_photo():
    first, *other_frames = (Image.fromarray(frame) for frame in FRAMES[:30:10])
    first.save(
        animated := BytesIO(), "GIF", save_all=True, append_images=other_frames, duration=[100, 300, 100]
    )
    first.save(still := BytesIO(), "GIF")
    with open_media(animated.getvalue()) as source, open_media(still.getvalue()) as photo:
        assert source.seconds == pytest.approx([0, 0.1, 0.4])
        assert photo.is_photo
    assert compute_mean_error(read_all_frames(animated.getvalue()), FRAMES[:30:10]) < 5


@pytest.mark.parametrize("name", ["tagged.mp4", "tagged.avi", "tagged.flv"])
@pytest.mark.parametrize("tag", ["José".encode("latin-1"), "自拍".encode("gbk")])
def test_non_utf8_tags_are_ignored(tmp_path, name, tag):
    def set_title(stream):
        stream.container.metadata["title"] = stream.metadata["title"] = "NAME"

    original = write_encoded_video(
        tmp_path / name, FRAMES[:5], configure_stream=set_title, max_b_frames=0
    ).read_bytes()
    assert b"NAME" in original
    assert np.array_equal(read_all_frames(original.replace(b"NAME", tag)), read_all_frames(original))


def test_playlist_is_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_encoded_video(tmp_path / "real.ts", FRAMES)
    playlists = {
        "concat.mp4": "ffconcat version 1.0\nfile real.ts\n",
        "live.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nreal.ts\n#EXT-X-ENDLIST\n",
    }
    for name, text in playlists.items():
        (tmp_path / name).write_text(text)
        with pytest.raises(MediaError, match="not a video or image"):
            read_all_frames(name)


def test_audio_only_file_is_rejected(tmp_path):
    with av.open(path := tmp_path / "voice.m4a", "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        silence.rate = 8000
        container.mux(stream.encode(silence) + stream.encode())
    with pytest.raises(MediaError, match="no video track"):
        read_all_frames(path)


@pytest.mark.parametrize("muxer", [{}, {"movflags": "faststart"}])
def test_truncated_video_is_rejected(tmp_path, muxer):
    content = write_encoded_video(tmp_path / "whole.mp4", FRAMES, muxer=muxer).read_bytes()
    with pytest.raises(MediaError, match="truncated"), open_media(content[: len(content) * 2 // 3]):
        pass


@pytest.mark.parametrize(("name", "muxer"), [("long.mp4", {}), ("long.mkv", {"live": "1"})])
def test_duration_limit_is_checked_on_open(tmp_path, name, muxer):
    path = write_encoded_video(
        tmp_path / name, FRAMES[:7], milliseconds=range(0, 700_000, 101_000), muxer=muxer
    )
    with pytest.raises(LimitError, match="600 seconds"), open_media(path):
        pass


def test_frame_size_limit_is_checked_on_open(tmp_path):
    content = write_encoded_video(
        tmp_path / "small.avi", FRAMES[:1], **VIDEO_VARIANTS["full_range.avi"]
    ).read_bytes()
    huge = content.replace(HEIGHT.to_bytes(2) + WIDTH.to_bytes(2), (9000).to_bytes(2) * 2)
    huge = huge.replace(np.int32([WIDTH, HEIGHT]).tobytes(), np.int32([9000, 9000]).tobytes())
    with pytest.raises(LimitError, match="memory"), open_media(huge):
        pass


def test_memory_limit_accepts_phone_4k_and_rejects_444(tmp_path):
    def write_4k_video(name, pixel_format):
        frames, encoder_options = [np.zeros((2160, 3840, 3), np.uint8)] * 6, {"preset": "ultrafast"}
        return write_encoded_video(tmp_path / name, frames, pix_fmt=pixel_format, options=encoder_options)

    assert len(read_all_frames(write_4k_video("phone.mp4", "yuv420p10le"), 64)) == 6
    with pytest.raises(LimitError, match="memory"):
        read_all_frames(write_4k_video("deep.mp4", "yuv444p10le"), 64)


def test_deadline_stops_decoding(tmp_path, monkeypatch):
    with open_media(
        write_encoded_video(tmp_path / "clip.mp4", FRAMES), deadline=time.monotonic() + 100
    ) as source:
        monkeypatch.setattr(time, "monotonic", lambda: np.inf)
        with pytest.raises(LimitError, match="time limit"):
            next(source.read([39]))
