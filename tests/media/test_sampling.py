import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from facevouch.card import ClipSpec
from facevouch.media.sampling import pick_frames, sample_training_frames

TIMESTAMPS = st.lists(st.floats(0, 2), max_size=60).map(lambda gaps: np.cumsum([0.0, *gaps]))
SPECS = st.builds(
    ClipSpec, frames=st.integers(1, 16), clips=st.integers(1, 4), step_seconds=st.none() | st.floats(0.01, 1)
)
PAPER_SPEC = ClipSpec(step_seconds=8 / 30)


@settings(derandomize=True, deadline=None)
@given(TIMESTAMPS, SPECS)
def test_inference_clips_have_distinct_increasing_indices(timestamps, spec):
    clips = pick_frames(timestamps, spec)
    assert 1 <= len(clips) <= spec.clips
    assert clips.shape[1] == min(spec.frames, len(timestamps))
    assert np.all(np.diff(clips) > 0)
    assert 0 <= clips.min() <= clips.max() < len(timestamps)


@settings(derandomize=True, deadline=None)
@given(TIMESTAMPS, SPECS, st.integers(1, 8))
def test_training_clips_repeat_frames_only_for_short_videos(timestamps, spec, frame_count):
    clip = sample_training_frames(timestamps, spec, np.random.default_rng(0), frame_count)
    assert len(clip) == frame_count
    assert len(set(clip)) == min(frame_count, len(timestamps))
    assert np.all(np.diff(clip) >= 0)
    assert 0 <= clip.min() <= clip.max() < len(timestamps)


def test_selected_frames_are_nearest_in_time():
    timestamps = np.concatenate([np.arange(60) / 60, 1 + np.arange(21) / 10])
    nearest = [np.abs(timestamps - target).argmin() for target in np.linspace(0, 3, 8)]
    assert pick_frames(timestamps, ClipSpec()).tolist() == [nearest]


def test_clips_span_long_video_and_shrink_step_for_short_one():
    first, last = pick_frames(np.arange(300) / 30, PAPER_SPEC.model_copy(update={"clips": 2}))
    assert (first.tolist(), last.tolist()) == (list(range(0, 57, 8)), list(range(243, 300, 8)))
    assert pick_frames(np.arange(22) / 30, PAPER_SPEC).tolist() == [list(range(0, 22, 3))]


def test_training_clips_have_any_start_and_step_of_eight_or_four():
    rng = np.random.default_rng(0)
    clips = np.array([sample_training_frames(np.arange(100) / 30, PAPER_SPEC, rng) for _ in range(300)])
    assert set(np.diff(clips).flat) == {4, 8}
    assert (clips.min(), clips.max()) == (0, 99)
