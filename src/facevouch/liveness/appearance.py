"""Running the appearance model on clips, and combining its outputs into a score."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from facevouch.card import LivenessCard
from facevouch.errors import ModelError
from facevouch.faces.shot_detection import is_single_shot
from facevouch.faces.track import FaceTrack
from facevouch.liveness.clips import Clip, make_views
from facevouch.runtime.runner import Runner


@dataclass(frozen=True, slots=True, eq=False)
class AppearanceOutput:
    """The output of a model with K heads for one clip of T frames."""

    logits: NDArray[np.float64]  # (T, K), of live against attack, before the card's `families` are subtracted
    attack_logits: NDArray[np.float64]  # (T, K); the largest names the attack type
    features: NDArray[np.float32]  # (T, F), the input of the heads
    timestamps: tuple[float, ...] = ()  # of the frames, in seconds


@dataclass(frozen=True, slots=True)
class AppearanceScore:
    """Scores are from 0 to 1, and higher means live."""

    score: float
    frame_scores: tuple[float, ...]  # of the lowest-scoring head, with the clips concatenated
    features: NDArray[np.float32]  # (F,), the input of the heads, averaged over frames
    family_scores: dict[str, float]  # `score` is their minimum; empty for a model with one head
    most_probable_family: str | None  # the most probable attack type, whatever the score


@dataclass(frozen=True, slots=True)
class AppearanceScorer:
    """The appearance model. It is thread-safe if `runner` is."""

    card: LivenessCard
    runner: Runner

    def run(self, clip: Clip, timestamps: tuple[float, ...] = ()) -> AppearanceOutput:
        """Run the model on `clip`, whose frames were taken at `timestamps`, in seconds."""
        logits, attack_logits, features = run_on_clip(self.runner, clip, self.card.name)
        if logits.shape[1] != max(1, len(self.card.families)):
            raise ModelError(f"The card of {self.card.name} does not list one family for each head.")
        return AppearanceOutput(logits, attack_logits, features, timestamps)

    def score(self, clips: Sequence[Clip]) -> AppearanceScore:
        """Return the combined score of `clips`, with no decision rule applied."""
        return combine_outputs([self.run(clip) for clip in clips], self.card.families)

    def measure(
        self, clip_tracks: Sequence[FaceTrack], is_conclusive: Callable[[AppearanceOutput], bool]
    ) -> tuple[AppearanceOutput | None, tuple[AppearanceOutput, ...]]:
        """Run the model on the selected frames, beginning with the most frontal one.

        Args:
            clip_tracks: The selected frames of each clip.
            is_conclusive: Given the most frontal frame's output, whether to skip the other frames.

        Returns:
            That frame's output, or None if no early exit applies; and the outputs for all frames, which
            are empty after an early exit.
        """
        spec, track = self.card.input, clip_tracks[0]
        has_early_exit = spec.sure_margin is not None and len(clip_tracks) == 1 and len(track.faces) > 1
        if not (has_early_exit and is_single_shot(track)):
            return None, tuple(self.run(make_views(track, spec), track.timestamps) for track in clip_tracks)

        clip = make_views(track, spec)  # all frames together, since they share one crop box

        def run_frame(index: int) -> AppearanceOutput:
            views = slice(index * spec.views, (index + 1) * spec.views)
            return self.run(Clip(clip.frames[views], clip.landmarks[views]), (track.timestamps[index],))

        frontal_index = int(np.argmin([face.rotation_angle for face in track.faces]))
        first_frame = run_frame(frontal_index)
        if is_conclusive(first_frame):
            return first_frame, ()
        indices = range(len(track.faces))
        return first_frame, tuple(first_frame if i == frontal_index else run_frame(i) for i in indices)


def combine_outputs(outputs: Sequence[AppearanceOutput], families: Mapping[str, float]) -> AppearanceScore:
    """Average each head's logits over each clip's frames, and then over clips. The lowest head counts.

    Args:
        outputs: One for each clip.
        families: Each head's attack type and the threshold to subtract from its logits; empty for one head.
    """
    logits = [output.logits - (list(families.values()) or 0) for output in outputs]  # each (T, K)
    head_logits = np.mean([clip_logits.mean(axis=0) for clip_logits in logits], axis=0)
    lowest_head = head_logits.argmin()
    attack_logits = np.concatenate([output.attack_logits for output in outputs]).mean(axis=0)
    return AppearanceScore(
        score=float(sigmoid(head_logits[lowest_head])),
        frame_scores=tuple(sigmoid(np.concatenate(logits)[:, lowest_head]).tolist()),
        features=np.concatenate([output.features for output in outputs]).mean(axis=0),
        family_scores=dict(zip(families, sigmoid(head_logits).tolist(), strict=False)),
        most_probable_family=list(families)[attack_logits.argmax()] if families else None,
    )


def run_on_clip(runner: Runner, clip: Clip, model_name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run `runner` on `clip`, and return the arrays of an `AppearanceOutput`. Errors name `model_name`."""
    output = runner({"frames": clip.frames[None], "landmarks": clip.landmarks[None]})
    logits = output["logits"][0].astype(np.float64)
    if not np.isfinite(logits).all():
        raise ModelError(f"The model {model_name} gave a score that is not a number.")
    return logits[:, 1::2] - logits[:, ::2], logits[:, ::2], output["features"][0]


def sigmoid(logits: NDArray[np.float64] | np.float64) -> NDArray[np.float64]:
    """Map `logits` to 0..1. Importing SciPy's would slow the start of `facevouch check`."""
    return np.exp(-np.logaddexp(0, -logits))
