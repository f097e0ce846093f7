"""Video files: timestamps are read from packets, and only what the requested frames need is decoded."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from facevouch.concurrency import get_cpu_count
from facevouch.media.encoded import EncodedMedia
from facevouch.media.limits import MAX_FRAMES, MAX_SECONDS, check_deadline, check_limit, check_memory
from facevouch.media.video_frame import Reformatters, VideoFrame, read_crop_margins

_OPEN_OPTIONS = {
    # Self-contained formats only: a playlist would make FFmpeg open other files.
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf,flv,ogg,gif,mjpeg,mpjpeg",
    "protocol_whitelist": "none",
    # By default, FFmpeg decodes a frame of every track on opening, before any limit is checked.
    "codec_whitelist": "none",
}
_COMMON_SIGNATURES = re.compile(rb"....ftyp|\x1aE\xdf\xa3|RIFF....AVI", re.DOTALL)  # MP4, WebM, AVI
_CORRUPT_REASON = "the video is corrupt or truncated"
_UNSUPPORTED_REASON = "it is not a video or image in a supported format"
_MAX_SUBSTITUTE_DISTANCE = 3  # frames between an undecodable frame and its substitute
_THREAD_COUNT = 3  # each buffers a frame, so the count must not grow with the CPU count
_BUFFERED_FRAME_COUNT = 17 + _THREAD_COUNT  # H.264 and HEVC allow 16 reference frames
_DEFAULT_BITS_PER_PIXEL = 12  # 8-bit 4:2:0
_MOTION_BITS_PER_PIXEL = 8  # the decoder's motion data
# The memory limit in padded pixels. FFmpeg enforces it even if the header is false.
_MAX_FRAME_PIXELS = 19_000_000


class Video:
    """The video file `encoded`, which can be read until `deadline`, a `time.monotonic()` value or None.

    A frame's index is in presentation order; a packet's position is in storage order.
    """

    def __init__(self, encoded: EncodedMedia, deadline: float | None) -> None:
        self._encoded = encoded
        self._deadline = deadline
        self._required_bytes = 0
        with self._open_container() as (container, stream):
            self._declared_size = stream.codec_context.width, stream.codec_context.height
            self._crop_margins = read_crop_margins(stream.codec_context)
            self._check_memory(stream.codec_context)
            timestamps, is_key, is_displayed = self._scan_packets(container, stream)
        key_positions = np.flatnonzero(is_key)
        # A frame's group of pictures (GOP) starts at the last key frame that precedes it in both orders.
        keys_displayed_before = np.searchsorted(timestamps[key_positions], timestamps, side="right")
        previous_keys = np.minimum(np.cumsum(is_key), keys_displayed_before) - 1
        decodable_positions = np.flatnonzero(is_displayed & (previous_keys >= 0))
        if not len(decodable_positions):
            raise encoded.create_error(_CORRUPT_REASON)
        self._positions = decodable_positions[np.argsort(timestamps[decodable_positions], kind="stable")]
        self._gop_starts = key_positions[previous_keys[self._positions]]
        self._frame_indices = np.full(len(timestamps), -1)
        self._frame_indices[self._positions] = np.arange(len(decodable_positions))
        self.timestamps = timestamps[self._positions] - timestamps[self._positions[0]]

    def decode_frames(self, frame_indices: list[int]) -> Iterator[VideoFrame]:
        """Yield the frames at `frame_indices`, which must be sorted and distinct."""
        reformatters = Reformatters()
        pending_indices = deque(frame_indices)
        # Selective decoding relies on flags that some encoders set wrongly, so full decoding is the fallback.
        for decode in (self._decode_requested, self._decode_all):
            if not pending_indices:
                return
            with self._open_container() as (container, stream):
                decoder = stream.codec_context
                decoder.thread_type = "AUTO"
                decoder.thread_count = _THREAD_COUNT if get_cpu_count() > 1 else 1
                decoder.options = {"max_pixels": str(_MAX_FRAME_PIXELS)}
                decoder.open()
                for frame in decode(self._demux_packets(container, stream), decoder, pending_indices):
                    display_size = self._compute_display_size(frame, stream)
                    yield VideoFrame(frame, display_size, self._crop_margins, reformatters)
        if pending_indices:
            raise self._encoded.create_decoder_error(_CORRUPT_REASON, self._required_bytes)

    def _check_memory(self, decoder: av.VideoCodecContext) -> None:
        """Check again for each packet: the pixel format is unknown until decoding, and can change."""
        bits_per_pixel = decoder.format.padded_bits_per_pixel if decoder.format else _DEFAULT_BITS_PER_PIXEL
        buffered_pixels = _BUFFERED_FRAME_COUNT * decoder.width * decoder.height
        self._required_bytes = buffered_pixels * (bits_per_pixel + _MOTION_BITS_PER_PIXEL) // 8
        check_memory(self._encoded.name, self._required_bytes)

    def _compute_display_size(self, frame: av.VideoFrame, stream: av.VideoStream) -> tuple[float, float]:
        """Return (width, height) in square pixels, at the header's scale.

        Browsers change the resolution during a recording.
        """
        aspect_ratio = float(stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or 1)
        size, header_size = (frame.width, frame.height), self._declared_size
        scale = min(min(header_size) / min(size), max(header_size) / max(size)) if all(header_size) else 1
        return scale * frame.width * min(max(aspect_ratio, 1 / 3), 3), scale * frame.height

    @contextmanager
    def _open_container(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        encoded = self._encoded
        # FFmpeg would detect a raw MJPEG stream as a single image.
        container_format = "mjpeg" if encoded.header.startswith(b"\xff\xd8") else None
        try:
            with (
                encoded.open() as file,
                av.open(file, "r", container_format, container_options=_OPEN_OPTIONS) as container,
            ):
                stream = self._select_stream(container)
                for other_stream in container.streams:
                    if other_stream is not stream:
                        other_stream.discard = av.stream.Discard.all
                yield container, stream
        # the last three come from a seek to an invalid offset
        except (av.FFmpegError, OSError, ValueError, OverflowError) as cause:
            reason = _CORRUPT_REASON if _COMMON_SIGNATURES.match(encoded.header) else _UNSUPPORTED_REASON
            raise encoded.create_decoder_error(reason, self._required_bytes) from cause

    def _select_stream(self, container: InputContainer) -> av.VideoStream:
        """Return the video stream that a player displays: the default one, or else the first."""
        streams = [
            stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition
        ]
        if not streams:
            raise self._encoded.create_error("it has no video track")
        default_streams = [stream for stream in streams if Disposition.default in stream.disposition]
        if not default_streams and any(Disposition.dependent in stream.disposition for stream in streams):
            raise self._encoded.create_error("its video tracks are tiles of one image")
        stream = (default_streams or streams)[0]
        if stream.codec_context is None:
            raise self._encoded.create_error("its video codec is not supported")
        return stream

    def _demux_packets(self, container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
        for packet in container.demux(stream):
            check_deadline(self._encoded.name, self._deadline)
            if stream.codec_context.is_open:
                self._check_memory(stream.codec_context)
            if packet.size:
                yield packet

    def _scan_packets(self, container: InputContainer, stream: av.VideoStream) -> tuple[np.ndarray, ...]:
        """Return each packet's timestamp, whether it is a key frame, and whether the edit list keeps it."""
        name, time_base = self._encoded.name, float(stream.time_base or 0)
        if index := stream.index_entries:  # the index reveals an excessive duration without a full scan
            check_limit(name, (index[-1].timestamp - index[0].timestamp) * time_base, MAX_SECONDS, "seconds")
            if index[-1].pos + index[-1].size > self._encoded.size:
                raise self._encoded.create_error(_CORRUPT_REASON)
        rows: list[tuple[float, bool, bool]] = []
        next_timestamp, min_timestamp, max_timestamp = 0, np.inf, -np.inf
        for packet in self._demux_packets(container, stream):
            timestamp = next(value for value in (packet.pts, packet.dts, next_timestamp) if value is not None)
            next_timestamp = timestamp + (packet.duration or 1)
            rows.append((timestamp * time_base, packet.is_keyframe, not packet.is_discard))
            min_timestamp, max_timestamp = min(min_timestamp, timestamp), max(max_timestamp, timestamp)
            check_limit(name, (max_timestamp - min_timestamp) * time_base, MAX_SECONDS, "seconds")
            check_limit(name, len(rows), MAX_FRAMES, "frames")
        if not rows:
            raise self._encoded.create_error(_CORRUPT_REASON)
        return tuple(np.array(column) for column in zip(*rows, strict=True))

    def _decode_requested(
        self, packets: Iterator[av.Packet], decoder: av.VideoCodecContext, pending_indices: deque[int]
    ) -> Iterator[av.VideoFrame]:
        """Decode from the key frame before each pending frame, skipping non-reference frames."""
        requested_indices = set(pending_indices)
        is_required = np.zeros(len(self._frame_indices) + 1, bool)
        for frame_index in requested_indices:
            is_required[self._gop_starts[frame_index] : self._positions[frame_index] + 1] = True
        with suppress(av.FFmpegError):
            indexed_packets = zip(packets, self._frame_indices.tolist(), strict=False)
            for position, (packet, frame_index) in enumerate(indexed_packets):
                if not is_required[position]:
                    continue
                packet.pts = frame_index
                decoder.skip_frame = "DEFAULT" if frame_index in requested_indices else "NONREF"
                frames = decoder.decode(packet)
                if not is_required[position + 1]:
                    frames += decoder.decode(None)
                    decoder.flush_buffers()
                for frame in frames:
                    if frame.pts in requested_indices:
                        if frame.pts != pending_indices[0] or frame.is_corrupt:
                            return
                        pending_indices.popleft()
                        yield frame
                        if not pending_indices:
                            return

    def _decode_all(
        self, packets: Iterator[av.Packet], decoder: av.VideoCodecContext, pending_indices: deque[int]
    ) -> Iterator[av.VideoFrame]:
        """Decode from the start, substituting a valid neighbour for a missing or corrupt frame."""

        def decode_packets() -> Iterator[av.VideoFrame]:
            for packet, frame_index in zip(packets, self._frame_indices.tolist(), strict=False):
                packet.pts = frame_index
                with suppress(av.InvalidDataError):
                    yield from decoder.decode(packet)
            with suppress(av.InvalidDataError):
                yield from decoder.decode(None)

        valid_frames = (
            frame for frame in decode_packets() if not frame.is_corrupt and _get_frame_index(frame) >= 0
        )
        frame = next(valid_frames, None)
        while frame and pending_indices:
            if _get_frame_index(frame) < pending_indices[0] and (next_frame := next(valid_frames, None)):
                frame = next_frame
            elif abs(_get_frame_index(frame) - pending_indices[0]) > _MAX_SUBSTITUTE_DISTANCE:
                return
            else:
                pending_indices.popleft()
                yield frame


def _get_frame_index(frame: av.VideoFrame) -> int:
    return -1 if frame.pts is None else frame.pts
